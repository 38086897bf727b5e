// Runs a grid on one thread of the host, a warp at a time, and always in the same order.
//
// The parts are compiled as one unit, so that the checks of each access are inlined.
#include "state.h"
#include "order.c"
#include "counts.c"
#include "memory.c"
#include "printf.c"
#include "matrix.c"
#include "collectives.c"

// Lanes let others run after this many turns of a loop, or much sooner if each turn polls memory.
enum { PATIENCE = 1 << 16, POLL_COST = PATIENCE / 16 };
// The clock that kernels read is no measure of anything. It runs fast so that waits on it end soon.
enum { CLOCK_STEP = 1 << 14 };

// Of this thread's own work, so that a busy machine does not make a kernel look endless.
static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

// A launch that may give up does so early, once its pace through its blocks and its buffers is clearly too slow.
static bool is_late(const Launch* launch) {
    const Operation* operation = launch->operation;
    const double spent = (seconds_now() - launch->started) / operation->seconds;
    const double blocks = (double)operation->grid[0] * operation->grid[1] * operation->grid[2];
    const double done = MAX(launch->blocks_ended / blocks, (launch->bytes_read + 1.0) / (launch->bytes_to_read + 1));
    return spent > 1 || (operation->gives_up && spent > 0.1 && spent > 1.25 * done);
}

static void check_deadline(Warp* warp, u32 lanes) {
    Launch* launch = warp->launch;
    if (++launch->ticks % 1024 == 0 && (is_late(launch) || launch->now > IN_FLIGHT - BIT(28))) {
        stop(launch, finding_at(warp, FIRST(lanes), "time_limit"));
    }
}

static void spread_taint(Warp* warp, u32 lanes) {
    const Instruction* at = warp->at;
    EACH(lane, lanes) {
        u8 taint = 0;
        bool is_decided = false;  // by a clean operand, whatever the other is
        for (int index = 0; index < at->inputs; ++index) {
            const u8 own = input_taint(warp, index, lane);
            const u64 value = input(warp, index, lane);
            const bool is_dropped = at->mode == SELP && index == (input(warp, 2, lane) & 1);
            is_decided |= !own && ((at->mode == AND && value == 0) || (at->mode == OR && value & 1));
            if (!is_dropped) taint = MAX(taint, own);
        }
        for (int index = 0; index < at->outputs; ++index) {
            warp->taint[outputs_of(warp, at)[index]][lane] = is_decided ? 0 : taint;
        }
    }
}

// Arithmetic runs in all 32 lanes, as vector instructions. Lanes that took no part then get their values back.
static inline void compute(Warp* warp, u32 lanes) {
    const Instruction* at = warp->at;
    const Slot* operands = outputs_of(warp, at);
    const u32 idle = warp->live & ~lanes;
    Row before[4];
    if (warp->has_taint) spread_taint(warp, lanes);
    for (int index = 0; idle && index < at->outputs; ++index) {
        memcpy(before[index], warp->rows[operands[index]], sizeof(Row));
    }
    at->compute(warp->rows, operands);
    for (int index = 0; idle && index < at->outputs; ++index) {
        u64* row = warp->rows[operands[index]];
        for (u64 lane = 0; lane < 32; ++lane) row[lane] = (u64)idle >> lane & 1 ? before[index][lane] : row[lane];
    }
}

static inline u32 guarded(Warp* warp, u32 active) {
    const u64* predicate = warp->rows[warp->at->guard];
    u64 lanes = 0;
    for (u64 lane = 0; lane < 32; ++lane) lanes |= (predicate[lane] & 1) << lane;
    EACH(lane, warp->has_taint ? active : 0) use(warp, warp->taint[warp->at->guard][lane]);
    return active & (warp->at->negated ? ~lanes : lanes);
}

// At the end of a turn of a loop: whether these lanes should now let others run.
static bool yields(Warp* warp, u32 lanes) {
    const Space polled = warp->polled;
    check_deadline(warp, lanes);
    warp->polled = GENERIC;
    warp->patience -= polled ? POLL_COST : 1;
    if (warp->patience > 0) return false;
    warp->patience = PATIENCE;
    warp->yielded |= lanes;
    warp->block->stalled |= polled != SHARED;
    return true;
}

static void run_instruction(Warp* warp, u32 lanes) {
    const Instruction* at = warp->at;
    Finding ending;
    switch (at->op) {
        case LOAD:
            return load(warp, lanes);
        case STORE:
            return store(warp, lanes);
        case ATOMIC:
            return atomic(warp, lanes);
        case FENCE:
            return fence(warp, lanes);
        case COPY_ASYNC:
            return copy_async(warp, lanes);
        case COMMIT_COPIES:
            EACH(lane, lanes) warp->committed[lane] += 1;
            return;
        case AWAIT_COPIES:
            return await_copies(warp, lanes, at->offset[0]);
        case MBARRIER:
            return mbarrier(warp, lanes);
        case ACTIVE_MASK:
            EACH(lane, lanes) set_output(warp, 0, lane, lanes, 0);
            return;
        case CLOCK:
            warp->launch->clock += CLOCK_STEP;
            EACH(lane, lanes) set_output(warp, 0, lane, warp->launch->clock, 0);
            return;
        case PRINT:
            EACH(lane, lanes) print(warp, lane);
            return;
        default:
            ending = finding_at(warp, FIRST(lanes), at->op == REFUSE ? "refusal" : at->mode ? "assertion" : "trap");
            ending.buffer = at->target;
            stop(warp->launch, ending);
    }
}

// Runs lanes that are at one instruction, until they part, wait, or catch up with other lanes at `rejoin`.
static void run_lanes(Warp* warp, u32 active, u32 pc, u32 rejoin) {
    while (pc < rejoin) {
        const Instruction* at = warp->at = &warp->launch->kernel->code[pc++];
        const u32 lanes = at->guard ? guarded(warp, active) : active;
        if (at->op == BRANCH && at->guard) {
            counts_of(warp)->branches += 1;
            counts_of(warp)->divergent_branches += lanes && lanes != active;
        }
        if (!lanes) continue;
        if (at->op == COMPUTE) {
            compute(warp, lanes);
        } else if (at->op == BRANCH) {
            if ((at->target < pc && yields(warp, lanes)) || lanes != active) {
                set_lanes(warp->pc, lanes, at->target);
                active &= ~lanes;
                break;
            }
            pc = at->target;
        } else if (at->op == EXIT || at->op >= BARRIER) {
            set_lanes(warp->pc, lanes, pc - 1);
            if (at->op == EXIT) warp->live &= ~lanes;
            if (at->op == BARRIER) arrive_at_barrier(warp, lanes);
            if (at->op > BARRIER) warp->gathering |= lanes;
            active &= ~lanes;
            break;
        } else {
            run_instruction(warp, lanes);
        }
    }
    set_lanes(warp->pc, active, pc);
}

// The lanes that are furthest behind go first. The translator has ordered the code so that this reunites them.
static bool run_warp(Warp* warp) {
    warp->yielded = 0;
    for (bool ran = false;; ran = true) {
        const u32 ready = warp->live & ~(warp->at_barrier | warp->gathering | warp->yielded);
        if (!ready) return ran;
        u32 pc = ~0u, rejoin = ~0u, active = 0;
        for (u32 lane = 0; lane < 32; ++lane) pc = MIN(pc, ready >> lane & 1 ? warp->pc[lane] : ~0u);
        for (u32 lane = 0; lane < 32; ++lane) active |= ready & (u32)(warp->pc[lane] == pc) << lane;
        EACH(lane, ready & ~active) rejoin = MIN(rejoin, warp->pc[lane]);
        run_lanes(warp, active, pc, rejoin);
        check_deadline(warp, active);
        run_complete_groups(warp);
    }
}

// Returns whether the block has ended. If not, it should run again after the others.
static bool run_block(Launch* launch, Block* block) {
    launch->running = block;
    for (block->stalled = false; !block->stalled;) {
        bool ran = false, live = false;
        for (Warp* warp = block->warps; warp < block->warps + launch->warps; ++warp) {
            ran |= run_warp(warp);
            open_barriers(block);
            live |= warp->live != 0;
        }
        if (!live) {
            forget_deferred(launch);
            launch->blocks_ended += 1;
            launch->settled += block->number == launch->settled && !launch->nodes;
            return true;
        }
        if (!ran) stop_deadlocked(block);
    }
    stamp_deferred(launch);
    return false;
}

static u64 coordinate(u64 index, const u64 sizes[3], u64 axis) {
    return axis == 0 ? index % sizes[0] : axis == 1 ? index / sizes[0] % sizes[1] : index / sizes[0] / sizes[1];
}

static u64 constant_value(const Warp* warp, Constant constant, u32 lane) {
    const Operation* operation = warp->launch->operation;
    u64 value = constant.value;
    switch (constant.source) {
        case VARIABLE:
            return operation->variables[value];
        case PARAMETER:
            memcpy(&value, operation->parameters + value, MIN(8, operation->parameter_bytes - value));
            return value;
        case TID:
            return coordinate(32 * warp->index + lane, operation->block, value);
        case NTID:
            return operation->block[value];
        case CTAID:
            return coordinate(warp->block->number - operation->first_block, operation->grid, value);
        case NCTAID:
            return operation->grid[value];
        case LANEID:
            return lane;
        case WARPID:
            return warp->index;
        case LANES_BELOW:
            return low_bits(lane + value);
        case LANES_FROM:
            return (u32)~low_bits(lane + value);
        case LANEMASK_EQ:
            return BIT(lane);
        case DYNAMIC_SHARED:
            return operation->dynamic_shared;
        case GRID_BARRIER:
            return (u32)(operation->grid_barrier >> value);
        default:
            return value;
    }
}

static void make_region(Launch* launch, Region* region, Space space, u64 size) {
    *region = (Region){.size = size, .space = space, .cell_bits = 2, .zone_bits = 58 - __builtin_clzll(size | 64)};
    region->bytes = allocated(launch, calloc(2, size + 1));
    region->state = region->bytes + size;
}

// Starts the grid's next block, in the memory of one that has ended if there is one.
static void start_block(Launch* launch, Block** place) {
    const Kernel* kernel = launch->kernel;
    const bool is_new = !*place;
    if (is_new) *place = allocated(launch, calloc(1, sizeof(Block) + launch->warps * sizeof(Warp)));
    Block* block = *place;
    if (is_new) {
        make_region(launch, &block->shared, SHARED, kernel->shared->start + launch->operation->dynamic_shared);
        make_region(launch, &block->local, LOCAL, (u64)launch->threads * kernel->local_bytes);
    }
    block->number = launch->operation->first_block + launch->operation->started_blocks++;
    block->open_barriers = 0;
    memset(block->barriers, 0, sizeof block->barriers);
    memset(block->shared.state, UNSET, block->shared.size);
    for (const SharedVariable* one = kernel->shared; one < kernel->shared + kernel->shared_count; ++one) {
        if (!one->is_zeroed) continue;
        memset(block->shared.bytes + one->start, 0, one->size);
        memset(block->shared.state + one->start, SET, one->size);
    }
    memset(block->local.state, UNSET, block->local.size);
    for (u32 index = 0; index < launch->warps; ++index) {
        Warp* warp = &block->warps[index];
        if (is_new) {
            *warp = (Warp){launch, block, index, .launched = low_bits(MIN(launch->threads - 32 * index, 32))};
            warp->rows = allocated(launch, calloc(kernel->rows, sizeof(Row) + sizeof *warp->taint));
            warp->taint = (void*)(warp->rows + kernel->rows);
        }
        warp->live = warp->launched;
        warp->patience = PATIENCE;
        warp->has_taint = warp->copy_count = 0;
        memset(warp->pc, 0, sizeof warp->pc);
        memset(warp->last_store, 0, sizeof warp->last_store);
        memset(warp->knows, 0, sizeof warp->knows);
        for (u32 row = 0; row < kernel->constant_count; ++row) {
            const Constant constant = kernel->constants[row];
            if (!is_new && constant.source != CTAID) continue;
            const bool varies = constant.source == TID || constant.source >= LANEID;
            u64* values = warp->rows[row];
            for (u32 lane = 0; lane < 32; ++lane) {
                values[lane] = varies || !lane ? constant_value(warp, constant, lane) : values[0];
            }
        }
    }
}

// One block runs at a time, to its end. Only when blocks stall do more become resident, twice as many each round.
static void run_grid(Launch* launch) {
    Operation* operation = launch->operation;
    const u64 total = operation->grid[0] * operation->grid[1] * operation->grid[2];
    Block** blocks = launch->blocks = allocated(launch, calloc(operation->resident_blocks, sizeof(Block*)));
    launch->depth = (WHO_BITS + 64 - __builtin_clzll(total) + NODE_BITS - 1) / NODE_BITS;
    for (u64 resident = 0; resident || operation->started_blocks < total;) {
        u64 kept = 0;
        for (u64 index = 0; index < resident; ++index) {
            Block* block = blocks[index];
            if (run_block(launch, block)) continue;
            blocks[index] = blocks[kept];
            blocks[kept++] = block;
        }
        const u64 room = MIN(2 * kept + 1, operation->resident_blocks);
        for (resident = kept; resident < room && operation->started_blocks < total;) {
            start_block(launch, &blocks[resident]);
            resident += !run_block(launch, blocks[resident]);
        }
    }
}

static Launch* new_launch(Operation* operation) {
    Launch* launch = calloc(1, sizeof(Launch));
    if (!launch) abort();
    launch->operation = operation;
    launch->now = launch->node_count = 1;
    launch->settled = operation->first_block;
    launch->horizon = operation->concurrent_count ? operation->concurrent[0][0] : operation->first_block;
    return launch;
}

EXPORT void run_kernel(Operation* operation) {
    Launch* launch = new_launch(operation);
    launch->kernel = operation->kernel;
    launch->threads = operation->block[0] * operation->block[1] * operation->block[2];
    launch->warps = (launch->threads + 31) / 32;
    launch->started = seconds_now();
    if (!setjmp(launch->stop)) {
        make_region(launch, &launch->parameters, PARAM, operation->parameter_bytes);
        memcpy(launch->parameters.bytes, operation->parameters, operation->parameter_bytes);
        memset(launch->parameters.state, SET, operation->parameter_bytes);
        run_grid(launch);
    }
    fflush(stdout);
    for (u64 index = 0; launch->blocks && index < operation->resident_blocks && launch->blocks[index]; ++index) {
        Block* block = launch->blocks[index];
        for (Warp* warp = block->warps; warp < block->warps + launch->warps; ++warp) {
            free(warp->rows);
            free(warp->copies);
        }
        forget_histories(&block->shared);
        free(block->shared.bytes);
        free(block->local.bytes);
        free(block);
    }
    free(launch->parameters.bytes);
    free(launch->blocks);
    free(launch->nodes);
    free(launch);
}

// One side of a copy or fill. One that the host waits for is over before anything else starts, so it needs no stamp.
EXPORT void check_transfer(Operation* operation, u32 window, u64 offset, u64 size, bool writes, bool host_waits) {
    Launch* launch = new_launch(operation);
    Block block = {.number = operation->first_block};
    const Instruction at = {0};
    const Warp warp = {launch, &block, .at = &at};
    const Request request = {1, size, &operation->device->regions[window], .offsets = {offset}};
    if (size && !setjmp(launch->stop)) check_races(&warp, &request, 1, writes ? WRITE : READ, 0, !host_waits);
    free(launch);
}

EXPORT Device* new_device(void) { return calloc(1, sizeof(Device)); }

// Returns the address by which kernels know it, which for mapped memory is the host's.
EXPORT u64 add_region(Device* device, u32 window, u8* bytes, u8* state, u64 size, bool is_mapped) {
    const u64 address = is_mapped ? (u64)bytes : WINDOW_START(window);
    device->regions[window] = (Region){bytes, state, size, address, GLOBAL, window, .cell_bits = 2};
    if (is_mapped) device->mapped[device->mapped_count++] = window;
    return address;
}

EXPORT void free_region(Device* device, u32 window) {
    forget_histories(&device->regions[window]);
    device->regions[window].bytes = 0;
    for (u32 index = 0; index < device->mapped_count; ++index) {
        if (device->mapped[index] == window) device->mapped[index] = device->mapped[--device->mapped_count];
    }
}

EXPORT void free_device(Device* device) {
    for (Region* region = device->regions; region < device->regions + WINDOWS; ++region) {
        if (region->bytes) forget_histories(region);
    }
    free(device);
}

EXPORT u32 window_at(Device* device, u64 address) {
    const Region* region = region_at(device, address);
    return region ? region->window : 0;
}

// For the program that is being loaded: see cudart.c.
EXPORT void* kernel_ladder_offered_handler;
