// The whole network in one launch, on Hopper's asynchronous tensor cores.
//
// layout.cuh        the weights, and the numbers: fp16, or for `fused_split` two fp16 parts that make up an fp32 value
// convolutions.cuh  both convolutions as MMAs by wgmma, with no patch copied for the second
// many.cuh          a block keeps its tensor cores busy with up to 80 images
// few.cuh           a block has one image, and a cluster shares the hidden layer's weights
// repair.cuh        plain fp32, for the rare image that is out of the split values' range
#include "few.cuh"
#include "many.cuh"
#include "repair.cuh"

// A block takes `share` images, at most BLOCK_IMAGES.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    infer_many(const Pixel* images, const Weights* weights, uint4* features, float* logits, int count, int share) {
    extern __shared__ __align__(1024) char memory[];
    many::Shared& shared = *reinterpret_cast<many::Shared*>(memory);
    const size_t first = size_t(blockIdx.x) * share;
    const int own = min(share, int(count - first));
    features += first * PARTS * FEATURES / 8, logits += first * CLASSES;
    many::convolutions(shared, *weights, images + first * PIXELS, features, own);
    if (own <= 24)
        many::dense_layers<24>(shared, *weights, features, logits, own);
    else
        many::dense_layers<many::BLOCK_IMAGES>(shared, *weights, features, logits, own);
#if PARTS == 2
    __syncthreads();
    if (__syncthreads_and(threadIdx.x >= own || shared.trusted[threadIdx.x])) return;
#pragma unroll 1
    for (int image = 0; image < own; image++)
        if (!shared.trusted[image])
            repair(shared, weights, images + (first + image) * PIXELS, logits + image * CLASSES);
#endif
}

// The spare blocks of the last cluster repeat the last image.
extern "C" __global__ void __cluster_dims__(few::CLUSTER) __launch_bounds__(THREADS, 1)
    infer_few(const Pixel* images, const Weights* weights, float* logits, int count) {
    __shared__ __align__(128) few::Shared shared;
    const int image = blockIdx.x, rank = blockIdx.x % few::CLUSTER;
    [[maybe_unused]] bool trusted = false;
    if (__shfl_sync(~0u, threadIdx.x / WARPGROUP, 0) == 1)
        few::first_and_hidden(shared, *weights, images + min(image, count - 1) * PIXELS, rank);
    else
        trusted = few::second_and_output(shared, *weights, image < count ? logits + image * CLASSES : nullptr, rank);
#if PARTS == 2
    if (!__syncthreads_or(trusted) && image < count)
        repair(shared, weights, images + image * PIXELS, logits + image * CLASSES);
#endif
}
