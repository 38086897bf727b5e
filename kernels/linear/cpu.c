// idea = "The definition on one thread: each weight is unpacked where it is used."
// precision = "bf16"
// rung = 10
// nominal_gflops = 0.8
#include <stddef.h>

#include "bf16.h"

enum { GROUP = 128 };

// x is [m][k], weights [n][k / 2], scales and zeros [n][k / GROUP], and output [m][n].
void solve(const bf16* x, const uint8_t* weights, const bf16* scales, const uint8_t* zeros, bf16* output, int m, int n,
           int k) {
    for (size_t row = 0; row < m; ++row)
        for (size_t column = 0; column < n; ++column) {
            float sum = 0;
            for (size_t i = 0; i < k; ++i) {
                const size_t index = column * k + i;
                const int nibble = weights[index / 2] >> index % 2 * 4 & 15;
                const float weight = (nibble - zeros[index / GROUP]) * to_float(scales[index / GROUP]);
                sum += to_float(x[row * k + i]) * weight;
            }
            output[row * n + column] = to_bf16(sum);
        }
}
