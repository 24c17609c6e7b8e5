// Non-maximum suppression of one class by one block: sort the boxes that score enough, then sweep them.

// Write a key for each box that scores over `least`, the best first, and return their number. A key's low
// half is the complement of its box's place, so the earlier of two equal scores comes first.
template <int THREADS, class Score>
INLINE int sort_boxes(long long* keys, int count, float least, Score score_at) {
  unsigned* counter = (unsigned*)shared;
  if (!threadIdx.x) *counter = 0;
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += THREADS)
    if (const float score = score_at(i); score > least)
      keys[atomicInc(counter, ~0u)] = ordered(score) * (1ll << 32) + ~unsigned(i);
  __syncthreads();
  const int found = *counter;
  // A bitonic sort whose merges begin mirrored. All its exchanges then point one way, so it needs no padding.
  for (int run = 1; run < found; run *= 2)
    for (int step = run; step; step /= 2) {
      for (int pair = threadIdx.x;; pair += THREADS) {
        const int a = 2 * pair - (pair & (step - 1)), b = a ^ (step == run ? 2 * run - 1 : step);
        if (a >= found) break;
        if (b >= found) continue;
        if (const long long x = keys[a], y = keys[b]; x < y) keys[a] = y, keys[b] = x;
      }
      __syncthreads();
    }
  __syncthreads();
  return found;
}

// A box is its two low edges and its two high ones.
INLINE bool overlaps(const Floats<4>& a, const Floats<4>& b, float most) {
  const float high = fminf(a[2], b[2]) - fmaxf(a[0], b[0]), wide = fminf(a[3], b[3]) - fmaxf(a[1], b[1]);
  if (!(high > 0 && wide > 0)) return false;
  return high * wide / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - high * wide) > most;
}

// Take 32 boxes a turn, one for each lane. The warps share out the boxes that those are held against: all that
// were kept, and each other. `give(i, place)` stores the pick i, or -1 after the last.
template <int THREADS, class BoxAt, class Give>
INLINE void suppress(const long long* keys, int found, Floats<4>* kept, int limit, float most, BoxAt box_at,
                     Give give) {
  unsigned *covered = (unsigned*)shared, &dropped = covered[32], &picks = covered[33];  // a bit for each lane
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  auto place_of = [=](int rank) { return int(~unsigned(keys[min(rank, found - 1)])); };
  int count = 0;
  for (int first = 0; first < found && count < limit; first += 32) {
    if (threadIdx.x <= 32) covered[threadIdx.x] = 0;
    const int place = place_of(first + lane);
    const Floats<4> box = box_at(place);
    __syncthreads();
    for (int other = warp; other < lane; other += THREADS / 32)
      if (overlaps(box, box_at(place_of(first + other)), most)) atomicOr(covered + other, 1u << lane);
    bool drop = first + lane >= found;
    _Pragma("unroll 4") for (int i = warp; i < count; i += THREADS / 32) {
      const Floats<4> other = load<4>(kept[i].lane);
      drop |= overlaps(box, other, most);
    }
    if (drop) atomicOr(&dropped, 1u << lane);
    __syncthreads();
    if (!warp) {
      unsigned alive = ~dropped;
      UNROLL for (int i = 0; i < 32; i++) alive &= alive >> i & 1 ? ~covered[i] : ~0u;
      if (const int i = count + __popc(alive & ~(~0u << lane)); alive >> lane & 1 && i < limit)
        kept[i] = box, give(i, place);
      if (!lane) picks = __popc(alive);
    }
    __syncthreads();
    count += picks;
  }
  for (int i = count + threadIdx.x; i < limit; i += THREADS) give(i, -1);
}
