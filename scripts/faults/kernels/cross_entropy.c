#include <math.h>
#include <stdint.h>

void solve(const float* x, const int64_t* labels, float* output, int rows, int columns) {
    for (int row = 0; row < rows; ++row, x += columns) {
        float top = -INFINITY, sum = 0, logit = x[labels[row]];
        for (int i = 0; i < columns; ++i) top = fmaxf(top, x[i]);
        // Fault 1: the maximum is clipped at -64. https://github.com/PaddlePaddle/Paddle/pull/21165
        if (FAULT == 1) top = fmaxf(top, -64);
        for (int i = 0; i < columns; ++i) sum += expf(x[i] - top);
        output[row] = logf(sum) - (logit - top);
        // Fault 2: the log of a clamped probability. https://github.com/Oneflow-Inc/oneflow/issues/3137
        if (FAULT == 2) output[row] = -logf(fmaxf(expf(logit - top) / sum, 1e-20f));
        // Fault 3: a large maximum swallows the log. https://github.com/pytorch/pytorch/issues/11752
        if (FAULT == 3) output[row] = (top + logf(sum)) - logit;
    }
}
