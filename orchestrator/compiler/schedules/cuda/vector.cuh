// Load 16 bytes that are read only once. Unlike a plain load, the compiler cannot put it off until its use.
template <int LANES, class T>
INLINE Vector<T, LANES> fetch_now(const T* from) {
#if __CUDA_ARCH__ >= 900
  Vector<unsigned, 4> bits;
  asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(bits[0]), "=r"(bits[1]), "=r"(bits[2]), "=r"(bits[3]) : "l"(from) : "memory");
  Vector<T, LANES> stored;
  memcpy(&stored, &bits, sizeof stored);
  return stored;
#else
  return *(const Vector<T, LANES>*)from;
#endif
}
