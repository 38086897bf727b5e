// In place: a pixel is one word, and its alpha is the top byte.
#include "blocks.cuh"

__global__ void invert(unsigned* pixels, int count) {
    int i = blockIdx.x * THREADS + threadIdx.x;
    if (i < count) pixels[i] ^= 0x00ffffff;
}

extern "C" void solve(unsigned char* image, int width, int height) {
    invert<<<blocks_for(width * height), THREADS>>>(reinterpret_cast<unsigned*>(image), width * height);
}
