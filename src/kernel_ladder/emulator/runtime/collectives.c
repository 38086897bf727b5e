// Instructions at which threads wait for each other: a block's barriers, and a warp's shuffles, votes and the like.
#include "state.h"

static const Instruction* instruction_of(const Warp* warp, u32 lane) {
    return &warp->launch->kernel->code[warp->pc[lane]];
}

// Whether `to` follows `from` in the flow of control, and is in no loop with it.
static bool lies_beyond(const Kernel* kernel, u32 from, u32 to) {
    if (to <= from) return false;
    for (u32 pc = to; pc < kernel->length; ++pc) {
        if (kernel->code[pc].op == BRANCH && kernel->code[pc].target <= from) return false;
    }
    bool reached[to + 2];
    memset(reached, 0, sizeof reached);
    reached[from] = true;
    for (u32 pc = from; pc < to; ++pc) {
        const Instruction* at = &kernel->code[pc];
        if (reached[pc] && at->op == BRANCH && at->target <= to) reached[at->target] = true;
        if (reached[pc] && (at->guard || (at->op != BRANCH && at->op != EXIT))) reached[pc + 1] = true;
    }
    return reached[to];
}

// Nobody waits for a thread that has exited, so an early return is right. But one that went round the meeting place,
// and stored something beyond it, has skipped it.
static void check_absent(const Warp* absent, u32 lanes, const Instruction* at, Finding finding) {
    const Kernel* kernel = absent->launch->kernel;
    u32 cleared = 0;
    EACH(lane, lanes) {
        const u32 pc = absent->last_store[lane];
        if (pc != cleared && lies_beyond(kernel, at - kernel->code, pc)) {
            const u32 thread = 32 * absent->index + lane;
            report(absent->launch, involving(finding, absent->block->number, thread, kernel->code[pc].line));
            return;
        }
        cleared = pc;
    }
}

static void leave_barrier(Block* block, Barrier* barrier, bool is_whole) {
    Launch* launch = block->warps->launch;
    const Mode mode = barrier->first->mode;
    u32 waiting = 0, ayes = 0;
    for (Warp* warp = block->warps; mode >= AND && mode != ARRIVE && warp < block->warps + launch->warps; ++warp) {
        EACH(lane, barrier->waiting[warp->index]) {
            warp->at = instruction_of(warp, lane);
            use(warp, input_taint(warp, 2, lane));
            waiting += 1;
            ayes += input(warp, 2, lane) & 1;
        }
    }
    const u32 result = mode == POPC ? ayes : mode == AND ? ayes == waiting : ayes > 0;
    const Finding skipped = {.kind = "skipped_barrier",
                             .line = barrier->first->line,
                             .block = block->number,
                             .thread = barrier->first_thread};
    if (is_whole) order_block(launch, block);
    for (Warp* warp = block->warps; warp < block->warps + launch->warps; ++warp) {
        const u32 lanes = barrier->waiting[warp->index];
        if (is_whole) {
            check_absent(warp, warp->launched & ~barrier->arrived[warp->index], barrier->first, skipped);
            memset(warp->last_store, 0, sizeof warp->last_store);
        }
        for (int which = 0; which < KNOWLEDGES; ++which) teach(warp, which, lanes, barrier->knows[which]);
        EACH(lane, lanes) {
            warp->at = instruction_of(warp, lane);
            if (warp->at->outputs) set_output(warp, 0, lane, result, 0);
            ++warp->pc[lane];
        }
        warp->at_barrier &= ~lanes;
    }
    *barrier = (Barrier){0};
}

// A barrier with a count takes whole warps. One without takes every thread that has not exited.
static void open_barriers(Block* block) {
    const Launch* launch = block->warps->launch;
    EACH(number, block->open_barriers) {
        Barrier* barrier = &block->barriers[number];
        u32 arrived = 0, missing = 0;
        for (u32 index = 0; index < launch->warps; ++index) {
            const bool is_missing = block->warps[index].live & ~barrier->arrived[index];
            missing += is_missing;
            arrived += !is_missing && barrier->arrived[index];
        }
        if (barrier->expected ? 32 * arrived >= barrier->expected : !missing) {
            block->open_barriers &= ~BIT(number);
            leave_barrier(block, barrier, !barrier->expected);
        }
    }
}

// The inputs are the barrier's number, the count of threads or 0, and for a vote the predicate.
static void arrive_at_barrier(Warp* warp, u32 lanes) {
    const Instruction* at = warp->at;
    const u32 leader = FIRST(lanes), number = input(warp, 0, leader) % 16;
    Barrier* barrier = &warp->block->barriers[number];
    if (!barrier->first) {
        *barrier = (Barrier){at, 32 * warp->index + leader, input(warp, 1, leader)};
        warp->block->open_barriers |= BIT(number);
    } else if (at != barrier->first && at->aligned && barrier->first->aligned && !barrier->expected) {
        const Finding finding = finding_at(warp, leader, "divergent_barrier");
        report(warp->launch, involving(finding, finding.block, barrier->first_thread, barrier->first->line));
    }
    for (int which = 0; warp->launch->nodes && which < KNOWLEDGES; ++which) {
        barrier->knows[which] = pooled(warp, which, lanes, barrier->knows[which]);
    }
    if (barrier->expected)
        barrier->knows[ACQUIRED] = join(warp->launch, barrier->knows[ACQUIRED], snapshot(warp, lanes));
    barrier->arrived[warp->index] |= lanes;
    if (at->mode == ARRIVE) {
        EACH(lane, lanes) warp->pc[lane] += 1;
        open_barriers(warp->block);  // before this warp can arrive again
    } else {
        barrier->waiting[warp->index] |= lanes;
        warp->at_barrier |= lanes;
    }
}

static u32 mask_of(const Warp* warp, u32 lane) {
    const Instruction* at = instruction_of(warp, lane);
    return warp->rows[inputs_of(warp, at)[at->inputs - 1]][lane];
}

static void shuffle(Warp* warp, u32 lane, u32 group, const u64 values[32], const u8 taint[32]) {
    const Mode mode = warp->at->mode;
    const s32 step = input(warp, 1, lane) & 31, limits = input(warp, 2, lane), segment = limits >> 8 & 31;
    const s32 first = lane & segment, bound = first | (limits & 31 & ~segment);
    const s32 wanted = mode == UP     ? (s32)lane - step
                       : mode == DOWN ? (s32)lane + step
                       : mode == BFLY ? (s32)lane ^ step
                                      : first | (step & ~segment);
    const bool in_range = mode == UP ? wanted >= bound : wanted <= bound;
    const u32 source = in_range ? (u32)wanted : lane;
    if (group & BIT(source)) {
        set_output(warp, 0, lane, values[source], MAX(taint[source], input_taint(warp, 1, lane)));
    } else {
        const Finding finding = finding_at(warp, lane, "absent_lane");
        const u8 origin = new_origin(warp->launch, involving(finding, finding.block, 32 * warp->index + source, -1));
        set_output(warp, 0, lane, 0, origin);
    }
    set_output(warp, 1, lane, in_range, 0);
}

// Shuffles, votes, matches and reductions. Lanes may have come to them by different instructions of the same kind.
static void exchange(Warp* warp, u32 group) {
    const Instruction* at = warp->at;
    u64 values[32], total = 0;
    u8 taint[32], any_taint = 0;
    u32 ayes = 0;
    EACH(lane, group) {
        warp->at = instruction_of(warp, lane);
        values[lane] = input(warp, 0, lane) & low_bits(8 * at->size);
        taint[lane] = input_taint(warp, 0, lane);
        any_taint = MAX(any_taint, taint[lane]);
        ayes |= (values[lane] & 1) << lane;
        if (at->op == REDUCE) total = lane == FIRST(group) ? values[lane] : combine(at, total, values[lane], 0);
    }
    if (at->op == VOTE) {
        const bool all = ayes == group, any = ayes != 0;
        total = at->mode == BALLOT ? ayes : at->mode == ALL ? all : at->mode == ANY ? any : all || !any;
    }
    EACH(lane, group) {
        warp->at = instruction_of(warp, lane);
        if (at->op == SHUFFLE) {
            shuffle(warp, lane, group, values, taint);
        } else if (at->op == MATCH) {
            u32 equal = 0;
            EACH(other, group) equal |= (u32)(values[other] == values[lane]) << other;
            set_output(warp, 0, lane, at->mode == ANY || equal == group ? equal : 0, any_taint);
            set_output(warp, 1, lane, equal == group, any_taint);
        } else {
            set_output(warp, 0, lane, total, any_taint);
        }
    }
}

static void run_together(Warp* warp, u32 group, u32 mask) {
    const Op op = warp->at->op;
    if (warp->at->aligned && group != ALL_LANES) {
        const Finding finding = finding_at(warp, FIRST(group), "partial_warp");
        stop(warp->launch, involving(finding, finding.block, 32 * warp->index + FIRST(~group), -1));
    }
    const u32 named = mask & warp->launched;
    if (named != group) check_absent(warp, named & ~group, warp->at, finding_at(warp, FIRST(group), "skipped_sync"));
    meet(warp, op == SYNC_WARP ? &warp->synced : &warp->exchanged, named);
    // What one lane has acquired passes through a shuffle too: cooperative groups rely on that.
    for (int which = 0; warp->launch->nodes && which < KNOWLEDGES; ++which) {
        teach(warp, which, group, pooled(warp, which, group, 0));
    }
    if (op >= SHUFFLE && op <= REDUCE) exchange(warp, group);
    if (op == LDMATRIX) ldmatrix(warp);
    if (op == MOVMATRIX) movmatrix(warp);
    if (op == WMMA_LOAD || op == WMMA_STORE) move_fragment(warp);
    if (op == MMA) mma(warp);
}

// The lanes that wait at the same kind of instruction as this one, with the same mask.
static u32 group_of(const Warp* warp, u32 leader) {
    const Instruction* at = instruction_of(warp, leader);
    const u32 mask = mask_of(warp, leader);
    const u64* masks = warp->rows[inputs_of(warp, at)[at->inputs - 1]];
    u32 group = 0, differences = 0;
    for (u32 lane = 0; lane < 32; ++lane) differences |= (warp->pc[lane] ^ warp->pc[leader]) | (masks[lane] ^ mask);
    if (!differences) return warp->gathering & mask;  // the usual case, and much quicker to tell
    EACH(lane, warp->gathering & mask) {
        const Instruction* own = instruction_of(warp, lane);
        const bool alike = own->op == at->op && own->mode == at->mode && own->compute == at->compute && !at->aligned;
        if ((own == at || alike) && mask_of(warp, lane) == mask) group |= BIT(lane);
    }
    return group;
}

static void run_complete_groups(Warp* warp) {
    for (u32 left = warp->gathering; left;) {
        const u32 leader = FIRST(left), mask = mask_of(warp, leader), group = group_of(warp, leader);
        warp->at = instruction_of(warp, leader);
        if (!(mask & BIT(leader))) stop(warp->launch, finding_at(warp, leader, "not_in_mask"));
        left &= ~group;
        if (group != (mask & warp->live)) continue;
        run_together(warp, group, mask);
        EACH(lane, group) warp->pc[lane] += 1;
        warp->gathering &= ~group;
    }
}

// Every thread of the block waits. Names one of them, and one that waits elsewhere.
static _Noreturn void stop_deadlocked(Block* block) {
    Launch* launch = block->warps->launch;
    Warp *warp = block->warps, *end = warp + launch->warps;
    while (!warp->live) ++warp;
    for (Warp* other = end - 1; other >= block->warps; --other) warp = other->gathering ? other : warp;
    const u32 leader = FIRST(warp->gathering ? warp->gathering : warp->live);
    warp->at = instruction_of(warp, leader);
    const Finding finding = finding_at(warp, leader, "deadlock");
    for (const Warp* other = warp; other < end; ++other) {
        EACH(lane, warp->gathering ? mask_of(warp, leader) & warp->live & ~group_of(warp, leader) : other->live) {
            const Instruction* at = instruction_of(other, lane);
            if (at == warp->at && !warp->gathering) continue;
            stop(launch, involving(finding, block->number, 32 * other->index + lane, at->line));
        }
    }
    stop(launch, finding);
}
