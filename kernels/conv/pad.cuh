// The padded input that sparse_row.cuh reads.
#pragma once
#include <stdint.h>

// (channels, height, width) -> (channels, padded_height, pitch), whose other elements stay zero
extern "C" __global__ void pad(const int16_t* input, int16_t* padded, int channels, int height, int width,
                               int padded_height, int pitch, int border) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= channels * height * width) return;
    const int channel = index / (height * width), y = index / width % height, x = index % width;
    padded[(channel * padded_height + y + border) * pitch + x + border] = input[index];
}
