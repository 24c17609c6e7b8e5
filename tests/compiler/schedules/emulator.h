// Enough of CUDA to run our kernels on a CPU. Each thread of a block is a coroutine that yields at barriers.
#include <math.h>
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#define __device__
#define __global__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes)
#define __threadfence()
#define __popc __builtin_popcount
#define __int_as_float(bits) __builtin_bit_cast(float, bits)
#define __float_as_int(x) __builtin_bit_cast(int, x)
#define __byte_perm(x, y, s) ((y) & ~255 | (x) >> 8 * ((s) & 3) & 255)  // only selectors 0x765n
#define __uint_as_float(bits) __builtin_bit_cast(float, bits)

struct alignas(8) uint2 { unsigned word[2]; };
struct alignas(16) uint4 { unsigned word[4]; };
static struct { unsigned x; } threadIdx, blockIdx;
alignas(128) char shared[64 * 1024];
template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T max(T a, T b) { return a > b ? a : b; }

static unsigned atomicInc(unsigned* at, unsigned top) {
  unsigned old = *at;
  *at = old >= top ? 0 : old + 1;
  return old;
}

static void atomicOr(unsigned* at, unsigned bits) { *at |= bits; }

static jmp_buf scheduler, paused[1024];
static bool started[1024], ended[1024];
static void (*kernel)(void**);
static void** buffers;

static void __syncthreads() {
  if (!_setjmp(paused[threadIdx.x])) _longjmp(scheduler, 1);
}

static float __shfl_xor_sync(unsigned, float x, int mask) {
  static float offered[1024];
  offered[threadIdx.x] = x;
  __syncthreads();
  x = offered[threadIdx.x ^ mask];
  __syncthreads();
  return x;
}

static bool __syncthreads_or(bool mine) {
  static bool any;
  any = mine || (threadIdx.x && any);
  __syncthreads();
  mine = any;
  __syncthreads();
  return mine;
}

template <bool SIGNED> void dp4a(int& sum, int a, int b) {
  for (int i = 0; i < 32; i += 8) sum += (SIGNED ? (signed char)(a >> i) : a >> i & 255) * (signed char)(b >> i);
}

// Thread 4 * i + k of a warp has word k of row i and of column i, and the sums (i, 2 * k) and (i, 2 * k + 1).
template <bool SIGNED> void mma_8(int* sums, int a, int b) {
  static int left[1024], right[1024];
  left[threadIdx.x] = a, right[threadIdx.x] = b;
  __syncthreads();
  const unsigned row = threadIdx.x / 4 * 4, column = threadIdx.x / 32 * 32 + threadIdx.x % 4 * 8;
  for (int i = 0; i < 8; i++) dp4a<SIGNED>(sums[i / 4], left[row + i % 4], right[column + i]);
  __syncthreads();
}

static void thread_main() {
  for (;;) {
    kernel(buffers);
    ended[threadIdx.x] = true;
    __syncthreads();  // until the next block
  }
}

static void resume() {
  static char stacks[1024][32 * 1024];
  static ucontext_t context;
  if (_setjmp(scheduler)) return;
  if (started[threadIdx.x]) _longjmp(paused[threadIdx.x], 1);
  started[threadIdx.x] = true;
  getcontext(&context);
  context.uc_stack = {stacks[threadIdx.x], 0, sizeof stacks[0]};
  makecontext(&context, thread_main, 0);
  setcontext(&context);
}

static void launch(void (*function)(void**), void** pointers, unsigned blocks, unsigned threads) {
  kernel = function, buffers = pointers;
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
    memset(shared, 0xff, sizeof shared);  // NaN, so that reading what was never written shows
    memset(ended, 0, sizeof ended);
    while (memchr(ended, 0, threads))
      for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++)
        if (!ended[threadIdx.x]) resume();
  }
}

struct Pointer {
  void* address;
  template <class T> operator T*() const { return (T*)address; }
};
