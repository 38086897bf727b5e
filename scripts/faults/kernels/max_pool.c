#include <math.h>

void solve(const float* x, float* output, int rows, int columns) {
    // Fault 1: the padding is zero. https://github.com/apache/mxnet/issues/2753
    float padding = FAULT == 1 ? 0 : -INFINITY;
    for (int row = 0; row < rows; row += 2)
        for (int column = 0; column < columns; column += 2) {
            float top = -INFINITY;
            for (int i = row - 1; i <= row + 1; ++i)
                for (int j = column - 1; j <= column + 1; ++j)
                    top = fmaxf(top, i < 0 || j < 0 || i >= rows || j >= columns ? padding : x[i * columns + j]);
            *output++ = top;
        }
}
