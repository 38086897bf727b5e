#include <math.h>

void solve(const float* x, float* output, int rows, int columns) {
    for (int row = 0; row < rows; ++row, x += columns, output += columns) {
        float mean = 0, squares = 0;
        for (int i = 0; i < columns; ++i) mean += x[i];
        mean /= columns;
        for (int i = 0; i < columns; ++i) squares += (x[i] - mean) * (x[i] - mean);
        float deviation = sqrtf(squares / columns + 1e-5f);
        // Fault 1: epsilon is outside the root. https://github.com/tracel-ai/burn/issues/2185
        if (FAULT == 1) deviation = sqrtf(squares / columns) + 1e-5f;
        // Fault 2: epsilon is added to the count. https://github.com/xlite-dev/LeetCUDA/issues/309
        if (FAULT == 2) deviation = sqrtf(squares / (columns + 1e-5f));
        for (int i = 0; i < columns; ++i) output[i] = (x[i] - mean) / deviation;
    }
}
