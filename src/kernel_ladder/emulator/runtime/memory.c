// Loads, stores, atomics and asynchronous copies, with their checks of bounds, alignment and unset bytes.
#include "state.h"

static inline Region* region_at(Device* device, u64 address) {
    const u64 window = WINDOW_OF(address);
    if (window < WINDOWS) return device->regions[window].address ? &device->regions[window] : 0;
    for (u32 index = 0; index < device->mapped_count; ++index) {
        Region* region = &device->regions[device->mapped[index]];
        if (address - region->address < region->size) return region;
    }
    return 0;
}

// The variable or allocation that an address is in or near.
typedef struct {
    Region* region;
    u64 number, start, length;  // `start` is within the region
    u64 address, mask;          // of its first byte; and the bits of an address that count
} Buffer;

INLINE Buffer buffer_at(Warp* warp, Space space, u64 address) {
    Launch* launch = warp->launch;
    u64 window = 0, mask = space == SHARED ? 0xFFFFFFFF : ~(u64)0;
    if (space == GENERIC && WINDOW_OF(address) - SHARED <= PARAM - SHARED) {
        space = WINDOW_OF(address);
        window = WINDOW_START(space);
    }
    if (space == LOCAL) return (Buffer){&warp->block->local, 0, 0, launch->kernel->local_bytes, window, mask};
    if (space == SHARED) {
        const u32 number = (u32)address >> SHARED_BITS;
        if (number >= launch->kernel->shared_count) return (Buffer){.mask = mask};
        const SharedVariable variable = launch->kernel->shared[number];
        const u64 length = number ? variable.size : launch->operation->dynamic_shared;
        window += SHARED_START(number) + variable.start;
        return (Buffer){&warp->block->shared, number, variable.start, length, window, mask};
    }
    Region* region = space == PARAM ? &launch->parameters : region_at(launch->operation->device, address);
    if (!region) return (Buffer){.mask = mask};
    return (Buffer){region, region->window, 0, region->size, window + region->address, mask};
}

// Adds one lane to a request, or reports its address.
static void locate_lane(Warp* warp, Request* request, u32 lane, Space space, u64 address, u32 alignment,
                        Access access) {
    const Buffer buffer = buffer_at(warp, space, address);
    const s64 offset = (address & buffer.mask) - buffer.address;
    const char* fault = !buffer.region                                         ? "invalid_address"
                        : !buffer.region->bytes                                ? "freed"
                        : offset < 0 || offset + request->size > buffer.length ? "out_of_bounds"
                        : address & (alignment - 1)                            ? "misaligned"
                                                                               : 0;
    if (fault) {
        Finding finding = finding_at(warp, lane, fault);
        finding.access = ACCESS_NAMES[access];
        finding.space = buffer.region ? SPACE_NAMES[buffer.region->space] : 0;
        finding.buffer = buffer.number;
        finding.offset = offset;
        finding.size = request->size;
        finding.length = buffer.length;
        return report(warp->launch, finding);
    }
    const u64 frames_before = buffer.region->space == LOCAL ? 32 * warp->index + lane : 0;
    request->lanes |= BIT(lane);
    request->regions[lane] = buffer.region;
    request->offsets[lane] = frames_before * buffer.length + buffer.start + offset;
    request->zones |= zones_of(buffer.region, request->offsets[lane], request->size);
}

static void empty(Request* request, u32 size) {
    request->only = 0;
    request->pattern = 0;
    request->zones = request->lanes = 0;
    request->size = size;
}

// A request of one lane.
static void locate_one(Warp* warp, Request* request, u32 lane, Space space, u64 address, u32 size, u32 alignment) {
    empty(request, size);
    if (size) locate_lane(warp, request, lane, space, address, alignment, READ);
}

// `kind` holds whatever else the pattern's cost depends on.
static Pattern* pattern_of(Launch* launch, const u64* restrict addresses, u64 mask, u32 lanes, u32 size, u32 kind) {
    const u64 first = addresses[FIRST(lanes)] & mask, key = (u64)kind << 40 | (u64)size << 32 | lanes;
    s64 steps[32];
    u64 hash = key, differences = 0;
    for (int lane = 0; lane < 32; ++lane) steps[lane] = (addresses[lane] & mask) - first;
    EACH(lane, ~lanes) steps[lane] = 0;
    for (u64 lane = 0; lane < 32; ++lane) hash += (u64)steps[lane] << lane;
    Device* device = launch->operation->device;
    Pattern* pattern = HASHED(device->patterns, hash, PATTERN_BITS);
    for (int lane = 0; lane < 32; ++lane) differences |= steps[lane] ^ pattern->steps[lane];
    if (pattern->key == key && !differences) return pattern;
    if (pattern->is_deferred) stamp_deferred(launch);
    *pattern = (Pattern){key, .number = ++device->pattern_count, .lanes = lanes, .size = size, .is_aligned = true};
    for (int lane = 0; lane < 32; ++lane) {
        pattern->steps[lane] = steps[lane];
        pattern->low = MIN(pattern->low, steps[lane]);
        pattern->high = MAX(pattern->high, steps[lane]);
        pattern->is_aligned &= !(steps[lane] & (size - 1));
    }
    return pattern;
}

// Nearly always, every lane is rightly within the first lane's buffer, and all are checked at once.
INLINE bool locate_together(Warp* warp, Request* request, u32 lanes, Space space, const u64* restrict addresses,
                            bool is_load) {
    const u64 first = addresses[FIRST(lanes)], size = request->size;
    const Buffer buffer = buffer_at(warp, space, first);
    if (!buffer.region || !buffer.region->bytes) return false;
    const Space found = buffer.region->space;
    const u32 phase = first % (found == SHARED ? BANK_BYTES : SECTOR_BYTES);
    const u32 kind = phase | found << 5 | is_load << 8 | (warp->at->op == LDMATRIX) << 9 | warp->at->merged_size << 10;
    Pattern* pattern = pattern_of(warp->launch, addresses, buffer.mask, lanes, size, kind);
    const s64 offset = (first & buffer.mask) - buffer.address, last = buffer.length - size - offset;
    if (offset < 0 || pattern->low < -offset || pattern->high > last) return false;
    if (first & (size - 1) || !pattern->is_aligned) return false;
    const u64 start = buffer.start + offset;
    for (int lane = 0; lane < 32; ++lane) request->offsets[lane] = start + pattern->steps[lane];
    EACH(lane, found == LOCAL ? lanes : 0) request->offsets[lane] += (32 * warp->index + lane) * buffer.length;
    request->lanes = lanes;
    request->only = buffer.region;
    request->pattern = pattern;
    request->zones = zones_of(buffer.region, start + pattern->low, pattern->high - pattern->low + size);
    count_request(warp, addresses, lanes, found, size, is_load, &pattern->cost);
    return true;
}

static void locate(Warp* warp, Request* request, u32 lanes, Space space, const u64* restrict addresses, u32 size,
                   Access access) {
    const bool is_load = access == READ || access == ATOMIC_READ;
    u32 in_space[CONST + 1] = {0};
    empty(request, size);
    if (locate_together(warp, request, lanes, space, addresses, is_load)) {
        if (is_load) return;
        in_space[request->only->space] = lanes;
    } else {
        EACH(lane, lanes) locate_lane(warp, request, lane, space, addresses[lane], size, access);
        EACH(lane, request->lanes) in_space[request->regions[lane]->space] |= BIT(lane);
        count_request(warp, addresses, in_space[GLOBAL], GLOBAL, size, is_load, &(u32){0});
        count_request(warp, addresses, in_space[SHARED], SHARED, size, is_load, &(u32){0});
    }
    const u32 stored = is_load ? 0 : in_space[GLOBAL] | in_space[SHARED];
    set_lanes(warp->last_store, stored, warp->at - warp->launch->kernel->code);
}

static void addresses_of(Warp* warp, int index, u32 lanes, u64* restrict addresses) {
    const u64 *bases = warp->rows[inputs_of(warp, warp->at)[index]], offset = warp->at->offset[index];
    for (int lane = 0; lane < 32; ++lane) addresses[lane] = bases[lane] + offset;
    EACH(lane, warp->has_taint ? lanes : 0) use(warp, input_taint(warp, index, lane));
}

// The request of an instruction whose first input is its address.
static void locate_operand(Warp* warp, Request* request, u32 lanes, u32 size, Access access) {
    u64 addresses[32];
    addresses_of(warp, 0, lanes, addresses);
    locate(warp, request, lanes, warp->at->space, addresses, size, access);
}

INLINE u64 read_bits(const u8* bytes, u32 size) {
    return size == 4 ? *(u32*)bytes : size == 8 ? *(u64*)bytes : size == 2 ? *(u16*)bytes : *bytes;
}

INLINE void write_bits(u8* bytes, u32 size, u64 value) {
    if (size == 4) *(u32*)bytes = value;
    if (size == 8) *(u64*)bytes = value;
    if (size == 2) *(u16*)bytes = value;
    if (size == 1) *bytes = value;
}

static u8 taint_of_unset(Warp* warp, const Request* request, u32 lane, u64 offset, u32 size) {
    const Region* region = region_of(request, lane);
    const u8* state = region->state + offset;
    if (memchr(state, SET, size)) return 0;  // a struct's padding, copied along with its neighbour
    if (*state != UNSET) return *state;
    Finding finding = finding_in(warp, lane, "unset", region, offset, size);
    finding.access = ACCESS_NAMES[READ];
    if (region->space == LOCAL) finding.offset %= warp->launch->kernel->local_bytes;
    const bool may_be_padding = memchr(region->state + request->offsets[lane], SET, request->size);  // of a vector
    if (region->space != GLOBAL || may_be_padding) return new_origin(warp->launch, finding);
    report(warp->launch, finding);
    return 0;
}

// One value of 1 to 8 bytes, `skip` bytes past a lane's address.
static inline u64 read_value(Warp* warp, const Request* request, u32 lane, u32 skip, u32 size, u8* taint) {
    *taint = 0;
    if (!(request->lanes & BIT(lane))) return 0;
    const Region* region = region_of(request, lane);
    const u64 offset = request->offsets[lane] + skip;
    if (region->state[offset] != SET) *taint = taint_of_unset(warp, request, lane, offset, size);
    return read_bits(region->bytes + offset, size);
}

// Returns the lane's bit if that changed anything.
static inline u32 write_value(Warp* warp, const Request* request, u32 lane, u32 skip, u32 size, u64 value, u8 taint) {
    if (!(request->lanes & BIT(lane))) return 0;
    const Region* region = region_of(request, lane);
    u8 *bytes = region->bytes + request->offsets[lane] + skip, *state = region->state + request->offsets[lane] + skip;
    const bool changes = read_bits(bytes, size) != (value & low_bits(8 * size)),
               stays_in_block = region->space != GLOBAL;
    if (!stays_in_block) use(warp, taint);
    write_bits(bytes, size, value);
    write_bits(state, size, 0x0101010101010101 * (taint && stays_in_block ? taint : SET));
    return (u32)changes << lane;
}

// Makes a copy of `call` for each size, in which that is a constant.
#define BY_SIZE(size, call, ...)        \
    (size == 4   ? call(4, __VA_ARGS__) \
     : size == 8 ? call(8, __VA_ARGS__) \
     : size == 2 ? call(2, __VA_ARGS__) \
                 : call(1, __VA_ARGS__))

INLINE bool read_lanes(u32 size, u64* restrict row, const Request* request, u32 skip) {
    const u8 *bytes = request->only->bytes + skip, *state = request->only->state + skip;
    const u64* offsets = request->offsets;
    u8 odd = 0;
    if (request->lanes == ALL_LANES) {
#pragma GCC unroll 8
        for (int lane = 0; lane < 32; ++lane) {
            row[lane] = read_bits(bytes + offsets[lane], size);
            odd |= state[offsets[lane]] ^ SET;
        }
        return !odd;
    }
    EACH(lane, request->lanes) {
        row[lane] = read_bits(bytes + offsets[lane], size);
        odd |= state[offsets[lane]] ^ SET;
    }
    return !odd;
}

// The common case of a load: one region, with all that is read of it set. Returns false if this is not that case.
static bool read_row(u64* row, const Request* request, u32 skip, u32 size) {
    return request->only && BY_SIZE(size, read_lanes, row, request, skip);
}

// The common case of a store: one region, and no taint. Returns the lanes that changed anything.
INLINE u32 write_lanes(u32 size, const u64* row, const Request* request, u32 skip) {
    u8 *bytes = request->only->bytes + skip, *state = request->only->state + skip;
    u32 changed = 0;
    EACH(lane, request->lanes) {
        const u64 offset = request->offsets[lane], value = row[lane];
        changed |= (u32)(read_bits(bytes + offset, size) != (value & low_bits(8 * size))) << lane;
        write_bits(bytes + offset, size, value);
        write_bits(state + offset, size, 0x0101010101010101 * SET);
    }
    return changed;
}

static void load(Warp* warp, u32 lanes) {
    const Instruction* at = warp->at;
    Request request;
    locate_operand(warp, &request, lanes, at->size * at->outputs, at->access);
    u32 atomically = 0;
    EACH(lane, at->access == READ ? 0 : request.lanes) {
        Region* region = region_of(&request, lane);
        // In shared memory, volatile is mostly a way to go without __syncwarp. Only a tested load waits for a flag.
        if (at->is_volatile && !at->is_tested && region->space == SHARED) continue;
        acquire(warp, lane, region, request.offsets[lane]);
        warp->polled = MAX(warp->polled, region->space);
        atomically |= BIT(lane);
    }
    check_races(warp, &request, ~atomically, READ, 0, warp->launch->now);
    check_races(warp, &request, atomically, ATOMIC_READ, 0, warp->launch->now);
    for (u32 index = 0; index < at->outputs; ++index) {
        u64* row = warp->rows[outputs_of(warp, at)[index]];
        if (!warp->has_taint && read_row(row, &request, index * at->size, at->size)) {
            EACH(lane, at->is_signed ? lanes : 0) row[lane] = sign_extend(row[lane], 8 * at->size);
            continue;
        }
        EACH(lane, lanes) {
            u8 taint;
            const u64 value = read_value(warp, &request, lane, index * at->size, at->size, &taint);
            set_output(warp, index, lane, at->is_signed ? (u64)sign_extend(value, 8 * at->size) : value, taint);
        }
    }
}

static void release(Warp* warp, const Request* request, u32 lane, Knowledge own) {
    const Knowledge to_block = join(warp->launch, warp->knows[FENCED_IN_BLOCK][lane], own);
    const Knowledge to_device = join(warp->launch, warp->knows[FENCED_IN_DEVICE][lane], own);
    publish(warp, region_of(request, lane), request->offsets[lane], to_block, warp->at->block_scope ? 0 : to_device);
}

static void store(Warp* warp, u32 lanes) {
    const Instruction* at = warp->at;
    const u32 count = at->inputs - 1;
    Request request;
    locate_operand(warp, &request, lanes, at->size * count, at->access);
    u32 changed = 0;
    for (u32 index = 0; index < count; ++index) {
        const u64* row = warp->rows[inputs_of(warp, at)[1 + index]];
        if (request.only && !warp->has_taint) {
            changed |= BY_SIZE(at->size, write_lanes, row, &request, index * at->size);
            continue;
        }
        EACH(lane, request.lanes) {
            const u8 taint = input_taint(warp, 1 + index, lane);
            changed |= write_value(warp, &request, lane, index * at->size, at->size, row[lane], taint);
        }
    }
    check_races(warp, &request, lanes, at->access, ~changed, warp->launch->now);
    const Knowledge released = at->releases ? snapshot(warp, lanes) : 0;
    EACH(lane, at->access == WRITE ? 0 : request.lanes) release(warp, &request, lane, released);
}

// Runs an instruction's arithmetic on one set of values.
static u64 combine(const Instruction* at, u64 a, u64 b, u64 c) {
    Row rows[4];
    rows[1][0] = a;
    rows[2][0] = b;
    rows[3][0] = c;
    at->compute(rows, (const Slot[]){0, 1, 2, 3});
    return rows[0][0];
}

static void atomic(Warp* warp, u32 lanes) {
    const Instruction* at = warp->at;
    const u32 last = at->inputs - 1, now = warp->launch->now;
    const Knowledge released = at->releases ? snapshot(warp, lanes) : 0;
    Request request;
    locate_operand(warp, &request, lanes, at->size, at->access);
    EACH(lane, request.lanes) {
        Region* region = region_of(&request, lane);
        u8 old_taint = 0;
        const bool needs_old = at->mode != EXCH || at->acquires;
        const u64 old = needs_old ? read_value(warp, &request, lane, 0, at->size, &old_taint) : 0;
        const u64 value = combine(at, old, input(warp, 1, lane), input(warp, last, lane));
        const u8 taint = MAX(at->mode == EXCH ? 0 : old_taint, input_taint(warp, last, lane));
        const bool changes = write_value(warp, &request, lane, 0, at->size, value, taint);
        if (at->acquires && !changes) warp->polled = MAX(warp->polled, region->space);
        if (at->acquires) acquire(warp, lane, region, request.offsets[lane]);
        release(warp, &request, lane, released);
        if (at->outputs) set_output(warp, 0, lane, old, old_taint);
    }
    check_races(warp, &request, lanes, at->access, 0, now);
}

// The bytes move at once, but the write stays unordered with everything until its thread waits for it.
static void copy_async(Warp* warp, u32 lanes) {
    const u32 size = warp->at->size;
    u64 sources[32];
    u32 reading = 0, changed = 0, in_part = 0;
    Request to, from;
    locate_operand(warp, &to, lanes, size, WRITE);
    addresses_of(warp, 1, lanes, sources);
    if (warp->copy_count + 32 > warp->copy_room) {
        warp->copy_room = 2 * warp->copy_room + 32;
        warp->copies = allocated(warp->launch, realloc(warp->copies, warp->copy_room * sizeof(AsyncCopy)));
    }
    EACH(lane, to.lanes) {
        const u32 wanted = input(warp, 2, lane);
        reading |= (u32)(wanted > 0) << lane;
        in_part |= wanted > 0 && wanted < size;
    }
    if (in_part) count_request(warp, sources, reading, GLOBAL, size, true, &(u32){0});
    if (reading && !in_part) {
        locate(warp, &from, reading, GLOBAL, sources, size, READ);
        check_races(warp, &from, lanes, READ, 0, warp->launch->now);
    }
    EACH(lane, to.lanes) {
        const u32 wanted = MIN((u32)input(warp, 2, lane), size), piece = wanted % 4 ? 1 : 4;
        if (in_part) {
            locate_one(warp, &from, lane, GLOBAL, sources[lane], wanted, size);
            check_races(warp, &from, lanes, READ, 0, warp->launch->now);
        }
        for (u32 skip = 0; skip < size; skip += piece) {
            u8 taint = 0;
            const u64 value = skip < wanted ? read_value(warp, &from, lane, skip, piece, &taint) : 0;
            changed |= write_value(warp, &to, lane, skip, piece, value, taint);
        }
        warp->copies[warp->copy_count++] = (AsyncCopy){lane, warp->committed[lane], to.offsets[lane], size};
    }
    check_races(warp, &to, lanes, WRITE, ~changed, IN_FLIGHT);
}

// Completes all but each lane's `pending` newest groups. With -1, also the copies that are in no group yet.
static void await_copies(Warp* warp, u32 lanes, s64 pending) {
    const Region* shared = &warp->block->shared;
    u32 kept = 0;
    for (u32 index = 0; index < warp->copy_count; ++index) {
        const AsyncCopy copy = warp->copies[index];
        if (!(lanes & BIT(copy.lane)) || copy.group + pending >= warp->committed[copy.lane]) {
            warp->copies[kept++] = copy;
            continue;
        }
        Stamp* stamp = shared->current[WRITE]->cells[copy.offset >> shared->cell_bits];
        for (const Stamp* end = stamp + 2 * (copy.size >> shared->cell_bits); stamp < end; ++stamp) {
            const bool is_own = stamp->block == warp->block->number && stamp->thread == 32 * warp->index + copy.lane;
            if (is_own && stamp->time == IN_FLIGHT) stamp->time = warp->launch->now;
        }
    }
    warp->copy_count = kept;
}

typedef struct {
    u64 pending : 31, expected : 31, is_unseen : 1, phase : 1;  // unseen until someone has waited for the last phase
} Mbarrier;

// Arrivals are published in the barrier's second word, and move to its first, where waiters look, as a phase ends.
static void mbarrier(Warp* warp, u32 lanes) {
    const Mode mode = warp->at->mode;
    const bool tests = mode == TEST_WAIT || mode == TEST_PARITY;
    if (mode == ARRIVE_COPIES || mode == ARRIVE_COPIES_NOINC) await_copies(warp, lanes, -1);
    const Knowledge released = tests || mode == INIT ? 0 : snapshot(warp, lanes);
    Request request;
    locate_operand(warp, &request, lanes, 8, tests ? ATOMIC_READ : WRITE);
    EACH(lane, request.lanes) {
        Region* region = region_of(&request, lane);
        const u64 argument = input(warp, 1, lane), offset = request.offsets[lane];
        u8 taint = 0;
        u64 result = mode == INIT ? 0 : read_value(warp, &request, lane, 0, 8, &taint);
        Mbarrier state = BIT_CAST(u64, Mbarrier, result);
        use(warp, taint);
        if (mode == INIT) {
            state.pending = state.expected = argument;
        } else if (tests) {
            result = state.phase != (mode == TEST_PARITY ? argument & 1 : argument >> 63);
            if (result) acquire(warp, lane, region, offset);
            if (result) state.is_unseen = false;
            if (!result) warp->polled = MAX(warp->polled, SHARED);
        } else {
            if (state.is_unseen) report(warp->launch, finding_at(warp, lane, "missing_wait"));
            publish(warp, region, offset + 4, released, 0);
            if (mode == ARRIVE_DROP) state.expected -= argument;
            if (mode != ARRIVE_COPIES && (state.pending -= argument) == 0) {
                publish(warp, region, offset, published_at(warp, region, offset + 4).to_block, 0);
                state = (Mbarrier){state.expected, state.expected, true, !state.phase};
            }
        }
        const u32 changed = write_value(warp, &request, lane, 0, 8, BIT_CAST(Mbarrier, u64, state), 0);
        check_races(warp, &request, BIT(lane), mode == INIT ? WRITE : ATOMIC_WRITE, ~changed, warp->launch->now);
        if (warp->at->outputs) set_output(warp, 0, lane, result, 0);
    }
}
