// idea = "One thread for each row, with the three loops of the C file."
// rung = 20

// x and output are [rows][columns]. Neighbouring threads read addresses a whole row apart.
__global__ void softmax(const float* x, float* output, int rows, int columns) {
    const size_t row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    const float* in = x + row * columns;
    float* out = output + row * columns;
    float top = -INFINITY;
    for (int i = 0; i < columns; ++i) top = fmaxf(top, in[i]);
    double sum = 0;
    for (int i = 0; i < columns; ++i) sum += expf(in[i] - top);
    for (int i = 0; i < columns; ++i) out[i] = expf(in[i] - top) / float(sum);
}

void solve(const float* x, float* output, int rows, int columns) {
    softmax<<<(rows + 31) / 32, 32>>>(x, output, rows, columns);
}
