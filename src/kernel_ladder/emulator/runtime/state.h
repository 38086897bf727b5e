// The state of a launch, and how a finding is recorded.
#pragma once
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "program.h"

#define ALL_LANES 0xFFFFFFFFu
#define INLINE static inline __attribute__((always_inline))
#define BIT(lane) (1u << (lane))
#define FIRST(lanes) __builtin_ctz(lanes)
#define EACH(lane, lanes) \
    for (u32 left_##lane = (lanes), lane; left_##lane && (lane = FIRST(left_##lane), 1); left_##lane &= left_##lane - 1)

// Who touched memory, and when. Blocks are numbered from 1 over all launches, and a copy counts as one block.
typedef struct {
    u32 block, time;
    u16 thread, line;
} Stamp;
#define IN_FLIGHT 0xFFFFFFFFu  // the time of a cp.async that has not been waited for

typedef u32 Knowledge;  // a set of accesses that are known to be over: see order.c
typedef struct {
    u32 children[8], latest;  // the latest time anywhere below it
} Node;
enum { ACQUIRED, FENCED_IN_BLOCK, FENCED_IN_DEVICE, KNOWLEDGES };

// What those who wrote a flag have made known to those who read it.
typedef struct {
    u32 block;
    Knowledge to_block, to_device;
} Published;

// The state of a byte, and the taint of a register. From FIRST_ORIGIN on, it came from that read of unset memory.
enum { UNSET, SET, FIRST_ORIGIN, ORIGINS = 256 };

// Two stamps for each cell of a region, of one kind of access. The operations that share a history are ordered one
// after another, so a region has one more for each stream that uses it at the same time.
typedef struct History {
    struct History* next;
    Access access;
    u32 last_block;  // the latest in any of its stamps
    u64 recent;      // in shared memory, the zones with a stamp that the block's last barrier does not order
    Stamp (*cells)[2];
} History;

typedef struct {
    u8 *bytes, *state;  // `bytes` is null once it is freed
    u64 size, address;
    Space space;
    u32 window;
    int cell_bits;  // a cell has 4 bytes, until something smaller is accessed
    int zone_bits;  // shared memory is cut into 64 zones, so that a mask tells roughly where an access is
    History *histories, *current[ACCESSES];
    Published* published;  // for each 4 bytes; made on first use
} Region;

// How a request's addresses lie around its first lane's. A kernel has few such patterns, so what follows from one is
// worked out once.
typedef struct {
    u64 key;
    s64 steps[32], low, high;       // idle lanes have a step of 0
    u32 number, lanes, size, cost;  // the last as in counts.c
    bool is_aligned, is_deferred;
} Pattern;

// A read of shared memory that has left no stamps yet, and the first block to make a read of global memory: see
// order.c.
typedef struct {
    Pattern* pattern;
    u32 offset, time;
    u16 warp, line;
} DeferredRead;
typedef struct {
    u64 address;
    u32 pattern, block;
} FirstRead;

enum { PATTERN_BITS = 10, FIRST_READ_BITS = 16, MAX_DEFERRED = 1 << 16 };
#define HASHED(table, key, bits) (&(table)[(key) * 0x9E3779B97F4A7C15 >> (64 - (bits))])

typedef struct {
    Region regions[WINDOWS];
    u32 pattern_count;
    Pattern patterns[1 << PATTERN_BITS];
    FirstRead first_reads[1 << FIRST_READ_BITS];
    DeferredRead deferred[MAX_DEFERRED];
    u32 mapped[WINDOWS], mapped_count;  // the regions that the host can address too
} Device;

// Where a warp's addresses lead. Lanes with a bad one are left out: their loads give 0, and their stores are dropped.
typedef struct {
    u32 lanes;
    u64 size;
    Region *only, *regions[32];  // the latter, unless all lanes are in the former
    Pattern* pattern;            // may be null
    u64 zones, offsets[32];
} Request;

// This and Operation are mirrored in bindings.py.
typedef struct {
    const char *kind, *access, *other_access, *space;
    s64 line, block, thread, other_line, other_block, other_thread;
    s64 buffer, offset, size, length, count;  // `size` is the access's, and `length` the buffer's
} Finding;

typedef struct {
    u64 load_requests, load_sectors, store_requests, store_sectors;
    u64 shared_requests, bank_conflicts, branches, divergent_branches;
} Counts;

enum { MAX_FINDINGS = 64 };

typedef struct {
    Device* device;
    u32 (*concurrent)[2];  // the first and last block of each earlier operation that this one does not wait for
    u64 concurrent_count, first_block;
    const Kernel* kernel;
    const u64* variables;
    u8* parameters;
    Counts* counts;
    u64 parameter_bytes, grid[3], block[3], dynamic_shared, grid_barrier, resident_blocks, gives_up;
    double seconds;
    u64 started_blocks, finding_count;
    Finding ending, findings[MAX_FINDINGS];
} Operation;

// When each pair of a warp's lanes last met.
typedef struct {
    u32 all, pairs[32][32];
} Meetings;

typedef struct {
    u32 lane, group, offset, size;
} AsyncCopy;

typedef struct Launch Launch;
typedef struct Block Block;

typedef struct {
    Launch* launch;
    Block* block;
    u32 index;
    const Instruction* at;  // the one being run
    Row* rows;
    u32 launched, live, at_barrier, gathering, yielded;  // masks of lanes
    u32 pc[32], last_store[32];
    int patience;
    Space polled;
    bool has_taint;
    u8 (*taint)[32];  // beside `rows`; valid only with has_taint
    Meetings synced, exchanged;
    Knowledge knows[KNOWLEDGES][32];
    AsyncCopy* copies;
    u32 copy_count, copy_room, committed[32];
} Warp;

typedef struct {
    const Instruction* first;
    u32 first_thread, expected, arrived[32], waiting[32];
    Knowledge knows[KNOWLEDGES];
} Barrier;

struct Block {
    u32 number, barrier_time, open_barriers;
    bool stalled;  // it may be waiting for another block
    Region shared, local;
    Barrier barriers[16];
    Warp warps[];
};

// What a set of knowledge says of a whole warp, as it was last looked up.
typedef struct {
    Knowledge known;
    u32 block, time;
} KnownWarp;

struct Launch {
    Operation* operation;
    const Kernel* kernel;
    u32 threads, warps, now;
    u32 horizon;  // every block before this one is over
    u32 settled;  // its own blocks before this one have ended with no fence, so they race with every later write
    u64 clock, ticks, blocks_ended, bytes_read, bytes_to_read;  // the last is the size of the buffers that it reads
    double started;
    Region parameters;
    Block **blocks, *running;
    u32 deferred_count;
    u64 deferred_zones;
    Node* nodes;
    u32 node_count, node_room, depth;
    KnownWarp known_warps[32][32];
    Finding origins[ORIGINS];
    u32 origin_count;
    jmp_buf stop;
};

static const char* const ACCESS_NAMES[] = {"reads", "writes", "atomically reads", "atomically writes",
                                           "writes with an atomic of block scope"};
static const char* const SPACE_NAMES[] = {"generic", "shared", "local", "param", "global", "const"};

static inline void set_lanes(u32 values[32], u32 lanes, u32 value) {
    for (u32 lane = 0; lane < 32; ++lane) values[lane] = lanes >> lane & 1 ? value : values[lane];
}

static inline Region* region_of(const Request* request, u32 lane) {
    return request->only ? request->only : request->regions[lane];
}

static inline u64 zones_of(const Region* region, u64 offset, u64 size) {
    return ((u64)2 << ((offset + size - 1) >> region->zone_bits & 63)) - ((u64)1 << (offset >> region->zone_bits & 63));
}

static inline const Slot* outputs_of(const Warp* warp, const Instruction* at) {
    return warp->launch->kernel->operands + at->operands;
}
static inline const Slot* inputs_of(const Warp* warp, const Instruction* at) {
    return outputs_of(warp, at) + at->outputs;
}
static inline u64 input(const Warp* warp, int index, u32 lane) {
    return warp->rows[inputs_of(warp, warp->at)[index]][lane];
}
static inline u8 input_taint(const Warp* warp, int index, u32 lane) {
    return warp->has_taint ? warp->taint[inputs_of(warp, warp->at)[index]][lane] : 0;
}

static inline void set_output(Warp* warp, int index, u32 lane, u64 value, u8 taint) {
    if (taint && !warp->has_taint) {
        memset(warp->taint, 0, warp->launch->kernel->rows * sizeof *warp->taint);
        warp->has_taint = true;
    }
    const Slot slot = outputs_of(warp, warp->at)[index];
    warp->rows[slot][lane] = value;
    if (warp->has_taint) warp->taint[slot][lane] = taint;
}

static Finding finding_at(const Warp* warp, u32 lane, const char* kind) {
    return (Finding){
        .kind = kind, .line = warp->at->line, .block = warp->block->number, .thread = 32 * warp->index + lane};
}

static Finding involving(Finding finding, u32 block, u32 thread, s64 line) {
    finding.other_block = block;
    finding.other_thread = thread;
    finding.other_line = line;
    return finding;
}

// The first of each kind on each pair of lines is kept, and the rest are counted.
static void report(Launch* launch, Finding finding) {
    Operation* operation = launch->operation;
    Finding *known = operation->findings, *end = known + operation->finding_count;
    while (known < end && !(known->kind == finding.kind && known->line == finding.line &&
                            known->other_line == finding.other_line && known->buffer == finding.buffer)) {
        ++known;
    }
    if (known == operation->findings + MAX_FINDINGS) return;
    if (known == end) operation->findings[operation->finding_count++] = finding;
    ++known->count;
}

static _Noreturn void stop(Launch* launch, Finding finding) {
    launch->operation->ending = finding;
    longjmp(launch->stop, 1);
}

static void* allocated(Launch* launch, void* memory) {
    if (!memory) stop(launch, (Finding){.kind = "no_memory"});
    return memory;
}

// An undefined value does no harm until it decides a branch or an address, or leaves the block. Until then, registers
// and bytes carry its origin, which is the finding that would be reported.
static u8 new_origin(Launch* launch, Finding finding) {
    u32 origin = FIRST_ORIGIN;
    while (origin < launch->origin_count && launch->origins[origin].line != finding.line) ++origin;
    if (origin == ORIGINS) return ORIGINS - 1;
    if (launch->origins[origin].block != finding.block) launch->origins[origin] = finding;
    launch->origin_count = MAX(launch->origin_count, origin + 1);
    return origin;
}

static inline void use(Warp* warp, u8 taint) {
    if (taint) report(warp->launch, warp->launch->origins[taint]);
}
