// The baseline: output (m × n) = a (m × k) · b (k × n), all row-major, on one thread.
// The column loop is innermost, so b and the output are read in the order that they lie in memory.
//
// idea = "Three plain loops on one thread, ordered so that the innermost walks along rows."
// precision = "fp32"
// rung = 10
// nominal_gflops = 6

#include <stddef.h>

void solve(const float* restrict a, const float* restrict b, float* restrict output, size_t batch, size_t m, size_t n,
           size_t k) {
    // Every matrix of the batch meets the same b, so the batch is one tall matrix.
    for (size_t row = 0; row < batch * m; ++row) {
        for (size_t column = 0; column < n; ++column) output[row * n + column] = 0;
        for (size_t i = 0; i < k; ++i)
            for (size_t column = 0; column < n; ++column)
                output[row * n + column] += a[row * k + i] * b[i * n + column];
    }
}
