// As many independent chains of fused multiply-adds as keep the vector units full without a spill.

#if defined(__AVX512F__)
enum { lanes = 16, chains = 24 };
#elif defined(__AVX__)
enum { lanes = 8, chains = 12 };
#elif defined(__aarch64__)
enum { lanes = 4, chains = 24 };
#else
enum { lanes = 4, chains = 12 };
#endif

typedef float Vector __attribute__((vector_size(lanes * sizeof(float))));

// Volatile, so that the compiler can neither fold the sums nor drop them.
static volatile float half = 0.5F;
static volatile Vector sink;

// Returns the number of floating-point operations that it did.
long multiply_and_add(long rounds) {
  const Vector factor = (Vector){0} + half;
  Vector sums[chains];
  for (int chain = 0; chain < chains; ++chain) sums[chain] = (Vector){0} + half * (float)chain;
  for (long round = 0; round < rounds; ++round) {
#pragma GCC unroll 24
    for (int chain = 0; chain < chains; ++chain) sums[chain] = sums[chain] * factor + factor;
  }
  for (int chain = 0; chain < chains; ++chain) sink = sums[chain];
  return 2 * rounds * chains * lanes;
}
