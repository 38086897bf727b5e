// What the Hopper kernels share, forward and backward: tiles as TMA lays them out, wgmma on them, and taking turns.
#pragma once
#include "softmax.cuh"
#include "pipeline.cuh"

constexpr int MOST_SHARED_BYTES = 227 * 1024;

// No change to a value that is the same in all lanes, but the compiler then knows that it is.
__device__ inline int uniform(int value) { return __shfl_sync(WHOLE_WARP, value, 0); }

// Rows of a head, in panels that are 128 bytes wide. Each row of a panel permutes its eight 16-byte chunks.
template <int ROWS, class Value = Element, int COLUMNS = DIMENSION>
struct alignas(1024) Tile {
    static constexpr int PANEL_COLUMNS = 128 / sizeof(Value), PANELS = COLUMNS / PANEL_COLUMNS;
    uint4 panels[PANELS][ROWS][8];

    __device__ uint4* at(int row, int chunk) { return &panels[chunk / 8][row][chunk % 8 ^ row % 8]; }

    // Rows beyond the head's last load as zeros, and are not stored.
    __device__ void load(const ptx::TensorMap& map, int head, int first_row, ptx::Mbarrier& full) {
#pragma unroll
        for (int i = 0; i < PANELS; ++i)
            ptx::cp_async_bulk_tensor(panels[i], map, head, first_row, PANEL_COLUMNS * i, full);
    }

    __device__ void store(const ptx::TensorMap& map, int head, int first_row) const {
#pragma unroll
        for (int i = 0; i < PANELS; ++i) ptx::cp_async_bulk_tensor(map, head, first_row, PANEL_COLUMNS * i, panels[i]);
        ptx::cp_async_bulk_commit_group();
    }

    // wgmma's operands, by their k-step of 16. A descriptor counts in chunks.
    struct AlongRows {
        uint64_t first;
        __device__ uint64_t operator[](int step) const { return first + step / 4 * ROWS * 8 + step % 4 * 2; }
    };
    struct DownColumns {
        uint64_t first;
        __device__ uint64_t operator[](int step) const { return first + step * 16 * 8; }
    };

    // For a sum along the rows, as of k in q · kᵀ. It is K-major.
    __device__ AlongRows along_rows(int first_row = 0) const { return {ptx::k_major_descriptor(panels[0][first_row])}; }

    // For a sum down the columns, as of v in weights · v. It is MN-major.
    __device__ DownColumns down_columns(int first_panel = 0, int first_row = 0) const {
        return {ptx::mn_major_descriptor(panels[first_panel][first_row], sizeof panels[0])};
    }
};

// Sends a warp's 16 rows, each times its factor, through a patch of its own, so that it waits for no other warp.
template <class Patch>
__device__ inline void store_through(Patch& patch, const ptx::TensorMap& map, int head, int first_row,
                                     const float (&values)[DIMENSION / 2], float2 factors) {
    const int lane = threadIdx.x % 32;
    ptx::cp_async_bulk_wait_group_read();
    __syncwarp();
#pragma unroll
    for (int chunk = 0; chunk < DIMENSION / 8; chunk += 2) {
        uint32_t rounded[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const float *pair = &values[4 * chunk + 2 * i], factor = i % 2 ? factors.y : factors.x;
            rounded[i] = ptx::cvt_x2<Element>(pair[0] * factor, pair[1] * factor);
        }
        ptx::stmatrix(patch.at(lane % 16, chunk + lane / 16), rounded);
    }
    ptx::fence_proxy_async();
    __syncwarp();
    if (ptx::elect_sync()) patch.store(map, head, first_row);
}

// Warpgroups take turns to start their MMAs. Left alone they would want the tensor cores together and then leave them
// idle together. In turns, one's exponentials lie under another's MMAs (the ping-pong of FlashAttention-3).
template <int COUNT>
struct Turns {
    const int warpgroup;

    __device__ explicit Turns(int warpgroup) : warpgroup(warpgroup) {
        if (warpgroup == COUNT - 1) pass();
    }

    __device__ void await() const {
        if (COUNT > 1) ptx::bar_sync(1 + warpgroup, 256);
    }

    __device__ void pass() const {
        if (COUNT > 1) ptx::bar_arrive(1 + (warpgroup + 1) % COUNT, 256);
    }

    // Leaves no barrier half arrived at.
    __device__ void end() const {
        if (warpgroup == 0) await();
    }
};
