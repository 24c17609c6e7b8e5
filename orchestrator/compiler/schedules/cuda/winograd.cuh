// The transforms of Winograd's method, of which a thread does one channel of one patch.

// Constant factors, once unrolled. The compiler may not drop a product by zero itself.
template <int COUNT, class Value>
INLINE float combine(const float (&factors)[COUNT], Value value) {
  float sum = -0.f;
  UNROLL for (int i = 0; i < COUNT; i++)
    if (factors[i] != 0) sum += factors[i] * value(i);
  return sum;
}

// Pass each element of matrix x square x matrix' to `put(value, row, column)`, from the last to the first.
// The square's elements are `get(row, column)`.
template <int TO, int FROM, class Get, class Put>
INLINE void transform(const float (&matrix)[TO][FROM], Get get, Put put) {
  float square[FROM][FROM], rows[FROM];
  UNROLL for (int i = 0; i < FROM; i++)
    UNROLL for (int j = 0; j < FROM; j++) square[i][j] = get(i, j);
  UNROLL for (int i = TO - 1; i >= 0; i--) {
    UNROLL for (int j = 0; j < FROM; j++) rows[j] = combine(matrix[i], [&](int k) { return square[k][j]; });
    UNROLL for (int j = TO - 1; j >= 0; j--)
      put(splat<1>(combine(matrix[j], [&](int k) { return rows[k]; })), i, j);
  }
}
