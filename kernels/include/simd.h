// The widest vector of floats that this processor has.
#pragma once

#if defined(__AVX512F__)
enum { LANES = 16 };
#elif defined(__AVX__)
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif

// GCC and Clang turn arithmetic on this type into vector instructions. It may lie at any address.
typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
