// y = x · wᵀ in two steps: unpack w to memory, and then multiply as by any matrix.
//
// The unpacked matrix is four times the size of the packed one. It is written once, and read for every row of x.
#include <cuda_bf16.h>
#include <stdint.h>

using bf16 = __nv_bfloat16;

constexpr int GROUP = 128;  // weights with one scale and zero point

// One thread a byte, which holds two weights. weights is [n][k / 2], scales and zeros [n][k / GROUP], and w [n][k].
extern "C" __global__ void unpack(const uint8_t* weights, const bf16* scales, const uint8_t* zeros, bf16* w, int n,
                                  int k) {
    const size_t byte = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (2 * byte >= size_t(n) * k) return;

    const float scale = __bfloat162float(scales[2 * byte / GROUP]);
    const int zero = zeros[2 * byte / GROUP];
    w[2 * byte] = __float2bfloat16(((weights[byte] & 15) - zero) * scale);
    w[2 * byte + 1] = __float2bfloat16(((weights[byte] >> 4) - zero) * scale);
}

// One warp an output, with its lanes along k, where both operands are contiguous. x is [m][k], and y [m][n].
extern "C" __global__ void multiply(const bf16* x, const bf16* w, bf16* y, int m, int n, int k) {
    const size_t output = size_t(blockIdx.x) * blockDim.y + threadIdx.y;
    const size_t row = output / n, column = output % n;
    if (row >= m) return;

    float sum = 0;
    for (int i = threadIdx.x; i < k; i += 32)
        sum += __bfloat162float(x[row * k + i]) * __bfloat162float(w[column * k + i]);
    for (int apart = 16; apart > 0; apart /= 2) sum += __shfl_xor_sync(~0u, sum, apart);
    if (threadIdx.x == 0) y[output] = __float2bfloat16(sum);
}
