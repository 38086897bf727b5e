__global__ void axpy(float a, const float* x, const float* y, float* output, int n) {
    int i = blockIdx.x * 256 + threadIdx.x;
    // Fault 1: the last block has no bounds check. https://github.com/risc0/risc0/issues/3803
    if (i < n || FAULT == 1) output[i] = a * x[i] + y[i];
}

void solve(float a, const float* x, const float* y, float* output, int n) {
    axpy<<<(n + 255) / 256, 256>>>(a, x, y, output, n);
}
