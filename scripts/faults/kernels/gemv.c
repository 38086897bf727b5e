void solve(const float* a, const float* x, float* output, int rows, int columns) {
    const float beta = 0;
    for (int row = 0; row < rows; ++row, a += columns) {
        float sum = 0;
        for (int i = 0; i < columns; ++i) sum += a[i] * x[i];
        // Fault 1: an unset output is read and scaled by 0. https://github.com/codeplaysoftware/portBLAS/pull/237
        output[row] = beta == 0 && FAULT != 1 ? sum : sum + beta * output[row];
    }
}
