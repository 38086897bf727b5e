// One layer: cross-correlate each filter with the input, at stride 1 and with zero padding that keeps the size; then
// ReLU; then max pooling, which drops rows and columns that fill no window. No sum leaves int32.
// Most inputs and weights are zero, and skipping them is the way to be fast.
#include <stdint.h>

// With channels = 35, height = 18, width = 19, filter_count = 9, filter_size = 3, pool = 2:
//   input: int16 [35, 18, 19]
//   filters: int16 [9, 35, 3, 3]
//   output: int32 [9, 9, 9]
// Every array is row-major.
__global__ void kernel(const int16_t* input, const int16_t* filters, int32_t* output, int channels, int height,
                       int width, int filter_count, int filter_size, int pool) {
    // Write every element of output.
}

// This runs on the host. Its pointers are to device memory.
void solve(const int16_t* input, const int16_t* filters, int32_t* output, int channels, int height, int width,
           int filter_count, int filter_size, int pool) {
    kernel<<<1, 256>>>(input, filters, output, channels, height, width, filter_count, filter_size, pool);
}
