// Attention on the tensor cores of sm_75 and later.

// Copy eight halves, or write zeros. From sm_80 on, the copy lands by the next `await_copies`.
INLINE void copy_halves(half* to, const half* from, bool inside) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               ::"r"(unsigned(__cvta_generic_to_shared(to))), "l"(from), "r"(inside ? 16 : 0) : "memory");
#else
  *(uint4*)to = inside ? *(const uint4*)from : uint4{};
#endif
}

INLINE void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}

// Four squares of 8 by 8. Each thread gives the address of one of their rows.
#define LOAD_SQUARES(kind, r, from)                                                    \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" kind ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(unsigned(__cvta_generic_to_shared(from))) : "memory")

// (16 by 16) times (16 by 8).
INLINE void add_product(float* c, const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm(
#if __CUDA_ARCH__ >= 800
      "mma.sync.aligned.m16n8k16.row.col.f32." HALF "." HALF ".f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
#else
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%8}, {%0,%1,%2,%3};"
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%6,%7}, {%9}, {%0,%1,%2,%3};"
#endif
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// A warp has PART squares of queries. `query`, `key` and `value` copy eight halves from (row, column), or zeros.
template <class T, class Query, class Key, class Value, class Score, class Finish>
INLINE void attend_on_warps(int first, Query query, Key key, Value value, Score score, Finish finish) {
  constexpr int PART = T::ROWS * 2 / T::THREADS, PITCH = T::DEPTH + 8, VALUE_PITCH = T::WIDTH + 8;
  constexpr int STAGE = T::KEYS * (PITCH + VALUE_PITCH);
  half *queries = (half*)shared, *stages = queries + T::ROWS * PITCH;
  const int lane = threadIdx.x % 32, own = threadIdx.x / 32 * 16 * PART, end = visible<T>(first + T::ROWS - 1);
  auto copier = [](half* to, int pitch, int start, auto copy) {
    return [=](int, int y, int x, bool inside) { copy(to + y * pitch + x, start + y, x, inside); };
  };
  auto fetch = [&](int start) {
    half *keys = stages + start / T::KEYS % 2 * STAGE, *values = keys + T::KEYS * PITCH;
    each_vector<T, T::KEYS, T::DEPTH, 8>(T::LENGTH - start, T::KEY_SIZE, copier(keys, PITCH, start, key));
    each_vector<T, T::KEYS, T::WIDTH, 8>(T::LENGTH - start, T::VALUE_SIZE, copier(values, VALUE_PITCH, start, value));
  };
  each_vector<T, T::ROWS, T::DEPTH, 8>(T::QUERIES - first, T::KEY_SIZE, copier(queries, PITCH, first, query));
  fetch(0);
  await_copies();
  Square<T> squares[PART];
  unsigned asked[PART][T::DEPTH / 16][4];
  float sums[PART][T::WIDTH / 2] = {};
  UNROLL for (int i = 0; i < PART; i++)
    UNROLL for (int k = 0; k < T::DEPTH / 16; k++)
      LOAD_SQUARES("", asked[i][k], queries + (own + i * 16 + lane % 16) * PITCH + k * 16 + lane / 16 * 8);

  _Pragma("unroll 1") for (int start = 0; start < end; start += T::KEYS) {
    if (start) await_copies();
    if (start + T::KEYS < end) fetch(start + T::KEYS);
    if (first + own >= T::QUERIES || start >= visible<T>(first + own + 16 * PART - 1)) continue;
    const half *keys = stages + start / T::KEYS % 2 * STAGE, *values = keys + T::KEYS * PITCH;
    typename Square<T>::Scores scores[PART] = {};
    UNROLL for (int k = 0; k < T::DEPTH / 16; k++)
      UNROLL for (int j = 0; j < T::KEYS / 16; j++) {
        unsigned b[4];
        LOAD_SQUARES("", b, keys + (j * 16 + lane / 16 * 8 + lane % 8) * PITCH + k * 16 + lane / 8 % 2 * 8);
        UNROLL for (int i = 0; i < PART; i++) {
          add_product(scores[i] + 8 * j, asked[i][k], b[0], b[1]);
          add_product(scores[i] + 8 * j + 4, asked[i][k], b[2], b[3]);
        }
      }

    typename Square<T>::Weights weights[PART];
    UNROLL for (int i = 0; i < PART; i++) {
      squares[i].weigh(scores[i], first + own + 16 * i, start, score);
      squares[i].halve(scores[i], weights[i]);
      squares[i].shrink(sums[i]);
    }

    UNROLL for (int k = 0; k < T::KEYS / 16; k++)
      UNROLL for (int j = 0; j < T::WIDTH / 16; j++) {
        unsigned b[4];
        LOAD_SQUARES(".trans", b, values + (k * 16 + lane % 16) * VALUE_PITCH + j * 16 + lane / 16 * 8);
        UNROLL for (int i = 0; i < PART; i++) {
          add_product(sums[i] + 8 * j, weights[i][k], b[0], b[1]);
          add_product(sums[i] + 8 * j + 4, weights[i][k], b[2], b[3]);
        }
      }
  }
  UNROLL for (int i = 0; i < PART; i++) squares[i].deliver(sums[i], first + own + 16 * i, 0, finish);
}
