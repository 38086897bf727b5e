// The other rungs give a block a tile of c, so a small c leaves the GPU idle however long k is. With split-K, a block
// takes one row of c and one split of k. A second launch adds up the splits' partial sums, always in the same order.
//
// A block's threads form THREADS / n groups with a thread for each column. Groups take neighbouring rows of b, so the
// block reads it straight through.
#ifndef THREADS  // variant.toml sets these, for the host side too.
#define THREADS 256
#define AT_ONCE 16
#endif

// sums[i] is thread i's. Leaves the total of all groups in the first group's.
__device__ void add_groups(float* sums, int groups, int n) {
    for (int left = groups; left > 1; left = (left + 1) / 2) {
        __syncthreads();
        if (threadIdx.x < left / 2 * n) sums[threadIdx.x] += sums[threadIdx.x + (left + 1) / 2 * n];
    }
}

// Writes, for each column, the sum of term(i, column) over first ≤ i < last.
template <typename Term>
__device__ void sum_columns(float* totals, int n, int first, int last, Term term) {
    __shared__ float sums[THREADS];
    const int groups = THREADS / n, group = threadIdx.x / n, column = threadIdx.x % n;
    float sum = 0;
    for (int start = first + group; group < groups && start < last; start += AT_ONCE * groups) {
        // A term past the end is read from the last place and dropped. With no branch, all the loads start at once.
        float terms[AT_ONCE];
#pragma unroll
        for (int j = 0; j < AT_ONCE; ++j) terms[j] = term(min(start + j * groups, last - 1), column);
#pragma unroll
        for (int j = 0; j < AT_ONCE; ++j) sum += start + j * groups < last ? terms[j] : 0;
    }
    sums[threadIdx.x] = sum;
    add_groups(sums, groups, n);
    if (group == 0) totals[column] = sums[column];
}

// partials (m, splits, n). blockIdx.x is the split, `depth` long, and y the row.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
    multiply_splits(const float* a, const float* b, float* partials, int n, int k, int depth) {
    const int first = blockIdx.x * depth;
    a += size_t(blockIdx.y) * k;
    sum_columns(partials + (blockIdx.y * gridDim.x + blockIdx.x) * n, n, first, first + min(depth, k - first),
                [=](int i, int column) { return a[i] * b[size_t(i) * n + column]; });
}

// A block takes a row.
extern "C" __global__ void add_splits(const float* partials, float* c, int n, int splits) {
    partials += blockIdx.x * splits * n;
    sum_columns(c + blockIdx.x * n, n, 0, splits, [=](int split, int column) { return partials[split * n + column]; });
}
