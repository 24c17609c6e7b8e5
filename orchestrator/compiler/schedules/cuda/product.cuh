// A tiled matrix product. Convolutions are products too: they differ only in where an element lies.
//
// A block makes a ROWS x COLUMNS tile. It walks the depth in steps, through shared memory, and fetches later
// steps while it multiplies. SLICES groups of its threads share each step, and SPLITS blocks share the steps.
// `T` holds these constants: see Tiling in tiling.py.

struct Place {
  int at;
  bool inside;  // if not, the element is zero
};

template <int BYTES> struct Bits;
template <> struct Bits<2> { using Type = unsigned short; };
template <> struct Bits<4> { using Type = unsigned; };
template <> struct Bits<8> { using Type = uint2; };
template <> struct Bits<16> { using Type = uint4; };

// Moves HEIGHT x WIDTH elements into shared memory, in vectors along the width.
template <class Source, int HEIGHT, int WIDTH, int LANES, int THREADS>
struct Mover {
  static constexpr int ACROSS = WIDTH / LANES, TOTAL = HEIGHT * ACROSS, EACH = (TOTAL + THREADS - 1) / THREADS;
  using Held = typename Bits<sizeof(Source) * LANES>::Type;
  Held held[EACH];

  template <class Visit>
  INLINE void each(Visit visit) {
    UNROLL for (int i = 0; i < EACH; i++) {
      unsigned vector = threadIdx.x + i * THREADS;
      if ((i + 1) * THREADS > TOTAL && vector >= TOTAL) break;
      // The first form shows the compiler that a thread stays in one column.
      if constexpr (THREADS % ACROSS == 0)
        visit(i, threadIdx.x / ACROSS + i * (THREADS / ACROSS), threadIdx.x % ACROSS * LANES);
      else
        visit(i, vector / ACROSS, vector % ACROSS * LANES);
    }
  }

  template <class Find>
  INLINE void fetch(const Source* from, Find find) {
    each([&](int i, unsigned y, unsigned x) {
      Place place = find(y, x);
      held[i] = Held{};
      if (place.inside) held[i] = *(const Held*)(from + place.at);
    });
  }

  template <int PITCH, bool TURNED, class Staged>
  INLINE void put(Staged* to) {
    each([&](int i, unsigned y, unsigned x) {
      if constexpr (!TURNED && sizeof(Staged) == sizeof(Source)) {
        *(Held*)(to + y * PITCH + x) = held[i];
      } else {
        Vector<Source, LANES> stored;
        memcpy(&stored, &held[i], sizeof stored);
        if constexpr (TURNED) store(load<LANES>(stored.lane, 1), to + x * PITCH + y, PITCH);
        else store(load<LANES>(stored.lane, 1), to + y * PITCH + x);
      }
    });
  }

#if __CUDA_ARCH__ >= 800
  // Fetch and put at once, past the registers.
  template <int PITCH, class Find>
  INLINE void send(const Source* from, Source* to, Find find) {
    each([&](int, unsigned y, unsigned x) {
      Place place = find(y, x);
      unsigned address = __cvta_generic_to_shared(to + y * PITCH + x);
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address),
                   "l"(from + (place.inside ? place.at : 0)), "r"(place.inside ? 16 : 0) : "memory");
    });
  }
#endif
};

// Each thread keeps PART_ROWS x PART_COLUMNS sums, interleaved with its neighbours' to spread over the banks.
template <class T>
struct ThreadSums {
  using Staged = float;
  static constexpr int PAD = 4, DOWN = T::ROWS / T::PART_ROWS, ACROSS = T::COLUMNS / T::PART_COLUMNS;
  static constexpr int QUADS = T::PART_COLUMNS / 4, SHARE = T::DEPTH / T::SLICES;
  const int x = threadIdx.x % ACROSS * 4, y = threadIdx.x / ACROSS % DOWN, slice = threadIdx.x / (ACROSS * DOWN);
  Floats<4> sums[T::PART_ROWS][QUADS] = {};

  INLINE void add(const float* left, const float* right) {
    left += y * (T::DEPTH + PAD) + slice * SHARE;
    right += slice * SHARE * (T::COLUMNS + PAD) + x;
    _Pragma("unroll 4") for (int k = 0; k < SHARE; k += 4) {
      Floats<4> a[T::PART_ROWS];
      UNROLL for (int i = 0; i < T::PART_ROWS; i++) a[i] = load<4>(left + i * DOWN * (T::DEPTH + PAD) + k);
      UNROLL for (int step = 0; step < 4; step++) {
        UNROLL for (int j = 0; j < QUADS; j++) {
          Floats<4> b = load<4>(right + (k + step) * (T::COLUMNS + PAD) + j * ACROSS * 4);
          UNROLL for (int i = 0; i < T::PART_ROWS; i++)
            UNROLL for (int lane = 0; lane < 4; lane++) sums[i][j][lane] += a[i][step] * b[lane];
        }
      }
    }
  }

  INLINE void spill(float* to) {
    UNROLL for (int i = 0; i < T::PART_ROWS; i++)
      UNROLL for (int j = 0; j < QUADS; j++)
        store(sums[i][j], to + (slice * T::ROWS + y + i * DOWN) * (T::COLUMNS + 4) + x + j * ACROSS * 4);
  }
};

#if __CUDA_ARCH__ >= 700
// Each warp keeps PART_ROWS x PART_COLUMNS sums on the tensor cores, in squares of 16.
#define EIGHT(kind, r) kind(r[0]), kind(r[1]), kind(r[2]), kind(r[3]), kind(r[4]), kind(r[5]), kind(r[6]), kind(r[7])
#if BFLOAT  // a square takes half as many registers
#define SQUARE(kind, r) kind(r[0]), kind(r[1]), kind(r[2]), kind(r[3])
#define LOADED "bf16 {%0,%1,%2,%3}, [%4], %5;"
#define MULTIPLIED "bf16.bf16.f32 {%0,%1,%2,%3,%4,%5,%6,%7}, {%8,%9,%10,%11}, {%12,%13,%14,%15}"
#else
#define SQUARE EIGHT
#define LOADED "f16 {%0,%1,%2,%3,%4,%5,%6,%7}, [%8], %9;"
#define MULTIPLIED "f32 {%0,%1,%2,%3,%4,%5,%6,%7}, {%8,%9,%10,%11,%12,%13,%14,%15}, {%16,%17,%18,%19,%20,%21,%22,%23}"
#endif
#define LOAD_SQUARE(side, r, from, pitch)                                    \
  asm volatile("wmma.load." side ".sync.aligned.row.m16n16k16.shared." LOADED \
               : SQUARE("=r", r) : "r"(unsigned(__cvta_generic_to_shared(from))), "r"(pitch) : "memory")

template <class T>
struct WarpSums {
  using Staged = half;
  static constexpr int PAD = 8, DOWN = T::ROWS / T::PART_ROWS, ACROSS = T::COLUMNS / T::PART_COLUMNS;
  static constexpr int HIGH = T::PART_ROWS / 16, WIDE = T::PART_COLUMNS / 16, SHARE = T::DEPTH / T::SLICES;
  const int x = threadIdx.x / 32 % ACROSS * T::PART_COLUMNS, y = threadIdx.x / 32 / ACROSS % DOWN * T::PART_ROWS;
  const int slice = threadIdx.x / 32 / (ACROSS * DOWN);
  float sums[HIGH][WIDE][8] = {};

  INLINE void add(const half* left, const half* right) {
    left += y * (T::DEPTH + PAD) + slice * SHARE;
    right += slice * SHARE * (T::COLUMNS + PAD) + x;
    UNROLL for (int k = 0; k < SHARE; k += 16) {
      unsigned a[HIGH][8], b[WIDE][8];
      UNROLL for (int i = 0; i < HIGH; i++) LOAD_SQUARE("a", a[i], left + i * 16 * (T::DEPTH + PAD) + k, T::DEPTH + PAD);
      UNROLL for (int j = 0; j < WIDE; j++) LOAD_SQUARE("b", b[j], right + k * (T::COLUMNS + PAD) + j * 16, T::COLUMNS + PAD);
      UNROLL for (int i = 0; i < HIGH; i++)
        UNROLL for (int j = 0; j < WIDE; j++)
          asm volatile("wmma.mma.sync.aligned.row.row.m16n16k16.f32." MULTIPLIED ", {%0,%1,%2,%3,%4,%5,%6,%7};"
                       : EIGHT("+f", sums[i][j]) : SQUARE("r", a[i]), SQUARE("r", b[j]));
    }
  }

  INLINE void spill(float* to) {
    UNROLL for (int i = 0; i < HIGH; i++)
      UNROLL for (int j = 0; j < WIDE; j++) {
        float* square = to + (slice * T::ROWS + y + i * 16) * (T::COLUMNS + 4) + x + j * 16;
        asm volatile("wmma.store.d.sync.aligned.row.m16n16k16.shared.f32 [%8], {%0,%1,%2,%3,%4,%5,%6,%7}, %9;"
                     :: EIGHT("f", sums[i][j]), "r"(unsigned(__cvta_generic_to_shared(square))), "r"(T::COLUMNS + 4)
                     : "memory");
      }
  }
};
#endif

// Add steps [first, last) to `sums`. The two `find` functions take (row, k) and (k, column), within the tile
// but for k.
template <class T, class Sums, class Left, class Right, class FindLeft, class FindRight>
INLINE void multiply(Sums& sums, int first, int last, const Left* left, FindLeft find_left, const Right* right,
                     FindRight find_right) {
  using Staged = typename Sums::Staged;
  constexpr int LEFT_PITCH = T::DEPTH + Sums::PAD, RIGHT_PITCH = T::COLUMNS + Sums::PAD;
  constexpr int LEFT_SIZE = T::ROWS * LEFT_PITCH, STAGE = LEFT_SIZE + T::DEPTH * RIGHT_PITCH;
  Mover<Left, T::ROWS, T::DEPTH, T::LEFT_LANES, T::THREADS> a;
  Mover<Right, T::TURNED ? T::COLUMNS : T::DEPTH, T::TURNED ? T::DEPTH : T::COLUMNS, T::RIGHT_LANES, T::THREADS> b;
  auto stage = [&](unsigned step) { return (Staged*)shared + (step - first) % T::STAGES * STAGE; };
  auto left_of = [&](unsigned step) {
    return [=](unsigned y, unsigned x) { return find_left(y, step * T::DEPTH + x); };
  };
  auto right_of = [&](unsigned step) {
    return [=](unsigned y, unsigned x) {
      return T::TURNED ? find_right(step * T::DEPTH + x, y) : find_right(step * T::DEPTH + y, x);
    };
  };

  if constexpr (T::DIRECT) {
#if __CUDA_ARCH__ >= 800
    auto send = [&](int step) {
      if (step < last) {
        a.template send<LEFT_PITCH>(left, stage(step), left_of(step));
        b.template send<RIGHT_PITCH>(right, stage(step) + LEFT_SIZE, right_of(step));
      }
      asm volatile("cp.async.commit_group;" ::: "memory");
    };
    UNROLL for (int ahead = 0; ahead < T::STAGES - 1; ahead++) send(first + ahead);
    _Pragma("unroll 1") for (int step = first; step < last; step++) {
      asm volatile("cp.async.wait_group %0;" ::"n"(T::STAGES - 2) : "memory");
      __syncthreads();
      send(step + T::STAGES - 1);
      sums.add(stage(step), stage(step) + LEFT_SIZE);
    }
#endif
  } else if (first < last) {
    a.fetch(left, left_of(first));
    b.fetch(right, right_of(first));
    _Pragma("unroll 1") for (int step = first; step < last; step++) {
      if (T::STAGES == 1 && step > first) __syncthreads();
      a.template put<LEFT_PITCH, false>(stage(step));
      b.template put<RIGHT_PITCH, T::TURNED>(stage(step) + LEFT_SIZE);
      __syncthreads();
      if (step + 1 < last) {
        a.fetch(left, left_of(step + 1));
        b.fetch(right, right_of(step + 1));
      }
      sums.add(stage(step), stage(step) + LEFT_SIZE);
    }
  }
}

// Total the slices and the splits, and pass each vector of the tile to `finish(value, row, column)`.
// The block that arrives last adds the splits, in their order, so results repeat exactly.
template <class T, class Sums, class Wanted, class Finish>
INLINE void deliver(Sums& sums, int split, float* partial, unsigned* arrivals, Wanted wanted, Finish finish) {
  constexpr int LANES = T::OUT_LANES, ACROSS = T::COLUMNS / LANES, TILE = T::ROWS * T::COLUMNS;
  __syncthreads();
  sums.spill((float*)shared);
  __syncthreads();
  auto each = [&](auto visit) {
    _Pragma("unroll 8") for (int i = 0; i < (T::ROWS * ACROSS + T::THREADS - 1) / T::THREADS; i++) {
      unsigned vector = threadIdx.x + i * T::THREADS, y = vector / ACROSS, x = vector % ACROSS * LANES;
      if ((T::ROWS * ACROSS % T::THREADS == 0 || y < T::ROWS) && wanted(y, x)) visit(y, x);
    }
  };
  auto total = [](const float* from, int count, int stride) {
    Floats<LANES> sum = load<LANES>(from);
    UNROLL for (int i = 1; i < count; i++) {
      Floats<LANES> more = load<LANES>(from + i * stride);
      UNROLL for (int lane = 0; lane < LANES; lane++) sum[lane] += more[lane];
    }
    return sum;
  };
  auto own = [&](unsigned y, unsigned x) {
    return total((float*)shared + y * (T::COLUMNS + 4) + x, T::SLICES, T::ROWS * (T::COLUMNS + 4));
  };

  if constexpr (T::SPLITS == 1) {
    each([&](unsigned y, unsigned x) { finish(own(y, x), y, x); });
  } else {
    each([&](unsigned y, unsigned x) { store(own(y, x), partial + split * TILE + y * T::COLUMNS + x); });
    __threadfence();
    __syncthreads();
    // The count wraps to zero, ready for the next launch.
    if (!__syncthreads_or(threadIdx.x == 0 && atomicInc(arrivals, T::SPLITS - 1) == T::SPLITS - 1)) return;
    __threadfence();
    each([&](unsigned y, unsigned x) { finish(total(partial + y * T::COLUMNS + x, T::SPLITS, TILE), y, x); });
  }
}
