#include <math.h>

void solve(const float* x, float* output, int n) {
    // Fault 1: halves go away from zero. https://github.com/ml-explore/mlx/pull/482
    for (int i = 0; i < n; ++i) output[i] = FAULT == 1 ? roundf(x[i]) : rintf(x[i]);
}
