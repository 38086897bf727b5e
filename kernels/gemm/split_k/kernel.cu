// The other rungs give a block a tile of c, so a small c leaves the GPU idle however long its sums are. Here a block
// takes one row of c and a slice of k. A second launch adds up the slices, always in the same order.
//
// A block's threads form THREADS / n teams with a thread for each column. Teams take neighbouring rows of b, so the
// block reads it straight through.

// sums[i] is thread i's. Leaves the total of all teams in the first team's.
__device__ void add_teams(float* sums, int teams, int n) {
    for (int left = teams; left > 1; left = (left + 1) / 2) {
        __syncthreads();
        if (threadIdx.x < left / 2 * n) sums[threadIdx.x] += sums[threadIdx.x + (left + 1) / 2 * n];
    }
}

// Writes, for each column, the sum of term(i, column) over first ≤ i < last.
template <typename Term>
__device__ void sum_columns(float* totals, int n, int first, int last, Term term) {
    __shared__ float sums[THREADS];
    const int teams = THREADS / n, team = threadIdx.x / n, column = threadIdx.x % n;
    float sum = 0;
    for (int start = first + team; team < teams && start < last; start += AT_ONCE * teams) {
        // A term past the end is read from the last place and dropped. With no branch, all the loads start at once.
        float terms[AT_ONCE];
#pragma unroll
        for (int j = 0; j < AT_ONCE; ++j) terms[j] = term(min(start + j * teams, last - 1), column);
#pragma unroll
        for (int j = 0; j < AT_ONCE; ++j) sum += start + j * teams < last ? terms[j] : 0;
    }
    sums[threadIdx.x] = sum;
    add_teams(sums, teams, n);
    if (team == 0) totals[column] = sums[column];
}

// parts (m, slices, n). blockIdx.x is the slice, `depth` long, and y the row.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
    multiply_slices(const float* a, const float* b, float* parts, int n, int k, int depth) {
    const int first = blockIdx.x * depth;
    a += size_t(blockIdx.y) * k;
    sum_columns(parts + (blockIdx.y * gridDim.x + blockIdx.x) * n, n, first, first + min(depth, k - first),
                [=](int i, int column) { return a[i] * b[size_t(i) * n + column]; });
}

// A block takes a row.
extern "C" __global__ void add_slices(const float* parts, float* c, int n, int slices) {
    parts += blockIdx.x * slices * n;
    sum_columns(c + blockIdx.x * n, n, 0, slices, [=](int slice, int column) { return parts[slice * n + column]; });
}
