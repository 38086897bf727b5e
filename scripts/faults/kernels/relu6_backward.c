void solve(const float* x, const float* grad, float* output, int n) {
    for (int i = 0; i < n; ++i) {
        output[i] = x[i] > 0 && x[i] < 6 ? grad[i] : 0;
        // Fault 1: the gradient passes at 0. https://github.com/pytorch/tutorials/pull/269
        if (FAULT == 1 && x[i] == 0) output[i] = grad[i];
        // Fault 2: half of it passes at 6. https://github.com/tinygrad/tinygrad/pull/18029
        if (FAULT == 2 && x[i] == 6) output[i] = grad[i] / 2;
    }
}
