// What every kernel uses. It includes no header, so NVRTC alone compiles it.
// Arithmetic is always in float. `half` is only a way to store it.

#define UNROLL _Pragma("unroll")
#define INLINE __device__ __forceinline__
#define INFINITE __int_as_float(0x7f800000)

extern __shared__ __align__(128) char shared[];

struct half {
  unsigned short bits;
};

INLINE float widen(float x) { return x; }
INLINE void narrow(float& to, float x) { to = x; }
#ifdef __CUDA_ARCH__
INLINE float widen(half x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}
INLINE void narrow(half& to, float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to.bits) : "f"(x)); }
#else  // the tests also run kernels on a CPU
INLINE float widen(half x) { return __builtin_bit_cast(_Float16, x); }
INLINE void narrow(half& to, float x) { to = __builtin_bit_cast(half, _Float16(x)); }
#endif

// Neighbours in memory that move in one instruction.
template <class T, int LANES>
struct alignas(sizeof(T) * LANES < 16 ? sizeof(T) * LANES : 16) Vector {
  T lane[LANES];
  INLINE T& operator[](int i) { return lane[i]; }
  INLINE const T& operator[](int i) const { return lane[i]; }
};
template <int LANES>
using Floats = Vector<float, LANES>;

template <int LANES>
INLINE Floats<LANES> splat(float x) {
  Floats<LANES> result;
  UNROLL for (int i = 0; i < LANES; i++) result[i] = x;
  return result;
}

template <int LANES, class T>
INLINE Floats<LANES> load(const T* from) {
  Vector<T, LANES> stored = *(const Vector<T, LANES>*)from;
  Floats<LANES> result;
  UNROLL for (int i = 0; i < LANES; i++) result[i] = widen(stored[i]);
  return result;
}

template <int LANES, class T>
INLINE Floats<LANES> load(const T* from, int stride) {
  Floats<LANES> result;
  UNROLL for (int i = 0; i < LANES; i++) result[i] = widen(from[i * stride]);
  return result;
}

template <int LANES, class T>
INLINE void store(const Floats<LANES>& value, T* to) {
  Vector<T, LANES> stored;
  UNROLL for (int i = 0; i < LANES; i++) narrow(stored[i], value[i]);
  *(Vector<T, LANES>*)to = stored;
}

template <int LANES, class T>
INLINE void store(const Floats<LANES>& value, T* to, int stride) {
  UNROLL for (int i = 0; i < LANES; i++) narrow(to[i * stride], value[i]);
}

// Unlike fmaxf and fminf, these let a NaN show.
INLINE float greatest(float a, float b) { return b > a || isnan(b) ? b : a; }
INLINE float least(float a, float b) { return b < a || isnan(b) ? b : a; }

INLINE bool within(int i, int extent) { return unsigned(i) < unsigned(extent); }

// Combine `x` over the LANES threads that share a row, and give each the result. They are APART threads apart.
template <int LANES, int APART, class Combine>
INLINE float across_lanes(float x, Combine combine) {
  constexpr int SPAN = LANES * APART, STEP = APART < 32 ? 32 : APART;
  UNROLL for (int step = APART; step < SPAN && step < 32; step *= 2)
    x = combine(x, __shfl_xor_sync(~0u, x, step));
  if constexpr (SPAN > STEP) {
    float* partial = (float*)shared;
    __syncthreads();
    partial[threadIdx.x] = x;
    __syncthreads();
    partial += threadIdx.x / SPAN * SPAN + threadIdx.x % STEP;
    x = partial[0];
    UNROLL for (int i = STEP; i < SPAN; i += STEP) x = combine(x, partial[i]);
  }
  return x;
}
