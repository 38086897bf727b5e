// The epilogue of each kind of product. See multiply_tile().
#pragma once
#include "mlp/persistent/product.cuh"

// Where in a row this lane's pair of a core starts.
__device__ inline int unit_of(int column) { return column * 8 + lane_id() % 4 * 2; }

template <int UNITS>
struct Activate {
    Line* workspace;
    Matrix result;
    Core* copy = nullptr;  // where core (0, 0) would be of a copy in shared memory, if that has a pitch
    int copy_pitch = 0;

    __device__ int fetch(int, int) const { return 0; }
    __device__ void finish(int row, int column, float2 sums, int) const {
        const auto value = [&](int n, float sum) {
            return UNITS % 16 && unit_of(column) + n == UNITS ? 1 : fmaxf(sum, 0);
        };
        const float2 values = {value(0, sums.x), value(1, sums.y)};
        if (copy_pitch) copy[row * copy_pitch + column].set(lane_id(), values);
        core_at(workspace, result, row, column).set(lane_id(), values);
    }
};

template <int UNITS>
struct PassBack {
    Line* workspace;
    Matrix result, activations;

    __device__ auto fetch(int row, int column) const {
        return core_at(workspace, activations, row, column).leading(lane_id());
    }
    template <class Leading>
    __device__ void finish(int row, int column, float2 sums, Leading leading) const {
        const float2 active = widen(leading);
        const auto is_unit = [&](int n) { return UNITS % 16 == 0 || unit_of(column) + n < UNITS; };
        core_at(workspace, result, row, column)
            .set(lane_id(), {is_unit(0) && active.x > 0 ? sums.x : 0, is_unit(1) && active.y > 0 ? sums.y : 0});
    }
};

struct Descend {
    Line* workspace;
    Matrix weights, masters;
    float scale;

    __device__ float2 fetch(int row, int column) const {
        return core_at<FloatCore>(workspace, masters, row, column).pairs[lane_id()];
    }
    __device__ void finish(int row, int column, float2 sums, float2 old) const {
        const float2 updated = {old.x + scale * sums.x, old.y + scale * sums.y};
        if (!PLAIN) core_at<FloatCore>(workspace, masters, row, column).set(lane_id(), updated);
        core_at(workspace, weights, row, column).set(lane_id(), updated);
    }
};
