#include <stdint.h>

void solve(const int8_t* w, const int8_t* x, int* output, int rows, int columns) {
    // Fault 1: 256 products meet in 16 bits. https://github.com/microsoft/BitNet/issues/629
    int run = FAULT == 1 ? 256 : 64;
    for (int row = 0; row < rows; ++row, w += columns) {
        output[row] = 0;
        for (int start = 0; start < columns; start += run) {
            int16_t lane = 0;
            for (int i = start; i < start + run && i < columns; ++i) lane += w[i] * x[i];
            output[row] += lane;
        }
    }
}
