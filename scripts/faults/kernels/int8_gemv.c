#include <stdint.h>
#include <stdlib.h>

void solve(const int8_t* w, const int8_t* x, int* output, int rows, int columns) {
    for (int row = 0; row < rows; ++row, w += columns) {
        output[row] = 0;
        for (int i = 0; i < columns; ++i) {
            int with_sign = w[i] < 0 ? -x[i] : x[i];
            // Fault 1: -128 is negated in 8 bits. https://github.com/ggml-org/ggml/issues/1393
            output[row] += abs(w[i]) * (FAULT == 1 ? (int8_t)with_sign : with_sign);
        }
    }
}
