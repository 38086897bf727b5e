void solve(const float* x, float* output, int rows, int columns) {
    int width = 2 * columns;
    for (int row = 0; row < rows; ++row, x += columns, output += width) {
        for (int i = 0; i < width - 1; ++i) {
            double place = (double)i * (columns - 1) / (width - 1);
            int left = place;
            float weight = place - left;
            // Fault 1: a read past a row of one pixel. https://github.com/torch/image/pull/89
            output[i] = columns == 1 && FAULT != 1 ? x[0] : (1 - weight) * x[left] + weight * x[left + 1];
        }
        output[width - 1] = x[columns - 1];
    }
}
