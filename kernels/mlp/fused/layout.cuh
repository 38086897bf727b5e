// The sizes and shared memory of kernel.cu.
#pragma once
#include "mlp/loss.cuh"
#include "sm90.cuh"

constexpr int THREADS = 384, GROUP = 32, HIDDEN = 128, CLASSES = 10;
constexpr int WORKERS = CLUSTER - 1, ADDERS = CLUSTER * 3 / 4;  // blocks; the last is the stepper
constexpr int SLICE = (784 / WORKERS + 4) / 4 * 4;              // rows of W in one worker
constexpr int COLUMNS = HIDDEN + 2 * GROUP;                     // of the product X·[W | Xᵀ | next Xᵀ]
constexpr int SHARE = GROUP * COLUMNS / 4 / ADDERS;             // float4s of the product that one worker adds up

// Where there are several of something, groups take turns with them.
struct Shared {
    union {
        struct {
            alignas(16) float slice[SLICE][HIDDEN + 4 * GROUP + 4];  // a row of W, then that input of four groups
            float4 parts[2][WORKERS][SHARE];
        };
        struct {
            alignas(16) float totals[2][GROUP][COLUMNS];
            alignas(16) float targets[2][GROUP][12];
            alignas(16) float logits[2][CLASSES][12];  // eight partial sums each; here steps take turns
        };
    };
    alignas(16) float deltas[GROUP][HIDDEN];  // times -rate
    ptx::Mbarrier sums_arrived[2], deltas_stored[2];
};

struct Epoch {
    const float *x, *y;
    float* deltas;  // 2 × GROUP × HIDDEN, on their way from the stepper to the workers
    int ins, hidden, classes, samples;
    float rate;

    __device__ int groups() const { return (samples + GROUP - 1) / GROUP; }
};

struct Four {
    float at[4];
    __device__ explicit Four(const float& first) {
        const float4 v = reinterpret_cast<const float4&>(first);
        at[0] = v.x, at[1] = v.y, at[2] = v.z, at[3] = v.w;
    }
};
