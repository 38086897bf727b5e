// The shape of the work: a block of 256 threads makes one 32×32 tile of a product, 64 terms at a time.
// Tiles this small give even a batch of 64 several blocks, and let eight blocks share a multiprocessor.
#pragma once

constexpr int TILE = 32, DEPTH = 64, THREADS = 256;

// A thread ends up with the 2×2 outputs that start here, within the tile.
__device__ inline int own_row() { return threadIdx.x / 16 * 2; }
__device__ inline int own_column() { return threadIdx.x % 16 * 2; }
