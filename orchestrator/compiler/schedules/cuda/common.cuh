// What every kernel uses. It includes no header, so NVRTC alone compiles it.
// Outside words.cuh, arithmetic is always in float. `half` and the integers are only ways to store it.

#define UNROLL _Pragma("unroll")
#define INLINE __device__ __forceinline__
#define INFINITE __int_as_float(0x7f800000)

extern __shared__ __align__(128) char shared[];

// From sm_90 on, a kernel starts before the one before it has ended, and must wait here before it touches a
// tensor. With OVERLAP the next one may start from here on, and otherwise as this one's blocks exit.
// No launch takes the branch: it keeps the compiler from moving read-only loads above the wait.
#if __CUDA_ARCH__ >= 900
#define AWAIT_INPUTS                                                           \
  asm volatile("griddepcontrol.wait;" ::: "memory");                           \
  if (OVERLAP) asm volatile("griddepcontrol.launch_dependents;" ::: "memory"); \
  if (gridDim.y > 1) return
#else
#define AWAIT_INPUTS
#endif

#if BFLOAT
#define HALF "bf16"
__device__ int orch_bfloat16;  // tells a library's precision to whoever has only the library
#else
#define HALF "f16"
#endif
struct half {
  unsigned short bits;
};
template <class T> constexpr bool IS_HALF = false;
template <> constexpr bool IS_HALF<half> = true;
template <class T> constexpr bool IS_BYTE = sizeof(T) == 1;
template <> constexpr bool IS_BYTE<bool> = false;

// A small whole number added to WHOLE lies in the sum's low bits. A card converts and rounds at an eighth of
// the rate at which it adds.
constexpr float WHOLE = 0x1.8p23f;
INLINE float quantize(float x, float factor, float zero, float low, float high) {
  return fminf(fmaxf(x * factor + WHOLE, WHOLE + (low - zero)), WHOLE + (high - zero)) - (WHOLE - zero);
}

// An integer that sorts as the float does, and gives NaN a place too.
INLINE int ordered(float x) { return __float_as_int(x) < 0 ? -(__float_as_int(x) & 0x7fffffff) : __float_as_int(x); }

INLINE float widen(float x) { return x; }
template <class Integer>
INLINE float widen(Integer x) { return IS_BYTE<Integer> ? __int_as_float(__float_as_int(WHOLE) + int(x)) - WHOLE : x; }
INLINE void narrow(float& to, float x) { to = x; }
INLINE void narrow(bool& to, float x) { to = x != 0; }
template <class Integer>
INLINE void narrow(Integer& to, float x) {
  constexpr float LOW = Integer(-1) < 0 ? -128 : 0;  // bytes are rounded, and saturate
  to = Integer(IS_BYTE<Integer> ? __float_as_int(fminf(fmaxf(x, LOW), LOW + 255) + WHOLE) : int(x));
}
#ifdef __CUDA_ARCH__
INLINE float widen(half x) {
  if constexpr (BFLOAT) return __uint_as_float(unsigned(x.bits) << 16);
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}
INLINE void narrow(half& to, float x) { asm("cvt.rn." HALF ".f32 %0, %1;" : "=h"(to.bits) : "f"(x)); }
#else  // the tests also run kernels on a CPU
INLINE float widen(half x) { return __builtin_bit_cast(_Float16, x); }
INLINE void narrow(half& to, float x) { to = __builtin_bit_cast(half, _Float16(x)); }
#endif

INLINE unsigned two_halves(float low, float high) {
#if __CUDA_ARCH__ >= 800
  unsigned both;
  asm("cvt.rn." HALF "x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
#else
  half a, b;
  narrow(a, low), narrow(b, high);
  return a.bits | unsigned(b.bits) << 16;
#endif
}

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

// Bytes are taken from whole words, each by one instruction.
template <class Byte, int WORDS>
INLINE Floats<4 * WORDS> widen_bytes(Vector<unsigned, WORDS> bits) {
  constexpr unsigned FLIP = Byte(-1) < 0 ? 0x80 : 0;
  Floats<4 * WORDS> result;
  UNROLL for (int i = 0; i < 4 * WORDS; i++) {
    const unsigned shifted = __byte_perm(bits[i / 4] ^ FLIP * 0x01010101, __float_as_int(WHOLE), 0x7650 + i % 4);
    result[i] = __uint_as_float(shifted) - (WHOLE + FLIP);
  }
  return result;
}

template <int LANES, class T>
INLINE Floats<LANES> load(const T* from) {
  if constexpr (IS_BYTE<T> && LANES % 4 == 0) return widen_bytes<T>(*(const Vector<unsigned, LANES / 4>*)from);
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

// Only the load is conditional. With the conversion it would be a branch, and each would wait for the last.
template <int LANES, class T>
INLINE Floats<LANES> load_if(bool inside, const T* from, int stride) {
  T stored[LANES] = {};
  UNROLL for (int i = 0; i < LANES; i++)
    if (inside) stored[i] = from[i * stride];
  return load<LANES>(stored, 1);
}

template <int LANES, class T>
INLINE Floats<LANES> load_if(bool inside, const T* from) {
  constexpr int WORDS = sizeof(T) * LANES / 4;
  if constexpr (WORDS) {
    Vector<unsigned, WORDS> bits = {};
    if (inside) bits = *(const Vector<unsigned, WORDS>*)from;
    if constexpr (IS_BYTE<T>) return widen_bytes<T>(bits);
    Vector<T, LANES> stored;
    memcpy(&stored, &bits, sizeof stored);
    return load<LANES>(stored.lane, 1);
  } else {
    return load_if<LANES>(inside, from, 1);
  }
}

template <int LANES, class T>
INLINE void store(const Floats<LANES>& value, T* to) {
  if constexpr (IS_HALF<T> && LANES > 1) {
    Vector<unsigned, LANES / 2> pairs;
    UNROLL for (int i = 0; i < LANES; i += 2) pairs[i / 2] = two_halves(value[i], value[i + 1]);
    *(Vector<unsigned, LANES / 2>*)to = pairs;
#if __CUDA_ARCH__ >= 900
  } else if constexpr (IS_BYTE<T> && LANES % 4 == 0) {  // one instruction rounds, saturates and packs two
    Vector<unsigned, LANES / 4> words = {};
    UNROLL for (int i = LANES - 2; i >= 0; i -= 2) {
      const int low = __float2int_rn(value[i]), high = __float2int_rn(value[i + 1]);
      if (T(-1) < 0) asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(words[i / 4]) : "r"(high), "r"(low));
      else asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(words[i / 4]) : "r"(high), "r"(low));
    }
    *(Vector<unsigned, LANES / 4>*)to = words;
#endif
  } else {
    Vector<T, LANES> stored;
    UNROLL for (int i = 0; i < LANES; i++) narrow(stored[i], value[i]);
    *(Vector<T, LANES>*)to = stored;
  }
}

template <int LANES, class T>
INLINE void store(const Floats<LANES>& value, T* to, int stride) {
  UNROLL for (int i = 0; i < LANES; i++) narrow(to[i * stride], value[i]);
}

// Unlike fmaxf and fminf, these let a NaN show.
#if __CUDA_ARCH__ >= 800
INLINE float greatest(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
INLINE float least(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#else
INLINE float greatest(float a, float b) { return b > a || isnan(b) ? b : a; }
INLINE float least(float a, float b) { return b < a || isnan(b) ? b : a; }
#endif

// For results that are stored as halves: these are off by about as much as that rounding.
#if __CUDA_ARCH__ >= 750
INLINE float rough_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}
INLINE float rough_sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }
#else
INLINE float rough_tanh(float x) { return tanhf(x); }
INLINE float rough_sigmoid(float x) { return 1 / (1 + expf(-x)); }
#endif
INLINE float rough_erf(float x) {
  const float square = fminf(x * x, 16);
  return rough_tanh(x * (1.1283139f + square * (0.1036408f - square * 0.0016151f)));
}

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
