// The order of the Hopper kernels' jobs. One block stays on each SM, and takes job after job.
#pragma once

// A job is one split of one tile of one head. Under a causal mask, the tile of rank 0 has the most work.
struct Place {
    int head, rank, split;
};

struct Schedule {
    int heads, tiles, splits;
    int band;  // heads that are worked on together
    // Hands out the jobs after each block's first. Every job takes one ticket, so the last leaves the counter at 0 for
    // the next launch. It is null where the jobs are alike, and the blocks then take them in turn.
    unsigned* tickets;

    __device__ int jobs() const { return heads * tiles * splits; }

    __device__ int after(int number) const { return gridDim.x + (tickets ? atomicInc(tickets, jobs() - 1) : number); }

    // Band by band, and in each the longest jobs first, which leaves the short ones to fill the gaps at the end. For
    // that, the last band must have two jobs or more for each block.
    __device__ Place place(int number) const {
        const int tile = number / splits;
        const int last_band = tickets ? max(0, heads - int(2 * gridDim.x) / (tiles * splits)) / band * band : heads;
        const int first_head = min(tile / (band * tiles) * band, last_band);
        const int members = first_head == last_band ? heads - last_band : band;
        const int in_band = tile - first_head * tiles;
        return {first_head + in_band % members, in_band / members, number % splits};
    }
};
