// One block's tile of a matrix product, from 16×16 to 128×256.
//
// A small tile has fewer outputs than eight warps can share, so the warps take splits of k (split-K) and add up
// their partial sums at the end.
// On Hopper, a tile with four or eight warps along m, each with 16 rows, is multiplied by wgmma.
#pragma once
#include "mlp/persistent/feed.cuh"

// What a step's tasks share.
struct Step {
    Feed feed;
    Line* workspace;
    const float* y;
    int rows, odd;
    float scale;  // from a sum over the batch to the change of a weight
};

#if HOPPER && !PLAIN
// As multiply_warp, for the four warps of a warpgroup and MMAS times 16 values of k, `stride` cores apart.
template <int MMAS, int N, bool A_DOWN, bool B_DOWN>
__device__ inline void start_warpgroup(Accumulators<1, N>& acc, Operand<A_DOWN> a, Operand<B_DOWN> b, int stride) {
    const auto bytes = [](auto operand, int outer, int k) { return uint32_t(operand.offset(outer, k) * sizeof(Core)); };
    const uint64_t left = ptx::matrix_descriptor<0>(a.cores, bytes(a, 0, 1), bytes(a, 1, 0));
    const uint64_t right = ptx::matrix_descriptor<0>(b.cores, bytes(b, 0, 1), bytes(b, 1, 0));
    constexpr auto A_MAJOR = A_DOWN ? ptx::Major::MN : ptx::Major::K, B_MAJOR = B_DOWN ? ptx::Major::MN : ptx::Major::K;
    ptx::wgmma_fence();
#pragma unroll
    for (int mma = 0; mma < MMAS; ++mma) {
        const auto start = [&](auto& into, int p, int q) {
            ptx::wgmma_mma_async<Narrow, A_MAJOR, B_MAJOR>(into, left + bytes(a, 0, mma * stride) / 16 + 8 * p,
                                                           right + bytes(b, 0, mma * stride) / 16 + 8 * q);
        };
        start(acc.large, 0, 0);
        if constexpr (SPLIT)
#pragma unroll
            for (int p = 0; p < PLANES; ++p)
#pragma unroll
                for (int q = !p; p + q < PLANES; ++q) start(acc.small, p, q);
    }
    ptx::wgmma_commit_group();
}
#endif

// For each core of the task's tile, a warp calls `epilogue.finish(row, column, sums, epilogue.fetch(row, column))`.
// Fetches come early, to hide their latency.
template <int J, class Epilogue>
__device__ __forceinline__ void multiply_tile(Task<J> task, Step& step, Epilogue epilogue) {
    using T = Task<J>;
    constexpr int WARPS_M = T::job.tile.warps_m, WARPS_N = T::job.tile.warps_n, WARPS_K = T::job.tile.warps_k;
    constexpr int M = T::TALL / 2 / WARPS_M, N = T::WIDE / WARPS_N, CORES = T::TALL * T::WIDE;
    constexpr bool WGMMA = HOPPER && !PLAIN && M == 1 && WARPS_M >= 4;
    const unsigned warp = warp_id();
    const int warp_row = warp % WARPS_M * 2 * M, warp_column = warp / WARPS_M % WARPS_N * N;
    const int warp_k = warp / (WARPS_M * WARPS_N) % WARPS_K, top = task.row(), left = task.column();
    step.feed.start(task, step.workspace, step.odd);

    // The cores that this warp finishes: its own, or after split-K, every eighth.
    constexpr int OWN = (CORES + WARPS - 1) / WARPS, BATCHED = OWN > (TWO_ACCUMULATORS ? 28 : 40) ? 16 : OWN;
    const auto row = [&](int i) { return top + int(WARPS_K > 1 ? (i * WARPS + warp) / T::WIDE : warp_row + i / N); };
    const auto column = [&](int i) {
        return left + int(WARPS_K > 1 ? (i * WARPS + warp) % T::WIDE : warp_column + i % N);
    };
    const auto exists = [&](int i) {
        return ((i + 1) * WARPS <= CORES || i * WARPS + warp < CORES) &&
               ((T::M - T::FIRST_ROW) % T::TALL == 0 || row(i) < T::M) && (T::N % T::WIDE == 0 || column(i) < T::N);
    };
    decltype(epilogue.fetch(0, 0)) fetched[BATCHED] = {};
    const auto fetch = [&](int i) {
        if (i < OWN && exists(i)) fetched[i % BATCHED] = epilogue.fetch(row(i), column(i));
    };
#pragma unroll
    for (int i = 0; i < BATCHED; ++i) fetch(i);

    Accumulators<M, N> acc;
    // A small tile is bound by latency. Unrolled, its next loads start before its last MMAs end.
    constexpr bool UNROLLED = !WGMMA && HOPPER && M * N <= 4 && T::K_TILES <= 9;
#pragma unroll(UNROLLED ? T::K_TILES : 1)
    for (int k_tile = 0; k_tile < T::K_TILES; ++k_tile) {
        const Operand<T::A_DOWN> a{step.feed.wait(task, step.workspace, step.odd), T::A_DOWN ? T::TALL : T::DEEP};
        const Operand<T::B_DOWN> b{a.cores + T::TALL * T::DEEP, T::B_DOWN ? T::WIDE : T::DEEP};
        if constexpr (WGMMA) {
#if HOPPER && !PLAIN
            start_warpgroup<T::DEEP / 2 / WARPS_K>(acc, a.from(warp_row / 8 * 8, 2 * warp_k),
                                                   b.from(warp_column, 2 * warp_k), 2 * WARPS_K);
            ptx::wgmma_wait_group<1>();
            if (k_tile > 0) step.feed.release();
#endif
        } else {
#pragma unroll UNROLL
            for (int k = 0; k < T::DEEP; k += 2 * WARPS_K)
                if (!UNROLLED || k_tile * T::DEEP + k < T::K)
                    multiply_warp(acc, a.from(warp_row, k + 2 * warp_k), b.from(warp_column, k + 2 * warp_k));
            if (!T::KEEPS_STAGES) step.feed.release();
        }
    }
#if HOPPER && !PLAIN
    if constexpr (WGMMA) {
        ptx::wgmma_wait_group();
        ptx::pin_registers(acc.large), ptx::pin_registers(acc.small);
        step.feed.release();
    }
#endif

    FloatCore* parts = reinterpret_cast<FloatCore*>(stage_cores(STAGES));  // [warp_k][row][column]
    if constexpr (WARPS_K > 1) {
        if (T::TILES > T::OWN_BLOCKS) sync_warps();  // The last tile's parts have been read.
#pragma unroll
        for (int i = 0; i < 2 * M * N; ++i)
            parts[warp_k * CORES + (warp_row + i / N) * T::WIDE + warp_column + i % N].set(lane_id(),
                                                                                           acc.pair(i / N, i % N));
        sync_warps();
    }
#pragma unroll
    for (int i = 0; i < OWN; ++i) {
        float2 total = {};
        if constexpr (WARPS_K == 1) total = acc.pair(i / N, i % N);
#pragma unroll
        for (int part = 0; WARPS_K > 1 && part < WARPS_K; ++part) {
            const float2 sum = parts[part * CORES + min(i * WARPS + warp, CORES - 1)].pairs[lane_id()];
            total.x += sum.x, total.y += sum.y;
        }
        if (exists(i)) epilogue.finish(row(i), column(i), total, fetched[i % BATCHED]);
        fetch(i + BATCHED);
    }
}
