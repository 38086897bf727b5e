// Tiles in shared memory: a value fetched from global memory once is used by 32 outputs, where `naive` fetches it for
// each. The small kernels are fused too. Arguments are as in `naive`.
//
// A block of 256 threads makes one 32×32 tile of a product, a k-tile of 64 terms at a time. Tiles this small give even
// a batch of 64 several blocks, and let eight blocks share an SM.

constexpr int TILE = 32, TILE_K = 64, THREADS = 256;

// Where this block's tile starts, and where in it this thread's 2×2 outputs do.
__device__ inline int tile_row() { return blockIdx.x * TILE; }
__device__ inline int tile_column() { return blockIdx.y * TILE; }
__device__ inline int own_row() { return threadIdx.x / 16 * 2; }
__device__ inline int own_column() { return threadIdx.x % 16 * 2; }

#ifdef TILE_PRODUCT  // `tensor_core` brings its own.
using TileProduct = TILE_PRODUCT<TILE, TILE_K>;
#else
struct TileProduct {
    using Element = float;
    struct Tiles {
        alignas(8) float a[TILE_K][TILE + 2], b[TILE_K][TILE + 2];  // padded, so that a column spans the banks
    };
    float acc[2][2] = {};

    __device__ void add(const Tiles& tiles, int depth) {
#pragma unroll 8
        for (int k = 0; k < depth; ++k) {
            const float2 a = *reinterpret_cast<const float2*>(&tiles.a[k][own_row()]);
            const float2 b = *reinterpret_cast<const float2*>(&tiles.b[k][own_column()]);
            acc[0][0] += a.x * b.x;
            acc[0][1] += a.x * b.y;
            acc[1][0] += a.y * b.x;
            acc[1][1] += a.y * b.y;
        }
    }

    __device__ void finish() {}
};
#endif

// A matrix seen as (position in the output, term of the sum), and the part of it that one thread carries
// to shared memory. TERMS_ADJACENT says which index runs along memory, so that a warp reads side by side.
template <bool TERMS_ADJACENT>
struct Operand {
    static constexpr int CARRIED = TILE * TILE_K / THREADS;
    const float* data;
    int positions, terms, origin;
    bool ones_follow = false;  // one more position whose every term is 1: the input that a bias multiplies
    float carried[CARRIED];

    __device__ static int position(int n) {
        return TERMS_ADJACENT ? threadIdx.x / TILE_K + n * (THREADS / TILE_K) : threadIdx.x % TILE;
    }
    __device__ static int term(int n) {
        return TERMS_ADJACENT ? threadIdx.x % TILE_K : threadIdx.x / TILE + n * (THREADS / TILE);
    }

    __device__ void fetch(int first_term) {
#pragma unroll
        for (int n = 0; n < CARRIED; ++n) {
            const int p = origin + position(n), k = first_term + term(n);
            carried[n] = ones_follow && p == positions && k < terms;
            if (p < positions && k < terms)
                carried[n] = data[TERMS_ADJACENT ? size_t(p) * terms + k : size_t(k) * positions + p];
        }
    }

    template <typename Tile>
    __device__ void put(Tile& tile) const {
#pragma unroll
        for (int n = 0; n < CARRIED; ++n) tile[term(n)][position(n)] = TileProduct::Element(carried[n]);
    }
};

// Calls use(row, column, sum) for each of this thread's outputs, including any beyond the matrix's edge.
template <typename A, typename B, typename Use>
__device__ inline void multiply(A a, B b, Use use) {
    __shared__ TileProduct::Tiles tiles;
    TileProduct product;
    a.fetch(0);
    b.fetch(0);
    for (int first_term = 0; first_term < a.terms; first_term += TILE_K) {
        a.put(tiles.a);
        b.put(tiles.b);
        __syncthreads();
        a.fetch(first_term + TILE_K);  // The next tiles travel while these are multiplied.
        b.fetch(first_term + TILE_K);
        product.add(tiles, min(TILE_K, a.terms - first_term));
        __syncthreads();
    }
    product.finish();
#pragma unroll
    for (int n = 0; n < 4; ++n)
        use(tile_row() + own_row() + n / 2, tile_column() + own_column() + n % 2, product.acc[n / 2][n % 2]);
}

// A hidden layer: product, bias and ReLU.
extern "C" __global__ void forward(const float* in, int skip, const float* matrix, const float* bias, float* out,
                                   int ins, int outs, int first, int rows) {
    multiply(Operand<true>{in + size_t(first) * skip, rows, ins, tile_row()},
             Operand<false>{matrix, outs, ins, tile_column()}, [&](int row, int j, float sum) {
                 if (row < rows && j < outs) out[size_t(row) * outs + j] = fmaxf(sum + bias[j], 0);
             });
}

extern "C" __global__ void backward(const float* deltas, const float* matrix, const float* values_below,
                                    float* deltas_below, int ins, int outs, int first, int rows) {
    multiply(Operand<true>{deltas, rows, outs, tile_row()}, Operand<true>{matrix, ins, outs, tile_column()},
             [&](int row, int i, float sum) {
                 const size_t at = size_t(row) * ins + i;
                 if (row < rows && i < ins) deltas_below[at] = values_below[at] > 0 ? sum : 0;
             });
}

// The matrix and the bias in one product: the bias is row `ins`.
extern "C" __global__ void update(const float* in, int skip, const float* deltas, float* matrix, float* bias, int ins,
                                  int outs, float rate, int first, int rows) {
    multiply(Operand<false>{in + size_t(first) * skip, ins, rows, tile_row(), true},
             Operand<false>{deltas, outs, rows, tile_column()}, [&](int i, int j, float sum) {
                 if (i <= ins && j < outs) (i < ins ? matrix + size_t(i) * outs : bias)[j] -= rate / rows * sum;
             });
}

template <typename Combine>
__device__ inline float across_warp(float value, Combine combine) {
    for (int distance = 16; distance > 0; distance /= 2) value = combine(value, __shfl_xor_sync(~0u, value, distance));
    return value;
}

__device__ inline float warp_sum(float value) {
    return across_warp(value, [](float a, float b) { return a + b; });
}

// The last layer is too narrow for tiles. A block takes one sample through it, the loss, and back down.
extern "C" __global__ void output_layer(const float* in, int skip, const float* matrix, const float* bias,
                                        const float* targets, float* deltas, float* deltas_below, int ins, int outs,
                                        int softmax, int first, int rows) {
    const size_t row = blockIdx.x;
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    if (row >= rows) return;
    in += size_t(first) * skip + row * ins;
    targets += (first + row) * outs;
    deltas += row * outs;  // holds the outputs until they become deltas

    for (int j = warp; j < outs; j += THREADS / 32) {
        float sum = 0;
#pragma unroll 4
        for (int i = lane; i < ins; i += 32) sum += in[i] * matrix[size_t(i) * outs + j];
        sum = warp_sum(sum);
        if (lane == 0) deltas[j] = sum + bias[j];
    }
    __syncthreads();

    if (warp == 0 && softmax) {
        float largest = -INFINITY, total = 0;
        for (int j = lane; j < outs; j += 32) largest = fmaxf(largest, deltas[j]);
        largest = across_warp(largest, [](float a, float b) { return fmaxf(a, b); });
        for (int j = lane; j < outs; j += 32) total += expf(deltas[j] - largest);
        total = warp_sum(total);
        for (int j = lane; j < outs; j += 32) deltas[j] = expf(deltas[j] - largest) / total - targets[j];
    } else if (warp == 0) {
        for (int j = lane; j < outs; j += 32) deltas[j] = 2 * (deltas[j] - targets[j]) / outs;
    }
    __syncthreads();

    for (int i = threadIdx.x; deltas_below && i < ins; i += THREADS) {
        float sum = 0;
        for (int j = 0; j < outs; ++j) sum += deltas[j] * matrix[size_t(i) * outs + j];
        deltas_below[row * ins + i] = in[i] > 0 ? sum : 0;
    }
}
