// A product by packed weights on Hopper's warpgroup instructions. `T` holds the constants: see warpgroup.py.
//
// A block stays on its multiprocessor and makes tile after tile. One thread feeds a ring of STAGES through the
// copy engine. A team of GROUPS warpgroups multiplies a tile, and TEAMS take turns, so that one finishes its
// results while the next has the tensor cores. With SPLITS, a cluster of blocks shares the depth of one tile.

INLINE void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

// Shared memory where operands of the formula arrive while their tile is multiplied. Read straight from global
// memory, each would stall its thread, as the sums leave no registers to load ahead into.
template <class T>
struct Shelf {
  static constexpr int THREADS = T::GROUPS * T::TEAMS * 128;
  unsigned at;

  INLINE Shelf operator+(unsigned bytes) const { return {at + bytes}; }

  template <int BYTES>
  static INLINE void copy(unsigned to, const void* from) {
    if constexpr (BYTES == 16) asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
    else asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(to), "l"(from), "n"(BYTES) : "memory");
  }

  // An operand with a value for each result: a thread keeps the run for each of its items, in pieces.
  template <class E>
  static constexpr int PIECE = sizeof(E) * T::LANES > 16 ? 16 / sizeof(E) : T::LANES;
  template <class E>
  INLINE unsigned piece(int item, int lane) const {
    return at + ((item * T::LANES + lane) * THREADS + threadIdx.x * PIECE<E>) * sizeof(E);
  }
  template <class E>
  INLINE void put_run(int item, const E* from) const {
    UNROLL for (int i = 0; i < T::LANES; i += PIECE<E>) copy<PIECE<E> * sizeof(E)>(piece<E>(item, i), from + i);
  }
  template <class E>
  INLINE Floats<T::LANES> run(int item) const {
    Floats<T::LANES> value;
    UNROLL for (int i = 0; i < T::LANES; i += PIECE<E>) {
      const auto part = load<PIECE<E>>((const E*)__cvta_shared_to_generic(piece<E>(item, i)));
      UNROLL for (int lane = 0; lane < PIECE<E>; lane++) value[i + lane] = part[lane];
    }
    return value;
  }

  // An operand with a value for each column: a warp keeps those of the tile, of which `count` exist.
  INLINE unsigned line() const { return at + threadIdx.x / 32 * T::COLUMNS * 4; }
  INLINE void put_line(const float* from, int count) const {
    UNROLL for (int i = 0; i < T::COLUMNS; i += 128)
      if (const int x = i + threadIdx.x % 32 * 4; x < min(count, T::COLUMNS)) copy<16>(line() + 4 * x, from + x);
  }
  INLINE Floats<T::LANES> of_line(unsigned x) const {
    return load<T::LANES>((const float*)__cvta_shared_to_generic(line() + 4 * x));
  }
};

template <class T>
struct Ring {
  static constexpr unsigned LINE = T::DEPTH * 2, LEFT = T::ROWS * LINE, RIGHT = T::COLUMNS * LINE;
  static constexpr unsigned SHARE = T::STEPS / T::SPLITS, GATES = T::STAGES * (LEFT + RIGHT);
  static constexpr unsigned SHELF = GATES + 512, PARTIAL = SHELF + T::SHELVED;
  const unsigned base = aligned_shared();
  const Gate full{base + GATES}, empty = full[T::STAGES], turn = empty[T::STAGES];
  const unsigned first = blockIdx.x / T::SPLITS, split = blockIdx.x % T::SPLITS;

  INLINE unsigned left(unsigned stage) const { return base + stage * (LEFT + RIGHT); }

  // The first weights are fetched while the kernel before this one still runs.
  template <class Fetch>
  INLINE void feed(const half* weights, Fetch fetch) const {
    constexpr unsigned EARLY = SHARE < T::STAGES ? SHARE : T::STAGES;
    auto fetch_weights = [&](unsigned stage, unsigned tile, unsigned step) {
      full[stage].expect(T::BOX * LINE + RIGHT);
      const half* from = weights + (tile % T::ACROSS * T::STEPS + split * SHARE + step) * (RIGHT / 2);
      copy_run(left(stage) + LEFT, full[stage], from, RIGHT);
    };
    _Pragma("unroll 1") for (unsigned step = 0; step < EARLY; step++) fetch_weights(step, first, step);
    AWAIT_INPUTS;
    unsigned count = 0;
    _Pragma("unroll 1") for (unsigned tile = first; tile < T::TILES; tile += T::STRIDE)
      _Pragma("unroll 1") for (unsigned step = 0; step < SHARE; step++, count++) {
        const unsigned stage = count % T::STAGES;
        if (count >= EARLY) {
          empty[stage].wait(count / T::STAGES + 1);
          fetch_weights(stage, tile, step);
        }
        fetch(left(stage), full[stage], tile / T::ACROSS, split * SHARE + step);
      }
  }

  // Multiply the block's tile `number`. Of its rows, this warpgroup has the SLABS times 64 from `top`.
  INLINE void multiply(typename T::Sum (&sums)[T::SLABS][T::COLUMNS / 2], unsigned number, unsigned top) const {
    if (T::TEAMS > 1 && number) turn[number % T::TEAMS].wait((number - 1) / T::TEAMS);
    unsigned count = number * SHARE, before;
    _Pragma("unroll 1") for (unsigned step = 0; step < SHARE; step++, count++) {
      const unsigned stage = count % T::STAGES;
      const unsigned long long a = describe<LINE>(left(stage) + top * LINE), b = describe<LINE>(left(stage) + LEFT);
      full[stage].wait(count / T::STAGES);
      begin_products();
      UNROLL for (int k = 0; k < T::DEPTH / 16; k++)
        UNROLL for (int slab = 0; slab < T::SLABS; slab++)
          T::add(sums[slab], a + slab * 4 * LINE + 2 * k, b + 2 * k, step || k);
      end_products();
      await_products<1>();
      if (step) empty[before].arrive_as_warp();
      before = stage;
    }
    if (T::TEAMS > 1) turn[(number + 1) % T::TEAMS].arrive_as_warp();
    await_products<0>();
    pin(sums);
    empty[before].arrive_as_warp();
  }
};

// `fetch(to, gate, band, step)` copies a step of the left side, for a band of rows. `locate(band, row)` gives
// a row's place. `shelve_lines(shelf, start)` and `shelve_run(shelf, item, place, column)` ask for operands, and
// `finish(value, shelf, item, place, start, x)` stores the run from the column start + x.
// The weights' columns are packed so that each thread's sums are runs of LANES neighbours.
template <class T, class Fetch, class Locate, class Lines, class Run, class Finish>
INLINE void make_tiles(const half* weights, const TensorMap& map, Fetch fetch, Locate locate, Lines shelve_lines,
                       Run shelve_run, Finish finish) {
  constexpr int WORKERS = T::GROUPS * T::TEAMS, LANES = T::LANES, RUNS = T::COLUMNS / (4 * LANES);
  constexpr int COUNT = 2 * T::SLABS * RUNS, OWN = (COUNT + T::SPLITS - 1) / T::SPLITS;  // runs summed, and finished
  const Ring<T> ring;
  const Shelf<T> shelf{ring.base + ring.SHELF};
  const unsigned group = __shfl_sync(~0u, threadIdx.x / 128, 0);
  if (threadIdx.x == 0) {
    UNROLL for (int i = 0; i < T::STAGES; i++) ring.full[i].open(1), ring.empty[i].open(4 * T::GROUPS);
    UNROLL for (int i = 0; i < T::TEAMS; i++) ring.turn[i].open(4 * T::GROUPS);
    publish_gates();
    prefetch(map);
  }
  if constexpr (T::SPLITS > 1) sync_cluster();
  else __syncthreads();

  if (group == WORKERS) {
    if constexpr (T::REGISTERS) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == WORKERS * 128) ring.feed(weights, fetch);
  } else {
    if constexpr (T::REGISTERS) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(T::REGISTERS));
    AWAIT_INPUTS;
    const unsigned top = group % T::GROUPS * T::SLABS * 64, quad = threadIdx.x % 4;
    const unsigned row = top + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4;
    _Pragma("unroll 1") for (unsigned number = group / T::GROUPS;; number += T::TEAMS) {
      const unsigned tile = ring.first + number * T::STRIDE;
      if (tile >= T::TILES) break;
      const unsigned band = tile / T::ACROSS, start = tile % T::ACROSS * T::COLUMNS;
      auto place_of = [&](int line) { return locate(band, row + line / 2 * 64 + line % 2 * 8); };
      auto each_item = [&](auto visit) {
        if constexpr (T::SPLITS == 1) {
          UNROLL for (int line = 0; line < 2 * T::SLABS; line++)
            if (const auto place = place_of(line); place.inside)
              UNROLL for (int run = 0; run < RUNS; run++) visit(line * RUNS + run, place, (run * 4 + quad) * LANES);
        } else {
          UNROLL for (int item = 0; item < OWN; item++) {
            const unsigned each = item * T::SPLITS + ring.split;
            if (const auto place = place_of(each / RUNS); each < COUNT && place.inside)
              visit(item, place, (each % RUNS * 4 + quad) * LANES);
          }
        }
      };
      __syncwarp();
      shelve_lines(shelf, start);
      each_item([&](int item, auto place, unsigned x) { shelve_run(shelf, item, place, start + x); });

      typename T::Sum sums[T::SLABS][T::COLUMNS / 2];
      ring.multiply(sums, number, top);
      asm volatile("cp.async.wait_all;" ::: "memory");
      __syncwarp();
      auto run_of = [&](int each) {
        const int line = each / RUNS, run = each % RUNS;
        Floats<LANES> value;
        UNROLL for (int i = 0; i < LANES; i++)
          value[i] = sums[line / 2][(run * LANES + i) / 2 * 4 + line % 2 * 2 + i % 2];
        return value;
      };

      if constexpr (T::SPLITS == 1) {
        each_item([&](int item, auto place, unsigned x) { finish(run_of(item), shelf, item, place, start, x); });
      } else {
        // Each block is sent all the partial sums of its share of the runs, and adds them in a fixed order.
        auto slot = [&](unsigned own, unsigned from, int i) {
          return ring.base + ring.PARTIAL + (((own * T::SPLITS + from) * LANES + i) * WORKERS * 32 + threadIdx.x) * 16;
        };
        UNROLL for (int each = 0; each < COUNT; each++) {
          const Floats<LANES> value = run_of(each);
          UNROLL for (int i = 0; i < LANES; i += 4)
            asm volatile("{ .reg .u32 to; mapa.shared::cluster.u32 to, %0, %1;"
                         "st.shared::cluster.v4.f32 [to], {%2, %3, %4, %5}; }"
                         ::"r"(slot(each / T::SPLITS, ring.split, i)), "r"(each % T::SPLITS), "f"(value[i]),
                         "f"(value[i + 1]), "f"(value[i + 2]), "f"(value[i + 3]) : "memory");
        }
        sync_cluster();
        each_item([&](int item, auto place, unsigned x) {
          Floats<LANES> total = splat<LANES>(0);
          UNROLL for (int from = 0; from < T::SPLITS; from++)
            UNROLL for (int i = 0; i < LANES; i += 4) {
              const Floats<4> more = load<4>((const float*)__cvta_shared_to_generic(slot(item, from, i)));
              UNROLL for (int lane = 0; lane < 4; lane++) total[i + lane] += more[lane];
            }
          finish(total, shelf, item, place, start, x);
        });
      }
    }
  }
}
