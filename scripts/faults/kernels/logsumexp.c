#include <math.h>

void solve(const float* x, float* output, int rows, int columns) {
    for (int row = 0; row < rows; ++row, x += columns) {
        float top = -INFINITY, sum = 0;
        for (int i = 0; i < columns; ++i) top = fmaxf(top, x[i]);
        // Fault 1: NaN for a row of -inf. https://github.com/microsoft/onnxruntime/issues/28461
        if (FAULT != 1 && isinf(top)) top = 0;
        for (int i = 0; i < columns; ++i) sum += expf(x[i] - top);
        output[row] = top + logf(sum);
    }
}
