// What a warp's request would cost on a GPU: sectors of global memory, and bank conflicts in shared memory.
#include "state.h"

enum { SECTOR_BYTES = 32, BANKS = 32, BANK_BYTES = 4 };

static u32 sectors(const u64 addresses[32], u32 lanes) {
    u64 seen[32], highest = 0;
    u32 count = 0;
    EACH(lane, lanes) {
        const u64 sector = addresses[lane] / SECTOR_BYTES;
        u32 index = sector > highest ? 0 : count;
        while (index && seen[index - 1] != sector) --index;
        if (!index) seen[count++] = sector;
        highest = MAX(highest, sector);
    }
    return count;
}

// The most distinct words that these lanes want from any one bank. A word is as wide as the access.
static u32 wavefronts(const u64 addresses[32], u32 lanes, u32 width) {
    const u32 shift = FIRST(width), last_bank = BANKS * BANK_BYTES / width - 1;
    u32 words[BANKS][32], most = 0;
    u8 counts[BANKS] = {0};
    EACH(lane, lanes) {
        const u32 word = (u32)addresses[lane] >> shift, bank = word & last_bank;
        u32 index = counts[bank];
        while (index && words[bank][index - 1] != word) --index;
        if (!index) words[bank][counts[bank]++] = word;
        most = MAX(most, counts[bank]);
    }
    return most;
}

static bool read_in_pairs(const u64 addresses[32], u32 lanes, u32 step) {
    EACH(lane, lanes) {
        if (lanes & BIT(lane ^ step) && addresses[lane] != addresses[lane ^ step]) return false;
    }
    return true;
}

// Accesses of 8 bytes are served by half-warps, and those of 16 by quarters, so only lanes in one part can conflict.
// The parts of a load are twice as large if its lanes read in pairs.
static u32 bank_conflicts(const u64 addresses[32], u32 lanes, u32 size, bool may_pair) {
    const u32 width = MAX(size, BANK_BYTES);
    u32 part = BANKS * BANK_BYTES / width, conflicts = 0;
    if (part < 32 && may_pair && (read_in_pairs(addresses, lanes, 1) || read_in_pairs(addresses, lanes, 2))) part *= 2;
    for (u32 first = 0; first < 32; first += part) {
        const u32 served = lanes & low_bits(part) << first;
        if (served) conflicts += wavefronts(addresses, served, width) - 1;
    }
    return conflicts;
}

static Counts* counts_of(const Warp* warp) { return &warp->launch->operation->counts[warp->at->line]; }

// `cost` is one more than the request's sectors or conflicts, or 0 if those have yet to be worked out.
INLINE void count_request(const Warp* warp, const u64 addresses[32], u32 lanes, Space space, u32 size, bool is_load,
                          u32* cost) {
    Counts* counts = counts_of(warp);
    const Instruction* at = warp->at;
    if (lanes && space == GLOBAL && at->space != CONST) {
        if (!*cost) *cost = 1 + sectors(addresses, lanes);
        *(is_load ? &counts->load_requests : &counts->store_requests) += 1;
        *(is_load ? &counts->load_sectors : &counts->store_sectors) += *cost - 1;
        if (is_load) warp->launch->bytes_read += MIN((*cost - 1) * SECTOR_BYTES, size * __builtin_popcount(lanes));
    }
    if (lanes && space == SHARED && !at->is_merged) {
        if (!*cost)
            *cost = 1 + bank_conflicts(addresses, lanes, MAX(size, at->merged_size), at->op != LDMATRIX && is_load);
        counts->shared_requests += 1;
        counts->bank_conflicts += *cost - 1;
    }
}
