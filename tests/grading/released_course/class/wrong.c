void solve(const float* x, float* output, int n) { for (int i = 0; i < n; ++i) output[i] = x[i] * 3; }
