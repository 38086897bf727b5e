// Which accesses happen before which, and so which of them race. The order in which warps ran plays no part.
//
// A launch has one logical clock, which ticks at each synchronisation. A stamp is ordered before a thread by its
// stream, by the block's last barrier, by a meeting of two lanes, or by knowledge that the thread has acquired.
#include "state.h"

// Knowledge maps a thread, a warp or a whole block to the time before which its accesses are over. It is a trie that
// is never changed, so sets share their nodes, and joining two costs only as much as they differ. 0 is the empty set.
enum { WHOLE_WARP = 1024, WHOLE_BLOCK = WHOLE_WARP + 32, WHO_BITS = 11, NODE_BITS = 3 };

static void stamp_deferred(Launch* launch);

static Knowledge new_node(Launch* launch, const u32 children[8], u32 depth) {
    if (launch->node_count >= launch->node_room) {
        launch->node_room = 2 * launch->node_count;
        launch->nodes = allocated(launch, realloc(launch->nodes, launch->node_room * sizeof *launch->nodes));
    }
    Node* node = &launch->nodes[launch->node_count];
    node->latest = 0;
    for (int index = 0; index < 8; ++index) {
        const u32 child = node->children[index] = children[index];
        node->latest = MAX(node->latest, depth > 1 && child ? launch->nodes[child].latest : child);
    }
    return launch->node_count++;
}

static u32 join_below(Launch* launch, u32 a, u32 b, u32 depth) {
    if (depth == 0 || a == b || !a || !b) return MAX(a, b);
    u32 children[8];
    for (int index = 0; index < 8; ++index) {
        children[index] =
            join_below(launch, launch->nodes[a].children[index], launch->nodes[b].children[index], depth - 1);
    }
    if (!memcmp(children, launch->nodes[b].children, sizeof children)) return b;
    return memcmp(children, launch->nodes[a].children, sizeof children) ? new_node(launch, children, depth) : a;
}

static Knowledge join(Launch* launch, Knowledge a, Knowledge b) { return join_below(launch, a, b, launch->depth); }

static u64 key_of(const Launch* launch, u32 block, u32 who) {
    return (block - launch->operation->first_block) << WHO_BITS | who;
}

static u32 known_time(const Launch* launch, Knowledge node, u32 block, u32 who) {
    const u64 key = key_of(launch, block, who);
    for (u32 depth = launch->depth; depth && node; --depth) {
        node = launch->nodes[node].children[key >> NODE_BITS * (depth - 1) & 7];
    }
    return node;
}

static u32 with_time(Launch* launch, u32 node, u64 key, u32 time, u32 depth) {
    if (depth == 0) return MAX(node, time);
    u32 children[8] = {0}, *child = &children[key >> NODE_BITS * (depth - 1) & 7];
    if (node) memcpy(children, launch->nodes[node].children, sizeof children);
    const u32 before = *child;
    *child = with_time(launch, before, key, time, depth - 1);
    return *child == before ? node : new_node(launch, children, depth);
}

static Knowledge learn(const Warp* warp, Knowledge known, u32 who, u32 time) {
    return with_time(warp->launch, known, key_of(warp->launch, warp->block->number, who), time, warp->launch->depth);
}

static Knowledge pooled(const Warp* warp, int which, u32 lanes, Knowledge known) {
    EACH(lane, lanes) {
        const bool repeats = lane && lanes & BIT(lane - 1) && warp->knows[which][lane] == warp->knows[which][lane - 1];
        if (!repeats) known = join(warp->launch, known, warp->knows[which][lane]);
    }
    return known;
}

static void teach(Warp* warp, int which, u32 lanes, Knowledge known) {
    Knowledge before = 0, after = known;
    EACH(lane, known ? lanes : 0) {
        if (warp->knows[which][lane] != before) after = join(warp->launch, before = warp->knows[which][lane], known);
        if (which == ACQUIRED && after != before) stamp_deferred(warp->launch);
        warp->knows[which][lane] = after;
    }
}

// All that is ordered before these lanes now.
static Knowledge snapshot(Warp* warp, u32 lanes) {
    const u32 now = ++warp->launch->now, whole_warp = lanes == warp->launched ? now : warp->synced.all;
    Knowledge known = learn(warp, pooled(warp, ACQUIRED, lanes, 0), WHOLE_BLOCK, warp->block->barrier_time);
    known = learn(warp, known, WHOLE_WARP + warp->index, whole_warp);
    EACH(other, whole_warp == now ? 0 : warp->launched) {
        u32 time = lanes & BIT(other) ? now : 0;
        EACH(lane, lanes) time = MAX(time, warp->synced.pairs[lane][other]);
        if (time > MAX(whole_warp, warp->block->barrier_time))
            known = learn(warp, known, 32 * warp->index + other, time);
    }
    return known;
}

static void fence(Warp* warp, u32 lanes) {
    const Knowledge known = snapshot(warp, lanes);
    teach(warp, FENCED_IN_BLOCK, lanes, known);
    if (!warp->at->block_scope) teach(warp, FENCED_IN_DEVICE, lanes, known);
}

static void meet(Warp* warp, Meetings* meetings, u32 lanes) {
    const u32 now = ++warp->launch->now;
    if (meetings == &warp->synced) stamp_deferred(warp->launch);
    if (lanes == warp->launched) {
        meetings->all = now;
        return;
    }
    u32 times[32] = {0};
    EACH(lane, lanes) {
        for (int other = 0; other < 32; ++other) times[other] = MAX(times[other], meetings->pairs[lane][other]);
        times[lane] = now;
    }
    EACH(lane, lanes) memcpy(meetings->pairs[lane], times, sizeof times);
}

static inline bool have_met(const Meetings* meetings, u32 lane, Stamp stamp) {
    return stamp.time < meetings->all || stamp.time < meetings->pairs[lane][stamp.thread % 32];
}

__attribute__((noinline)) static u32* concurrent_operation(const Operation* operation, u32 block) {
    u64 low = 0, high = operation->concurrent_count;
    while (low < high) {
        const u64 middle = (low + high) / 2;
        if (block > operation->concurrent[middle][1]) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low < operation->concurrent_count && block >= operation->concurrent[low][0] ? operation->concurrent[low] : 0;
}

INLINE KnownWarp* last_known(Launch* launch, Stamp stamp) {
    return &launch->known_warps[stamp.block % 32][stamp.thread / 32];
}

static bool look_up(Launch* launch, Knowledge known, Stamp stamp) {
    const u32 of_block = known_time(launch, known, stamp.block, WHOLE_BLOCK);
    const u32 of_warp = known_time(launch, known, stamp.block, WHOLE_WARP + stamp.thread / 32);
    *last_known(launch, stamp) = (KnownWarp){known, stamp.block, MAX(of_block, of_warp)};
    return stamp.time < MAX(of_block, of_warp) || stamp.time < known_time(launch, known, stamp.block, stamp.thread);
}

// For stamps at or past the horizon, but for those before the block's last barrier.
INLINE bool ordered_otherwise(const Warp* warp, u32 lane, Stamp stamp) {
    Launch* launch = warp->launch;
    if (stamp.block < launch->operation->first_block) return !concurrent_operation(launch->operation, stamp.block);
    const Knowledge known = warp->knows[ACQUIRED][lane];
    const KnownWarp last = *last_known(launch, stamp);
    if (last.known == known && last.block == stamp.block && stamp.time < last.time) return true;
    return known && stamp.time < launch->nodes[known].latest && look_up(launch, known, stamp);
}

// What the checks of a request's cells have in common. It is passed by value, so that it stays in registers.
typedef struct {
    const Warp* warp;
    u32 block, horizon, barrier_time;
    bool needs_more;  // whether anything beyond this block can order a stamp that is past the horizon
} Visit;

INLINE bool ordered(Visit visit, u32 thread, Stamp earlier) {
    if (earlier.block < visit.horizon) return true;
    if (earlier.block == visit.block) {
        if (earlier.time < visit.barrier_time) return true;
        if (earlier.thread == thread) return earlier.time != IN_FLIGHT;
        if ((earlier.thread ^ thread) < 32 && have_met(&visit.warp->synced, thread % 32, earlier)) return true;
    }
    return visit.needs_more && ordered_otherwise(visit.warp, thread % 32, earlier);
}

INLINE int distance(Stamp a, Stamp b) { return a.block != b.block ? 2 : (a.thread ^ b.thread) >= 32; }

// Of the accesses that nothing orders, a cell keeps the first, and the latest of those that are furthest from it: in
// another block, else in another warp. A barrier or __syncwarp that orders both orders all the others too.
INLINE void remember(Visit visit, Stamp stamp, Stamp kept[2]) {
    if (ordered(visit, stamp.thread, kept[0])) {
        kept[0] = stamp;
    } else if (distance(kept[0], stamp) >= distance(kept[0], kept[1]) || ordered(visit, stamp.thread, kept[1])) {
        kept[1] = stamp;
    }
}

static void* new_cells(Launch* launch, const Region* region, int cell_bits) {
    return allocated(launch, calloc((region->size >> cell_bits) + 1, sizeof(Stamp[2])));
}

static History* history_for(Launch* launch, Region* region, Access access) {
    History* history = region->histories;
    while (history && (history->access != access || concurrent_operation(launch->operation, history->last_block))) {
        history = history->next;
    }
    if (!history) {
        history = allocated(launch, malloc(sizeof(History)));
        *history = (History){region->histories, access, .cells = new_cells(launch, region, region->cell_bits)};
        region->histories = history;
    }
    return region->current[access] = history;
}

static void split_cells(Launch* launch, Region* region, int cell_bits) {
    for (History* history = region->histories; history; history = history->next) {
        Stamp(*coarse)[2] = history->cells;
        history->cells = new_cells(launch, region, cell_bits);
        for (u64 cell = 0; cell <= region->size >> cell_bits; ++cell) {
            const Stamp* stamps = coarse[cell >> (region->cell_bits - cell_bits)];
            if (stamps[0].block) memcpy(history->cells[cell], stamps, sizeof *coarse);
        }
        free(coarse);
    }
    region->cell_bits = cell_bits;
}

static void forget_histories(Region* region) {
    for (History* history; (history = region->histories); free(history)) {
        region->histories = history->next;
        free(history->cells);
    }
    free(region->published);
    region->published = 0;
}

static Finding finding_in(const Warp* warp, u32 lane, const char* kind, const Region* region, s64 offset, s64 size) {
    Finding finding = finding_at(warp, lane, kind);
    finding.space = SPACE_NAMES[region->space];
    finding.buffer = region->window;
    finding.offset = offset;
    finding.size = size;
    for (u32 index = 0; region->space == SHARED && index < warp->launch->kernel->shared_count; ++index) {
        const SharedVariable variable = warp->launch->kernel->shared[index];
        if (offset >= variable.start && (index == 0 || offset < variable.start + variable.size)) {
            finding.buffer = index;
            finding.offset = offset - variable.start;
        }
    }
    return finding;
}

static void report_race(const Warp* warp, u32 lane, Region* region, Access access, const History* history,
                        const Stamp* stamp) {
    const Stamp earlier = *stamp;
    const Access other = history->access;
    const u64 cell = (stamp - *history->cells) / 2;
    const bool same_block = earlier.block == warp->block->number;
    const bool was_read = other == READ || other == ATOMIC_READ;
    if (same_block && access >= ATOMIC_READ && other >= ATOMIC_READ) return;  // only their scope was in doubt
    // A shuffle or vote is no fence, but a lane that has got past one cannot overtake the others' earlier reads, as
    // kernels that work in place assume. In shared memory it is reported all the same, as compute-sanitizer does.
    const bool same_warp = same_block && earlier.thread / 32 == warp->index;
    if (same_warp && was_read && region->space == GLOBAL && have_met(&warp->exchanged, lane, earlier)) return;
    const char* kind = earlier.time == IN_FLIGHT ? "copy_in_flight" : "race";
    Finding finding = finding_in(warp, lane, kind, region, cell << region->cell_bits, 1 << region->cell_bits);
    finding.access = ACCESS_NAMES[access];
    finding.other_access = ACCESS_NAMES[other];
    report(warp->launch, involving(finding, earlier.block, earlier.thread, earlier.line));
}

static const u32 CONFLICTS[ACCESSES] = {
    [READ] = BIT(WRITE) | BIT(ATOMIC_WRITE) | BIT(BLOCK_ATOMIC_WRITE),
    [WRITE] = BIT(ACCESSES) - 1,
    [ATOMIC_READ] = BIT(WRITE) | BIT(BLOCK_ATOMIC_WRITE),
    [ATOMIC_WRITE] = BIT(READ) | BIT(WRITE) | BIT(BLOCK_ATOMIC_WRITE),
    [BLOCK_ATOMIC_WRITE] = BIT(ACCESSES) - 1,
};

INLINE void check_cells(Visit visit, u32 lane, Region* region, Access access, const History* history, u64 first,
                        u64 count) {
    for (const Stamp *earlier = history->cells[first], *end = earlier + 2 * count; earlier < end; ++earlier) {
        if (ordered(visit, 32 * visit.warp->index + lane, *earlier)) continue;
        report_race(visit.warp, lane, region, access, history, earlier);
    }
}

// Lanes whose neighbours on both sides have the same address.
static u32 inside_runs(const u64 offsets[32], u32 lanes) {
    u64 same = 0;
    for (u64 lane = 0; lane < 31; ++lane) same |= (u64)(offsets[lane] == offsets[lane + 1]) << lane;
    return same & same << 1 & lanes << 1 & lanes >> 1;
}

INLINE Visit visit_of(const Warp* warp, const Region* region) {
    const Launch* launch = warp->launch;
    const u32 horizon = region->space == SHARED ? warp->block->number : launch->horizon;
    const bool needs_more = launch->nodes || horizon < launch->operation->first_block;
    return (Visit){warp, warp->block->number, horizon, warp->block->barrier_time, needs_more};
}

// Lanes may race with each other, so each of `checked` is checked after the one before it has left its stamp.
INLINE void stamp_cells(Visit visit, Region* region, History* own, const Request* request, u32 lanes, u32 checked,
                        u32 time, u32 line) {
    const u32 bits = region->cell_bits, first_thread = 32 * visit.warp->index;
    const u64 count = request->size >> bits;
    Stamp(*const cells)[2] = own->cells;
    own->last_block = MAX(own->last_block, visit.block);
    own->recent |= request->zones;
    EACH(lane, lanes) {
        const u64 first = request->offsets[lane] >> bits;
        const Stamp stamp = {visit.block, time, first_thread + lane, line};
        if (checked & BIT(lane)) check_cells(visit, lane, region, own->access, own, first, count);
        remember(visit, stamp, cells[first]);
        for (u64 cell = first + 1; cell < first + count; ++cell) remember(visit, stamp, cells[cell]);
    }
}

static History* own_history(Launch* launch, Region* region, Access access) {
    History* own = region->current[access];
    if (own && own->last_block >= launch->operation->first_block) return own;
    if (access == READ && region->space == GLOBAL) launch->bytes_to_read += region->size;
    return history_for(launch, region, access);
}

static void stamp_read(const Warp* warp, Region* region, const Request* request, u32 lanes, u32 time, u32 line) {
    History* own = own_history(warp->launch, region, READ);
    lanes &= ~inside_runs(request->offsets, lanes);
    stamp_cells(visit_of(warp, region), region, own, request, lanes, 0, time, line);
}

// Most reads of shared memory meet no write before the next barrier, after which nothing can race with them. So they
// are only listed, and get their stamps if a write comes near, or before anything else changes what is ordered.
static void defer_read(const Warp* warp, const Request* request) {
    Launch* launch = warp->launch;
    if (launch->deferred_count == MAX_DEFERRED) stamp_deferred(launch);
    launch->operation->device->deferred[launch->deferred_count++] = (DeferredRead){
        request->pattern, request->offsets[FIRST(request->lanes)], launch->now, warp->index, warp->at->line};
    launch->deferred_zones |= request->zones;
    request->pattern->is_deferred = true;
}

static void forget_deferred(Launch* launch) { launch->deferred_zones = launch->deferred_count = 0; }

static void stamp_deferred(Launch* launch) {
    Block* block = launch->running;
    for (u32 index = 0; index < launch->deferred_count; ++index) {
        const DeferredRead* read = &launch->operation->device->deferred[index];
        Request request;
        request.size = read->pattern->size;
        request.zones = launch->deferred_zones;
        for (int lane = 0; lane < 32; ++lane) request.offsets[lane] = read->offset + read->pattern->steps[lane];
        stamp_read(&block->warps[read->warp], &block->shared, &request, read->pattern->lanes, read->time, read->line);
        read->pattern->is_deferred = false;
    }
    forget_deferred(launch);
}

// Whether a settled block has made this very read. Its stamps then stay for the whole launch, and others add nothing.
static bool repeats_read(const Warp* warp, const Region* region, const Request* request) {
    const Operation* operation = warp->launch->operation;
    const FirstRead own = {region->address + request->offsets[FIRST(request->lanes)], request->pattern->number,
                           warp->block->number};
    FirstRead* first = HASHED(operation->device->first_reads, own.address + own.pattern, FIRST_READ_BITS);
    if (first->address != own.address || first->pattern != own.pattern || first->block < operation->first_block)
        *first = own;
    return first->block < warp->launch->settled;
}

// At a barrier of the whole block, which orders all but the copies that are still in flight.
static void order_block(Launch* launch, Block* block) {
    Region* shared = &block->shared;
    block->barrier_time = ++launch->now;
    forget_deferred(launch);
    for (History* history = shared->histories; history; history = history->next) history->recent = 0;
    for (const Warp* warp = block->warps; warp < block->warps + launch->warps; ++warp) {
        for (const AsyncCopy* copy = warp->copies; copy < warp->copies + warp->copy_count; ++copy) {
            shared->current[WRITE]->recent |= zones_of(shared, copy->offset, copy->size);
        }
    }
}

static void check_region(const Warp* warp, Region* region, const Request* request, u32 lanes, Access access,
                         u32 unchanged, u32 time) {
    Launch* launch = warp->launch;
    const u64 *offsets = request->offsets, grain = offsets[FIRST(lanes)] | request->size;
    if (grain & (BIT(region->cell_bits) - 1)) split_cells(launch, region, __builtin_ctzll(grain));
    const bool is_shared = region->space == SHARED;
    if (is_shared && CONFLICTS[access] & BIT(READ) && launch->deferred_zones & request->zones) stamp_deferred(launch);
    const Visit visit = visit_of(warp, region);
    History* own = time && access != READ ? own_history(launch, region, access) : 0;
    for (const History* history = region->histories; history; history = history->next) {
        const bool is_over = history->last_block < visit.horizon || (is_shared && !(history->recent & request->zones));
        if (is_over || history == own || !(CONFLICTS[access] & BIT(history->access))) continue;
        const u32 bits = region->cell_bits;
        EACH(lane, lanes)
        check_cells(visit, lane, region, access, history, offsets[lane] >> bits, request->size >> bits);
    }
    const bool is_whole = request->pattern && lanes == request->pattern->lanes;
    if (own) {
        const u32 checked = CONFLICTS[access] & BIT(access) ? ~unchanged : 0;
        stamp_cells(visit, region, own, request, lanes, checked, time, warp->at->line);
    } else if (is_shared && is_whole) {
        defer_read(warp, request);
    } else if (time && !(is_whole && repeats_read(warp, region, request))) {
        if (is_shared) stamp_deferred(launch);
        stamp_read(warp, region, request, lanes, time, warp->at->line);
    }
}

// Lanes in `unchanged` wrote what was there already: threads that write the same value do not race with each other.
// With a `time` of 0, the access leaves no stamp.
static inline void check_races(const Warp* warp, const Request* request, u32 lanes, Access access, u32 unchanged,
                               u32 time) {
    for (u32 left = lanes & request->lanes, same = left; left; left &= ~same) {
        Region* region = region_of(request, FIRST(left));
        if (!request->only) same = 0;
        EACH(lane, request->only ? 0 : left) same |= (u32)(request->regions[lane] == region) << lane;
        if (region->space == LOCAL || region->space == PARAM) continue;
        check_region(warp, region, request, same, access, unchanged, time);
    }
}

// A thread that tests a counter, as the last block does, has seen the atomic writes that led to its value.
static void observe_atomic_writes(const Warp* warp, Region* region, u64 offset, u64 size) {
    History* history = region->current[ATOMIC_WRITE];
    if (!history || !warp->at->is_tested) return;
    memset(history->cells[offset >> region->cell_bits], 0, (size >> region->cell_bits) * sizeof *history->cells);
}

// An atomic write passes on what its thread has fenced to every later reader of that word.
static void publish(Warp* warp, Region* region, u64 offset, Knowledge to_block, Knowledge to_device) {
    Launch* launch = warp->launch;
    if (!to_block) return;
    if (!region->published) region->published = allocated(launch, calloc(region->size / 4 + 1, sizeof(Published)));
    Published* flag = &region->published[offset / 4];
    if (flag->block < launch->operation->first_block) flag->to_device = 0;
    if (flag->block != warp->block->number) flag->to_block = 0;
    flag->block = warp->block->number;
    flag->to_block = join(launch, flag->to_block, to_block);
    if (region->space != SHARED) flag->to_device = join(launch, flag->to_device, to_device);
}

static Published published_at(const Warp* warp, const Region* region, u64 offset) {
    Published flag = region->published ? region->published[offset / 4] : (Published){0};
    if (flag.block < warp->launch->operation->first_block) {
        // A flag from a kernel in another stream. What that kernel knew is gone, so all of it counts as over.
        u32* blocks = flag.to_device ? concurrent_operation(warp->launch->operation, flag.block) : 0;
        if (blocks) blocks[0] = blocks[1] + 1;
        flag.to_device = 0;
    }
    if (flag.block != warp->block->number) flag.to_block = 0;
    return flag;
}

static void acquire(Warp* warp, u32 lane, Region* region, u64 offset) {
    const Published flag = published_at(warp, region, offset);
    observe_atomic_writes(warp, region, offset, warp->at->size);
    teach(warp, ACQUIRED, BIT(lane), flag.to_block);
    teach(warp, ACQUIRED, BIT(lane), flag.to_device);
}
