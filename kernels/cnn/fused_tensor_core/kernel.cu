// The whole network in one kernel, on Hopper's asynchronous tensor cores. A block takes up to 80 images.
//
// The second convolution is 85% of the work. It is one product of (64 filters × 800) by (800 × 256 pixels of four
// images), both read from shared memory, and no patch is ever copied: eight channels of eight neighbouring pixels are
// exactly one of the blocks that wgmma reads, so a tap is just another start address. The first convolution takes its
// patches from registers, arranged so that a pooling window ends up in one thread, and writes that layout directly.
//
// Two warpgroups take groups of four images in turn. While one keeps the tensor cores busy with the second
// convolution, the other pools, stores and runs the first. The features wait in L2 until the block has them all, and
// then the dense layers reuse its shared memory.
#include "layout.cuh"
#include "wgmma.cuh"

constexpr int WARPGROUP = 128, THREADS = 2 * WARPGROUP;
constexpr int GROUP = 4, BLOCK_IMAGES = 80;
constexpr int OWN_BARRIER = 1, TURN_BARRIER = 3;  // plus the warpgroup's number

struct Workspace {
    uint4 pooled[MAPS1 / 8][SIDE1 * GROUP][SIDE1];  // [channel / 8][y, image][x], 8 channels each
    uint32_t images[SIDE][16 * GROUP + 4];          // [y][image, x / 2], padded against bank conflicts
};

union Shared {
    struct {
        Filters filters;
        Workspace workspaces[2];
    } convolutions;
    struct {
        uint4 features[FEATURES / 8][BLOCK_IMAGES + 1];
        half hidden[BLOCK_IMAGES][HIDDEN + 8];
    } dense;
};

__device__ uint32_t rectified_halves(float low, float high) {
    uint32_t pair;
    asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

__device__ uint32_t add_halves(uint32_t a, uint32_t b) {
    uint32_t sum;
    asm("add.rn.f16x2 %0, %1, %2;" : "=r"(sum) : "r"(a), "r"(b));
    return sum;
}

// One image of a group, on its way from global memory through a warp's registers. 28 lanes move four rows at a time.
struct ImageInFlight {
    float4 pixels[SIDE / 4];

    __device__ void load(const float* image, bool exists, int lane) {
#pragma unroll
        for (int i = 0; i < SIDE / 4; i++)
            pixels[i] =
                exists && lane < SIDE ? __ldcs(reinterpret_cast<const float4*>(image) + SIDE * i + lane) : float4{};
    }

    __device__ void store(Workspace& workspace, int warp, int lane) const {
        if (lane >= SIDE) return;
#pragma unroll
        for (int i = 0; i < SIDE / 4; i++)
            *reinterpret_cast<uint2*>(&workspace.images[4 * i + lane / 7][16 * warp + lane % 7 * 2]) = {
                pack_halves(pixels[i].x, pixels[i].y), pack_halves(pixels[i].z, pixels[i].w)};
    }
};

// A warp's 16 rows are the upper and lower halves of 8 pooling windows: 4 neighbours in each of 2 images. The columns
// are the left and right halves for each filter. One pass makes two pooled rows of the whole group.
__device__ void first_convolution(const Filters& filters, Workspace& workspace, int warp, int lane) {
    constexpr int PITCH = sizeof(workspace.images[0]) / 4, TILES = SIDE1 / 4;
    const uint64_t weights = plain_operand(filters.conv1, sizeof(filters.conv1[0]), 128);
    const uint32_t* corner = &workspace.images[warp / 2 * 2][16 * (warp % 2 * 2 + lane / 16) + lane / 4 % 4];
    const uint32_t *own_row = corner + lane % 4 * PITCH, *last_row = corner + 4 * PITCH + min(lane % 4, 2);
    uint4* target = &workspace.pooled[lane / 8][2 * warp + lane / 4 % 2][lane % 4];

#pragma unroll
    for (int pass = 0; pass < SIDE1 / 2; pass++) {
        uint32_t patches[TILES][2][4];
        float sums[TILES][32];
#pragma unroll
        for (int tile = 0; tile < TILES; tile++)
#pragma unroll
            for (int i = 0; i < 8; i++) {
                const int pair = i / 2, offset = (4 * pass + i % 2) * PITCH + 4 * tile;
                patches[tile][i / 4][i % 4] = pair < 3 ? own_row[offset + pair] : last_row[offset];
            }
        begin_products();
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
            wgmma(sums[tile], patches[tile][0], weights, false);
            wgmma(sums[tile], patches[tile][1], weights + 2 * sizeof(filters.conv1[0]) / 16, true);
        }
        commit_products();
        wait_for_products();
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
            pin_registers(sums[tile]);
            uint32_t pooled[4];
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const float *left = &sums[tile][4 * i], *right = left + 16;
                pooled[i] =
                    add_halves(add_halves(rectified_halves(left[0], left[1]), rectified_halves(left[2], left[3])),
                               add_halves(rectified_halves(right[0], right[1]), rectified_halves(right[2], right[3])));
            }
            store_matrices(target + 2 * GROUP * pass * SIDE1 + 4 * tile, pooled);
        }
    }
}

// Starts the product. Its columns are (y, image, x).
__device__ void start_second_convolution(float (&sums)[128], const Filters& filters, const Workspace& workspace) {
    constexpr int FILTER_BYTES = sizeof(filters.conv2[0]), PLANE_BYTES = sizeof(workspace.pooled[0]);
    const uint64_t weights = plain_operand(filters.conv2, FILTER_BYTES, 128);
    const uint64_t maps = plain_operand(workspace.pooled, PLANE_BYTES, sizeof(workspace.pooled[0][0]));
    begin_products();
#pragma unroll
    for (int step = 0; step < DEPTH / 16; step++) {
        const int dy = step / 2 / TAPS, dx = step / 2 % TAPS;
        wgmma(sums, weights + step * 2 * FILTER_BYTES / 16,
              maps + step % 2 * 2 * PLANE_BYTES / 16 + dy * GROUP * SIDE1 + dx, step > 0);
    }
    commit_products();
}

// A thread has two filters at one pooled x, for every row and image: 8 features of each image.
__device__ void store_features(const float (&sums)[128], uint4* target, int images) {
#pragma unroll
    for (int image = 0; image < GROUP; image++) {
        uint32_t pooled[SIDE2];
#pragma unroll
        for (int y = 0; y < SIDE2; y++) {
            const float *upper = &sums[4 * (2 * y * GROUP + image)], *lower = upper + 4 * GROUP;
            pooled[y] =
                add_halves(add_halves(rectified_halves(upper[0], upper[2]), rectified_halves(upper[1], upper[3])),
                           add_halves(rectified_halves(lower[0], lower[2]), rectified_halves(lower[1], lower[3])));
        }
        if (image < images) target[image * FEATURES / 8] = {pooled[0], pooled[1], pooled[2], pooled[3]};
    }
}

__device__ void convolutions(Shared& shared, const Packed& packed, const float* images, uint4* features, int count) {
    const int warpgroup = __shfl_sync(~0u, threadIdx.x / WARPGROUP, 0), warp = threadIdx.x / 32 % 4,
              lane = threadIdx.x % 32;
    Filters& filters = shared.convolutions.filters;
    Workspace& workspace = shared.convolutions.workspaces[warpgroup];

    ImageInFlight next;
    const auto load_group = [&](int first) { next.load(images + (first + warp) * PIXELS, first + warp < count, lane); };
    load_group(GROUP * warpgroup);
    for (int i = threadIdx.x; i < sizeof(Filters) / 16; i += THREADS)
        copy_async(reinterpret_cast<uint4*>(&filters) + i, reinterpret_cast<const uint4*>(&packed.filters) + i);
    commit_copies();
    next.store(workspace, warp, lane);
    wait_for_copies();
    publish_shared();
    __syncthreads();

    for (int first = GROUP * warpgroup; first < count; first += 2 * GROUP) {
        first_convolution(filters, workspace, warp, lane);
        publish_shared();
        named_barrier(OWN_BARRIER + warpgroup, WARPGROUP);
        load_group(first + 2 * GROUP);

        // Without turns the warpgroups can fall into step, and then both leave the tensor cores idle at once.
        if (TAKE_TURNS && first > 0) named_barrier(TURN_BARRIER + warpgroup, THREADS);
        float sums[128];
        start_second_convolution(sums, filters, workspace);
        if (TAKE_TURNS && first + GROUP < count)
            asm volatile("bar.arrive %0, %1;" ::"r"(TURN_BARRIER + 1 - warpgroup), "n"(THREADS) : "memory");
        next.store(workspace, warp, lane);
        wait_for_products();
        pin_registers(sums);
        store_features(sums, features + first * FEATURES / 8 + threadIdx.x % WARPGROUP, count - first);
        named_barrier(OWN_BARRIER + warpgroup, WARPGROUP);
    }
}

__device__ void load_fragment(uint32_t (&fragment)[4], const half (&source)[8]) {
    const uint4 words = __ldg(reinterpret_cast<const uint4*>(source));
    fragment[0] = words.x, fragment[1] = words.y, fragment[2] = words.z, fragment[3] = words.w;
}

// (128 units × 1024) by (1024 × 80 images). Each weight is used once, so it goes straight to a register.
__device__ void hidden_layer(Shared& shared, const Packed& packed, const uint4* features, int count) {
    constexpr int PARTS = 4, STEPS = FEATURES / 16 / PARTS, ROW_BYTES = sizeof(shared.dense.features[0]);
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    uint32_t weights[2][STEPS][4];
    const auto load_weights = [&](int part) {
#pragma unroll
        for (int step = 0; step < STEPS; step++)
            load_fragment(weights[part % 2][step], packed.fc1[warp][part * STEPS + step][lane]);
    };
    load_weights(0);
    load_weights(1);
    __syncthreads();  // The features are all written, and shared memory is free.
#pragma unroll
    for (int part = 0; part < PARTS; part++) {
        const int k = 32 * part + lane;
#pragma unroll
        for (int image = warp; image < warp + BLOCK_IMAGES; image += THREADS / 32)
            copy_async(&shared.dense.features[k][image], features + min(image, count - 1) * FEATURES / 8 + k,
                       image < count);
        commit_copies();
    }

    const uint64_t inputs = plain_operand(shared.dense.features, ROW_BYTES, 128);
    float sums[BLOCK_IMAGES / 2];
#pragma unroll
    for (int part = 0; part < PARTS; part++) {
        wait_for_copies<PARTS - 1>();
        commit_copies();  // an empty group, so that the same wait lets the next part through
        publish_shared();
        __syncthreads();
        begin_products();
#pragma unroll
        for (int step = 0; step < STEPS; step++)
            wgmma(sums, weights[part % 2][step], inputs + (part * STEPS + step) * 2 * ROW_BYTES / 16, part + step > 0);
        commit_products();
        wait_for_products();
        if (part + 2 < PARTS) load_weights(part + 2);
    }
    pin_registers(sums);
#pragma unroll
    for (int i = 0; i < BLOCK_IMAGES / 2; i++)
        shared.dense.hidden[i / 4 * 8 + lane % 4 * 2 + i % 2][16 * warp + lane / 4 + i / 2 % 2 * 8] =
            __float2half(fmaxf(sums[i], 0));
}

// (16 classes × 128) by (128 × 8 images), a warp at a time.
__device__ void output_layer(const Shared& shared, const Packed& packed, float* logits, int count) {
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    uint32_t weights[HIDDEN / 16][4];
#pragma unroll
    for (int step = 0; step < HIDDEN / 16; step++) load_fragment(weights[step], packed.fc2[step][lane]);
    __syncthreads();
    for (int first = 8 * warp; first < count; first += 8 * THREADS / 32) {
        const uint32_t* hidden = reinterpret_cast<const uint32_t*>(shared.dense.hidden[first + lane / 4]) + lane % 4;
        float sums[4] = {};
#pragma unroll
        for (int step = 0; step < HIDDEN / 16; step++)
            mma_16x8x16(sums, weights[step], hidden[8 * step], hidden[8 * step + 4]);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int image = first + lane % 4 * 2 + i % 2, label = lane / 4 + i / 2 * 8;
            if (image < count && label < CLASSES) logits[image * CLASSES + label] = sums[i];
        }
    }
}

// A block takes `share` images, at most BLOCK_IMAGES.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    infer(const float* images, const Packed* packed, uint4* features, float* logits, int count, int share) {
    extern __shared__ __align__(128) char memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const size_t first = size_t(blockIdx.x) * share;
    const int own = min(share, int(count - first));
    features += first * FEATURES / 8;
    convolutions(shared, *packed, images + first * PIXELS, features, own);
    hidden_layer(shared, *packed, features, own);
    output_layer(shared, *packed, logits + first * CLASSES, own);
}
