// A work-group's tile of a matrix product, for the OpenCL variants. k-tiles of both operands pass through local memory,
// and each work-item keeps ITEM_ROWS × ITEM_COLUMNS accumulators in registers. Work-items meet only at barriers, so
// nothing depends on how many of them the hardware runs in step. THREADS may be any multiple of 16.
#pragma once

#define ACROSS 16  // work-items along a row of the tile
#define TILE_K 16
#define TILE_M (THREADS / ACROSS * ITEM_ROWS)
#define TILE_N (ACROSS * ITEM_COLUMNS)
#define PADDING 8  // spreads a k-tile's columns over the banks of local memory
#define K_TILE_FLOATS (TILE_K * (TILE_M + TILE_N + 2 * PADDING))

// A row of a work-item's accumulators is one vector: a SIMD register on a CPU, and one wide load from local memory on a
// GPU.
#define JOIN(a, b) a##b
#define VECTOR_OF(count) JOIN(float, count)
typedef VECTOR_OF(ITEM_COLUMNS) Accumulators;
#define LOCAL_K_TILES(name) local Accumulators name[K_TILE_FLOATS / ITEM_COLUMNS]

// Element (i, depth) is at data[i * step + depth * depth_step], where i is a row of a or a column of b.
typedef struct {
    global const float* data;
    int count;
    size_t step, depth_step;
} Operand;

// Tiles are numbered row by row.
static inline int tile_top(int tile, int n) { return tile / ((n + TILE_N - 1) / TILE_N) * TILE_M; }
static inline int tile_left(int tile, int n) { return tile % ((n + TILE_N - 1) / TILE_N) * TILE_N; }

// Where element j of this work-item's acc[i] lies in the tile.
static inline int item_row(int i) { return get_local_id(0) / ACROSS * ITEM_ROWS + i; }
static inline int item_column(int j) { return get_local_id(0) % ACROSS * ITEM_COLUMNS + j; }

// k_tile[depth][i], with zeros past the edges. Neighbouring work-items read neighbouring addresses.
static inline void load_k_tile(local float* k_tile, int width, Operand from, int first, int start, int k) {
#pragma unroll
    for (int done = 0; done < width * TILE_K; done += THREADS) {
        const uint index = done + get_local_id(0);
        const int i = from.depth_step == 1 ? index / TILE_K : index % width;
        const int depth = from.depth_step == 1 ? index % TILE_K : index / width;
        const bool inside = first + i < from.count && start + depth < k;
        if (index < width * TILE_K)
            k_tile[depth * (width + PADDING) + i] =
                inside ? from.data[(first + i) * from.step + (start + depth) * from.depth_step] : 0;
    }
}

// The whole work-group calls this.
static inline void tile_product(Operand a, Operand b, int top, int left, int k, local Accumulators* k_tiles,
                                Accumulators acc[ITEM_ROWS]) {
    local float* a_tile = (local float*)k_tiles;
    local float* b_tile = a_tile + TILE_K * (TILE_M + PADDING);
#pragma unroll
    for (int i = 0; i < ITEM_ROWS; ++i) acc[i] = 0;
    for (int start = 0; start < k; start += TILE_K) {
        load_k_tile(a_tile, TILE_M, a, top, start, k);
        load_k_tile(b_tile, TILE_N, b, left, start, k);
        barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll
        for (int depth = 0; depth < TILE_K; ++depth) {
            const Accumulators b_values = *(local Accumulators*)(b_tile + depth * (TILE_N + PADDING) + item_column(0));
#pragma unroll
            for (int i = 0; i < ITEM_ROWS; ++i) acc[i] += a_tile[depth * (TILE_M + PADDING) + item_row(i)] * b_values;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}

// Runs `statement` for each of this work-item's sums inside an m × n result, with `row`, `column` and `sum` set.
#define FOR_EACH_SUM(acc, top, left, m, n, statement)                             \
    _Pragma("unroll") for (int i = 0; i < ITEM_ROWS; ++i) {                       \
        _Pragma("unroll") for (int j = 0; j < ITEM_COLUMNS; ++j) {                \
            const size_t row = top + item_row(i), column = left + item_column(j); \
            const float sum = ((float*)&acc[i])[j];                               \
            if (row < m && column < n) statement;                                 \
        }                                                                         \
    }

#define GROUP_KERNEL __attribute__((reqd_work_group_size(THREADS, 1, 1))) kernel
