// Rounds of the FNV-1a hash, a byte at a time.
#include "blocks.cuh"

__global__ void hash(const int* x, unsigned* y, int n, int rounds) {
    int i = blockIdx.x * THREADS + threadIdx.x;
    if (i >= n) return;
    unsigned value = x[i];
    for (int round = 0; round < rounds; round++) {
        unsigned next = 2166136261u;
        for (int shift = 0; shift < 32; shift += 8) next = (next ^ (value >> shift & 255)) * 16777619u;
        value = next;
    }
    y[i] = value;
}

extern "C" void solve(const int* x, unsigned* y, int n, int rounds) {
    hash<<<blocks_for(n), THREADS>>>(x, y, n, rounds);
}
