void solve(const int* a, const int* b, int* output, int n) {
    for (int i = 0; i < n; ++i) {
        output[i] = a[i] / b[i];
        // Fault 1: the quotient is truncated. https://github.com/ml-explore/mlx/pull/4302
        if (FAULT != 1 && a[i] % b[i] != 0 && (a[i] < 0) != (b[i] < 0)) --output[i];
    }
}
