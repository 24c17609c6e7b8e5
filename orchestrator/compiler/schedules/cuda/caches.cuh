// Attention of one head of one token to a cache, whose slot `position` it fills.
//
// A TEAM of threads shares each key, and the teams of SPLITS blocks take the keys in turn. Each team keeps its
// greatest score, the total of its weights and its weighted sum of values. A block joins those of its teams, and
// the last block to arrive those of all. The new key is never read back, so no block waits for its writer.

template <int LANES>
struct Weighted {
  float top = -INFINITE, total = 0;
  Floats<LANES> sum = {};

  // Join COUNT parts. `part(i)` is read twice, so that no exponential waits for another.
  template <int COUNT, class Part>
  INLINE void add(Part part) {
    float most = top;
    UNROLL for (int i = 0; i < COUNT; i++) most = fmaxf(most, part(i).top);
    const float zero = most == -INFINITE ? 0 : most, kept = expf(top - zero);
    top = most, total *= kept;
    UNROLL for (int lane = 0; lane < LANES; lane++) sum[lane] *= kept;
    UNROLL for (int i = 0; i < COUNT; i++) {
      const Weighted other = part(i);
      const float weight = expf(other.top - zero);
      total += weight * other.total;
      UNROLL for (int lane = 0; lane < LANES; lane++) sum[lane] += weight * other.sum[lane];
    }
  }
};

template <int SIZE, int LANES, int TEAM, int THREADS, int HELD, int SPLITS, class T, class Query, class Key,
          class Value, class Finish>
INLINE void attend_to_cache(int position, float scale, bool writes, T* keys, T* values, Floats<LANES>* sums,
                            Floats<2>* scales, unsigned* arrivals, Query query, Key key, Value value,
                            Finish finish) {
  constexpr int TEAMS = THREADS / TEAM;
  const int member = threadIdx.x % TEAM, team = threadIdx.x / TEAM, split = blockIdx.x % SPLITS;
  const bool inside = member * LANES < SIZE;
  const int column = inside ? member * LANES : 0;
  Floats<LANES> asked, new_key, new_value;
  UNROLL for (int lane = 0; lane < LANES; lane++) {
    asked[lane] = inside ? query(column + lane) * scale : 0;
    new_key[lane] = key(column + lane), new_value[lane] = value(column + lane);
  }

  Weighted<LANES> mine;
  for (int start = split * TEAMS * HELD; start <= position; start += SPLITS * TEAMS * HELD) {
    Floats<LANES> held[HELD];
    Weighted<LANES> parts[HELD];
    UNROLL for (int i = 0; i < HELD; i++) {
      const int at = start + i * TEAMS + team;
      held[i] = load_if<LANES>(at < position, keys + at * SIZE + column);
      parts[i].sum = load_if<LANES>(at < position, values + at * SIZE + column);
    }
    UNROLL for (int i = 0; i < HELD; i++) {
      const int at = start + i * TEAMS + team;
      if (at == position) held[i] = new_key, parts[i].sum = new_value;
      float score = 0;
      UNROLL for (int lane = 0; lane < LANES; lane++) score += asked[lane] * held[i][lane];
      score = across_lanes<TEAM, 1>(score, [](float a, float b) { return a + b; });
      parts[i].top = at <= position ? score : -INFINITE, parts[i].total = 1;
    }
    mine.template add<HELD>([&](int i) { return parts[i]; });
  }
  if (writes && split == 0 && team == 0 && inside) {
    store(new_key, keys + position * SIZE + column);
    store(new_value, values + position * SIZE + column);
  }

  Floats<LANES>* near_sums = (Floats<LANES>*)shared;
  Floats<2>* near_scales = (Floats<2>*)(near_sums + THREADS);
  const auto joined = [&](const Floats<LANES>* its_sums, const Floats<2>* its_scales) {
    return [=](int i) { return Weighted<LANES>{its_scales[i][0], its_scales[i][1], its_sums[i * TEAM + member]}; };
  };
  if constexpr (TEAM > 32) __syncthreads();  // the sums across a team went through the same memory
  near_sums[threadIdx.x] = mine.sum;
  if (member == 0) near_scales[team] = {{mine.top, mine.total}};
  __syncthreads();
  Weighted<LANES> all;
  if (team == 0) all.template add<TEAMS>(joined(near_sums, near_scales));
  if constexpr (SPLITS > 1) {
    if (team == 0) sums[split * TEAM + member] = all.sum;
    if (threadIdx.x == 0) scales[split] = {{all.top, all.total}};
    __threadfence();
    __syncthreads();
    // The count wraps to zero, ready for the next launch.
    if (!__syncthreads_or(threadIdx.x == 0 && atomicInc(arrivals, SPLITS - 1) == SPLITS - 1)) return;
    __threadfence();
    all = {};
    if (team == 0) all.template add<SPLITS>(joined(sums, scales));
  }
  UNROLL for (int lane = 0; lane < LANES; lane++) all.sum[lane] /= all.total;
  if (team == 0 && inside) finish(all.sum, column);
}
