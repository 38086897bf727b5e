void solve(float a, const float* x, const float* y, float* output, int n) {
    int i = 0;
    // Fault 1: the last vector passes the end. https://github.com/amd/IRON/pull/198
    for (; FAULT == 1 ? i < n : i + 16 <= n; i += 16)
        for (int lane = i; lane < i + 16; ++lane) output[lane] = a * x[lane] + y[lane];
    for (; i < n; ++i) output[i] = a * x[i] + y[i];
}
