// Sums of words, for product.cuh. A word is four quantized values along the depth, or a float taken as TF32.
// Quantized weights are signed, and `Byte` is the type of the left side.

#ifdef __CUDA_ARCH__  // the tests bring their own
template <bool SIGNED>
INLINE void dp4a(int& sum, int a, int b) {
  if constexpr (SIGNED) asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  else asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
}

#define MMA_8(left)                                                                        \
  asm("mma.sync.aligned.m8n8k16.row.col.s32." left ".s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};" \
      : "+r"(sums[0]), "+r"(sums[1]) : "r"(a), "r"(b))
template <bool SIGNED>
INLINE void mma_8(int* sums, int a, int b) {
  if constexpr (SIGNED) MMA_8("s8");
  else MMA_8("u8");
}
#endif

// A warp's product of 16 rows by 8 columns by 8 words. A thread has two words each of two rows and of a column.
template <bool SIGNED>
INLINE void mma_16(int* sums, Vector<int, 2> upper, Vector<int, 2> lower, Vector<int, 2> b) {
#if __CUDA_ARCH__ >= 800
#define MMA_16(left)                                                                                              \
  asm("mma.sync.aligned.m16n8k32.row.col.s32." left ".s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])                                                \
      : "r"(upper[0]), "r"(lower[0]), "r"(upper[1]), "r"(lower[1]), "r"(b[0]), "r"(b[1]))
  if constexpr (SIGNED) MMA_16("s8");
  else MMA_16("u8");
#else
  UNROLL for (int i = 0; i < 2; i++) mma_8<SIGNED>(sums, upper[i], b[i]), mma_8<SIGNED>(sums + 2, lower[i], b[i]);
#endif
}

#if __CUDA_ARCH__ >= 800
INLINE unsigned tf32(float x) {
  unsigned rounded;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(x));
  return rounded;
}

template <bool>
INLINE void mma_16(float* sums, Floats<2> upper, Floats<2> lower, Floats<2> b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(tf32(upper[0])), "r"(tf32(lower[0])), "r"(tf32(upper[1])), "r"(tf32(lower[1])), "r"(tf32(b[0])),
        "r"(tf32(b[1])));
}
#endif

// Laid out as ThreadSums is.
template <class T, class Byte>
struct ThreadWordSums {
  using Staged = int;
  using Words = Vector<int, 4>;
  static constexpr int PAD = 4, DOWN = T::ROWS / T::PART_ROWS, ACROSS = T::COLUMNS / T::PART_COLUMNS;
  static constexpr int QUADS = T::PART_COLUMNS / 4, SHARE = T::DEPTH / T::SLICES;
  const int x = threadIdx.x % ACROSS * 4, y = threadIdx.x / ACROSS % DOWN, slice = threadIdx.x / (ACROSS * DOWN);
  int sums[T::PART_ROWS][QUADS][4] = {};

  INLINE void add(const int* left, const int* right) {
    left += y * (T::DEPTH + PAD) + slice * SHARE;
    right += slice * SHARE * (T::COLUMNS + PAD) + x;
    _Pragma("unroll 4") for (int k = 0; k < SHARE; k += 4) {
      Words a[T::PART_ROWS];
      UNROLL for (int i = 0; i < T::PART_ROWS; i++) a[i] = *(const Words*)(left + i * DOWN * (T::DEPTH + PAD) + k);
      UNROLL for (int step = 0; step < 4; step++)
        UNROLL for (int j = 0; j < QUADS; j++) {
          Words b = *(const Words*)(right + (k + step) * (T::COLUMNS + PAD) + j * ACROSS * 4);
          UNROLL for (int i = 0; i < T::PART_ROWS; i++)
            UNROLL for (int lane = 0; lane < 4; lane++) dp4a<(Byte(-1) < 0)>(sums[i][j][lane], a[i][step], b[lane]);
        }
    }
  }

  INLINE void spill(float* to) {
    UNROLL for (int i = 0; i < T::PART_ROWS; i++)
      UNROLL for (int j = 0; j < QUADS; j++)
        store(load<4>(sums[i][j], 1), to + (slice * T::ROWS + y + i * DOWN) * (T::COLUMNS + 4) + x + j * ACROSS * 4);
  }
};

// Each warp keeps PART_ROWS x PART_COLUMNS sums on the tensor cores. Four threads share a row.
template <class T, class Byte>
struct WarpWordSums {
  using Staged = decltype(Byte() + 0);  // int, or float
  using Words = Vector<Staged, 2>;
  static constexpr int PAD = 4, DOWN = T::ROWS / T::PART_ROWS, ACROSS = T::COLUMNS / T::PART_COLUMNS;
  static constexpr int HIGH = T::PART_ROWS / 8, WIDE = T::PART_COLUMNS / 8, SHARE = T::DEPTH / T::SLICES;
  const int x = threadIdx.x / 32 % ACROSS * T::PART_COLUMNS, y = threadIdx.x / 32 / ACROSS % DOWN * T::PART_ROWS;
  const int slice = threadIdx.x / 32 / (ACROSS * DOWN), group = threadIdx.x % 32 / 4, pair = threadIdx.x % 4 * 2;
  Staged sums[HIGH / 2][WIDE][4] = {};

  INLINE void add(const Staged* left, const Staged* right) {
    left += (y + group) * (T::DEPTH + PAD) + slice * SHARE + pair;
    right += (slice * SHARE + pair) * (T::COLUMNS + PAD) + x + group;
    UNROLL for (int k = 0; k < SHARE; k += 8) {
      Words a[HIGH];
      UNROLL for (int i = 0; i < HIGH; i++) a[i] = *(const Words*)(left + i * 8 * (T::DEPTH + PAD) + k);
      UNROLL for (int j = 0; j < WIDE; j++) {
        const Staged* column = right + k * (T::COLUMNS + PAD) + j * 8;
        Words b = {{column[0], column[T::COLUMNS + PAD]}};
        UNROLL for (int i = 0; i < HIGH; i += 2) mma_16<(Byte(-1) < 0)>(sums[i / 2][j], a[i], a[i + 1], b);
      }
    }
  }

  INLINE void spill(float* to) {
    to += (slice * T::ROWS + y + group) * (T::COLUMNS + 4) + x + pair;
    UNROLL for (int i = 0; i < HIGH; i++)
      UNROLL for (int j = 0; j < WIDE; j++)
        store(load<2>(sums[i / 2][j] + i % 2 * 2, 1), to + i * 8 * (T::COLUMNS + 4) + j * 8);
  }
};
