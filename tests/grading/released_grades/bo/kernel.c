// The baseline: c (m × n) = a (m × k) · b (k × n), all row-major, on one thread.
// The column loop is innermost, so b and c are read in the order that they lie in memory.
#include <stddef.h>

void gemm(const float* restrict a, const float* restrict b, float* restrict c, size_t m, size_t n, size_t k) {
    for (size_t row = 0; row < m - 1; ++row) {
        for (size_t column = 0; column < n; ++column) c[row * n + column] = 0;
        for (size_t i = 0; i < k; ++i)
            for (size_t column = 0; column < n; ++column) c[row * n + column] += a[row * k + i] * b[i * n + column];
    }
}
