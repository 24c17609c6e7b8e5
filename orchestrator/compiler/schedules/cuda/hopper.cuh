// What Hopper adds: the copy engine, its barriers, and products by warpgroups of 128 threads.

struct alignas(64) TensorMap {
  char opaque[128];
};

// A barrier in shared memory, which can also count the bytes that copies bring.
struct Gate {
  unsigned at;

  INLINE Gate operator[](unsigned i) const { return {at + 8 * i}; }
  INLINE void open(unsigned count) const { asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(at), "r"(count)); }
  INLINE void expect(unsigned bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(at), "r"(bytes) : "memory");
  }
  INLINE void arrive_as_warp() const {
    if (threadIdx.x % 32 == 0) asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(at) : "memory");
  }
  INLINE void wait(unsigned phase) const {
    asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1; @!done bra again; }"
                 ::"r"(at), "r"(phase & 1) : "memory");
  }
};

// Copy the box whose corner is (a, b, c, d, e), innermost first. What lies outside the tensor comes as zeros.
INLINE void copy_box(unsigned to, Gate gate, const TensorMap& map, int a, int b, int c, int d, int e) {
  asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
               "[%0], [%1, {%3, %4, %5, %6, %7}], [%2];"
               ::"r"(to), "l"(&map), "r"(gate.at), "r"(a), "r"(b), "r"(c), "r"(d), "r"(e) : "memory");
}

INLINE void copy_box(unsigned to, Gate gate, const TensorMap& map, int a, int b, int c, int d) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
               "[%0], [%1, {%3, %4, %5, %6}], [%2];"
               ::"r"(to), "l"(&map), "r"(gate.at), "r"(a), "r"(b), "r"(c), "r"(d) : "memory");
}

INLINE void copy_run(unsigned to, Gate gate, const void* from, unsigned bytes) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               ::"r"(to), "l"(from), "r"(bytes), "r"(gate.at) : "memory");
}

INLINE void prefetch(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

INLINE void publish_gates() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Swizzles repeat at 1 KiB.
INLINE unsigned aligned_shared() { return (unsigned(__cvta_generic_to_shared(shared)) + 1023) & ~1023u; }

// How the tensor cores are told of swizzled lines of LINE bytes in shared memory. Adding 1 moves on 16 bytes.
template <int LINE>
INLINE unsigned long long describe(unsigned address) {
  constexpr unsigned long long EIGHT_LINES = 8 * LINE >> 4;
  return (address & 0x3ffff) >> 4 | EIGHT_LINES << 16 | EIGHT_LINES << 32 | (LINE == 128 ? 1ull : 2ull) << 62;
}

// Products run behind the threads' backs, in batches that end in order.
INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void end_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int STILL_RUNNING>
INLINE void await_products() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(STILL_RUNNING) : "memory"); }

// Keep the compiler from moving a use of these registers across the start of a product, or a wait for one.
INLINE void pin(float& x) { asm volatile("" : "+f"(x)::"memory"); }
INLINE void pin(int& x) { asm volatile("" : "+r"(x)::"memory"); }
INLINE void pin(unsigned& x) { asm volatile("" : "+r"(x)::"memory"); }
template <class T, int COUNT>
INLINE void pin(T (&all)[COUNT]) {
  UNROLL for (int i = 0; i < COUNT; i++) pin(all[i]);
}
