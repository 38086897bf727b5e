// Tensor cores: mma, wmma, ldmatrix and movmatrix. The lanes of a warp hold a matrix between them, as fragments.
#include "state.h"

enum { MAX_ELEMENTS = 1024 };
static const u8 ELEMENT_BITS[] = {[S4] = 4,    [U4] = 4,    [S8] = 8,   [U8] = 8,   [F16] = 16,
                                  [BF16] = 16, [TF32] = 32, [F32] = 32, [S32] = 32, [F64] = 64};

typedef struct {
    Mode role;
    Element element;
    u32 rows, columns, bits, per_register, registers;
    bool has_taint;
    u64 values[MAX_ELEMENTS];  // row-major
    u8 taint[MAX_ELEMENTS];
} Matrix;

static void set_element(Matrix* matrix, Element element) {
    matrix->element = element;
    matrix->bits = ELEMENT_BITS[element];
    matrix->per_register = MAX(32 / matrix->bits, 1);
    matrix->registers = matrix->rows * matrix->columns / 32 / matrix->per_register;
}

static void shape(Matrix* matrix, const Instruction* at, Mode role, Element element) {
    matrix->role = role;
    matrix->rows = role == MATRIX_B ? at->k : at->m;
    matrix->columns = role == MATRIX_A ? at->k : at->n;
    set_element(matrix, element);
    matrix->has_taint = false;
    memset(matrix->taint, 0, matrix->rows * matrix->columns);
}

// Every shape is made of small tiles, over which 8 groups of 4 lanes lie. So a lane's `index`th element is at
// first + lane / 4 * by_group + lane % 4 * by_member.
typedef struct {
    u32 first, by_group, by_member;
} Places;

// Groups lie along the rows of A and the columns of B. Tiles are stacked in pairs, to make the 16 rows of an mma's A.
// wmma's 8 x 32 is its 32 x 8 transposed, so there B takes the part of A.
static Places places_of(const Matrix* matrix, u32 index) {
    const u32 run = matrix->role == MATRIX_C ? 2 : matrix->per_register, width = matrix->columns;
    const bool is_turned = matrix->role == MATRIX_B || (matrix->role == MATRIX_C && width == 32);
    const u32 paired = is_turned ? width == 32 : matrix->rows > 8, tile = index >> FIRST(run), stack = tile >> paired;
    const u32 across = (is_turned ? matrix->rows : width) >> FIRST(4 * run);
    const u32 line = 8 * (stack >> FIRST(across) << paired | (tile & paired));
    const u32 along = (stack & (across - 1)) * 4 * run + (index & (run - 1));
    return is_turned ? (Places){along * width + line, 1, run * width} : (Places){line * width + along, width, run};
}

#define EACH_PLACE(lane, place, places)                                                         \
    for (u64 group = 0, start = (places).first; group < 8; ++group, start += (places).by_group) \
    _Pragma("GCC unroll 4") for (u64 member = 0, lane = 4 * group, place = start; member < 4;   \
                                 ++member, ++lane, place += (places).by_member)

static void gather(const Warp* warp, Matrix* matrix, u32 first_input) {
    const u64 mask = low_bits(matrix->bits);
    for (u32 from = 0; from < matrix->registers; ++from) {
        const Slot slot = inputs_of(warp, warp->at)[first_input + from];
        const u64* row = warp->rows[slot];
        for (u32 part = 0; part < matrix->per_register; ++part) {
            const Places places = places_of(matrix, from * matrix->per_register + part);
            const u32 shift = part * matrix->bits;
            EACH_PLACE(lane, place, places) matrix->values[place] = row[lane] >> shift & mask;
            if (!warp->has_taint) continue;
            EACH_PLACE(lane, place, places) matrix->has_taint |= matrix->taint[place] = warp->taint[slot][lane];
        }
    }
}

static void set_outputs(Warp* warp, u32 output, const u64 values[32], const u8 taint[32]) {
    u8 any = warp->has_taint;
    for (u32 lane = 0; lane < 32; ++lane) any |= taint[lane];
    memcpy(warp->rows[outputs_of(warp, warp->at)[output]], values, sizeof(Row));
    EACH(lane, any ? ALL_LANES : 0) set_output(warp, output, lane, values[lane], taint[lane]);
}

// A wmma fragment of half has more registers than it needs, and repeats itself.
static void scatter(Warp* warp, const Matrix* matrix) {
    for (u32 to = 0; to < warp->at->outputs; ++to) {
        u64 values[32] = {0};
        u8 taint[32] = {0};
        for (u32 part = 0; part < matrix->per_register; ++part) {
            const Places places = places_of(matrix, to % matrix->registers * matrix->per_register + part);
            const u32 shift = part * matrix->bits;
            EACH_PLACE(lane, place, places) values[lane] |= matrix->values[place] << shift;
            if (!matrix->has_taint) continue;
            EACH_PLACE(lane, place, places) taint[lane] = MAX(taint[lane], matrix->taint[place]);
        }
        set_outputs(warp, to, values, taint);
    }
}

INLINE double number(Element element, u64 bits) {
    switch (element) {
        case S4:
        case S8:
        case S32:
            return sign_extend(bits, ELEMENT_BITS[element]);
        case F16:
            return from_f16(bits);
        case BF16:
            return from_bf16(bits);
        case TF32:
            return from_f32(bits & 0xFFFFE000);
        case F32:
            return from_f32(bits);
        case F64:
            return from_f64(bits);
        default:
            return bits;
    }
}

INLINE void numbers_of(Element element, const Matrix* matrix, double* restrict numbers) {
    for (u32 first = 0; first < matrix->rows * matrix->columns; first += 32) {
        for (u64 place = 0; place < 32; ++place)
            (numbers + first)[place] = number(element, (matrix->values + first)[place]);
    }
}

INLINE u64 accumulator_bits(Element element, double value, bool saturates) {
    if (element == S32) return (u32)(s64)(saturates ? CLAMP(value, INT32_MIN, INT32_MAX) : value);
    return element == F16 ? to_f16(value) : to_f64(value);
}

// 4 rows and 8 columns of the sums, which stay in registers.
static void multiply_tile(const double* a, const double* b, double* c, u64 n, u64 k) {
    double sums[4][8];
    for (u64 row = 0; row < 4; ++row) memcpy(sums[row], c + row * n, sizeof *sums);
    for (u64 step = 0; step < k; ++step) {
#pragma GCC unroll 4
        for (u64 row = 0; row < 4; ++row) {
            for (u64 column = 0; column < 8; ++column) {
                sums[row][column] = __builtin_fma(a[row * k + step], b[step * n + column], sums[row][column]);
            }
        }
    }
    for (u64 row = 0; row < 4; ++row) memcpy(c + row * n, sums[row], sizeof *sums);
}

// Products are exact, and each sum is rounded once. Cards keep fewer bits, each generation in its own way.
static void mma(Warp* warp) {
    const Instruction* at = warp->at;
    const u32 m = at->m, n = at->n, k = at->k;
    Matrix matrices[3], *a = &matrices[0], *b = &matrices[1], *c = &matrices[2];
    double numbers[3][MAX_ELEMENTS];
    for (u32 index = 0; index < 3; ++index) {
        Matrix* matrix = &matrices[index];
        shape(matrix, at, MATRIX_A + index, at->elements[1 + index]);
        gather(warp, matrix, index ? at->offset[index - 1] : 0);
        // The usual elements get loops of their own, which the compiler can vectorise.
        if (matrix->element == F16) {
            numbers_of(F16, matrix, numbers[index]);
        } else if (matrix->element == BF16) {
            numbers_of(BF16, matrix, numbers[index]);
        } else if (matrix->element == F32) {
            numbers_of(F32, matrix, numbers[index]);
        } else {
            numbers_of(matrix->element, matrix, numbers[index]);
        }
    }
    for (u64 row = 0; row < m; row += 4) {
        for (u64 column = 0; column < n; column += 8) {
            multiply_tile(numbers[0] + row * k, numbers[1] + column, numbers[2] + row * n + column, n, k);
        }
    }
    for (u32 place = 0; (a->has_taint || b->has_taint) && place < m * n; ++place) {
        for (u32 step = 0; step < k; ++step) {
            c->taint[place] = MAX(c->taint[place], MAX(a->taint[place / n * k + step], b->taint[step * n + place % n]));
        }
    }
    c->has_taint |= a->has_taint || b->has_taint;
    set_element(c, at->elements[0]);
    if (c->element == F32) {
        for (u64 place = 0; place < m * n; ++place) c->values[place] = to_f32(numbers[2][place]);
    } else {
        for (u64 place = 0; place < m * n; ++place)
            c->values[place] = accumulator_bits(c->element, numbers[2][place], at->mode == SATFINITE);
    }
    scatter(warp, c);
}

// wmma.load and wmma.store. Each request covers 8 lines of the matrix as it lies in memory, with 4 lanes to a line.
static void move_fragment(Warp* warp) {
    const Instruction* at = warp->at;
    const bool stores = at->op == WMMA_STORE;
    Matrix matrix;
    shape(&matrix, at, at->mode, at->elements[0]);
    if (stores) gather(warp, &matrix, 1);
    const u32 size = matrix.bits / 8, run = at->mode == MATRIX_C && !at->transposed ? 2 : matrix.per_register;
    const u32 lines = at->transposed ? matrix.columns : matrix.rows, length = matrix.rows * matrix.columns / lines;
    const u32 by_element = at->transposed ? lines : 1, by_line = at->transposed ? 1 : length;
    const u64* strides = warp->rows[inputs_of(warp, at)[at->inputs - 2]];
    u64 starts[32], addresses[32], row[32];
    addresses_of(warp, 0, ALL_LANES, starts);
    for (u32 tile = 0, across = (length + 4 * run - 1) / (4 * run); tile < (lines + 7) / 8 * across; ++tile) {
        u32 lanes = 0, places[32];
        const u32 first_line = tile / across * 8, first_run = tile % across * 4;
        for (u32 lane = 0; lane < 32; ++lane) {
            const u32 line = first_line + lane / 4, along = (first_run + lane % 4) * run;
            addresses[lane] = starts[lane] + (((u64)line * (u32)strides[lane] + along) << FIRST(size));
            places[lane] = along * by_element + line * by_line;
            lanes |= (u32)((line < lines) & (along < length)) << lane;
        }
        Request request, whole_line;
        locate(warp, &request, lanes, at->space, addresses, run * size, stores ? WRITE : READ);
        // From shared memory, the card loads 16-bit operands with ldmatrix, which needs each line aligned.
        const bool uses_ldmatrix = size == 2 && at->mode != MATRIX_C && request.only == &warp->block->shared;
        EACH(lane, uses_ldmatrix ? lanes & 0x11111111 : 0) {
            if (addresses[lane] % 16) locate_one(warp, &whole_line, lane, at->space, addresses[lane], run * size, 16);
        }
        u32 changed = 0;
        for (u32 part = 0; part < run; ++part) {
            u64* values = matrix.values + part * by_element;
            u8* taint = matrix.taint + part * by_element;
            const u32 skip = part * size;
            if (stores) {
                EACH(lane, lanes)
                changed |= write_value(warp, &request, lane, skip, size, values[places[lane]], taint[places[lane]]);
            } else if (read_row(row, &request, skip, size)) {
                EACH(lane, lanes) values[places[lane]] = row[lane];
            } else {
                EACH(lane, lanes)
                values[places[lane]] = read_value(warp, &request, lane, skip, size, &taint[places[lane]]);
                matrix.has_taint = true;
            }
        }
        check_races(warp, &request, lanes, stores ? WRITE : READ, ~changed, warp->launch->now);
    }
    if (!stores) scatter(warp, &matrix);
}

// An 8 x 8 tile of 16-bit values, two to a lane.
static void set_tile(Warp* warp, u32 output, const u64 pairs[32], const u8 taint[32]) {
    if (!warp->at->transposed) return set_outputs(warp, output, pairs, taint);
    u64 turned[32];
    u8 turned_taint[32];
#pragma GCC unroll 32
    for (u32 lane = 0; lane < 32; ++lane) {
        const u32 low = lane % 4 * 8 + lane / 8, high = low + 4, shift = lane / 4 % 2 * 16;
        turned[lane] = (u32)((pairs[low] >> shift & 0xFFFF) | pairs[high] >> shift << 16);
        turned_taint[lane] = MAX(taint[low], taint[high]);
    }
    set_outputs(warp, output, turned, turned_taint);
}

// Each tile's rows have their addresses in 8 lanes, and each row is read by 4 lanes.
static void ldmatrix(Warp* warp) {
    Request rows, words;
    locate_operand(warp, &rows, low_bits(8 * warp->at->outputs), 16, READ);
    empty(&words, 4);
    words.only = rows.only;
    words.zones = rows.zones;
    for (u32 tile = 0; tile < warp->at->outputs; ++tile) {
        u64 pairs[32];
        u8 taint[32] = {0};
        for (u32 lane = 0; lane < 32; ++lane) words.offsets[lane] = rows.offsets[8 * tile + lane / 4] + lane % 4 * 4;
        words.lanes = rows.only ? ALL_LANES : 0;
        EACH(lane, ~words.lanes) {
            words.lanes |= (rows.lanes >> (8 * tile + lane / 4) & 1) << lane;
            words.regions[lane] = rows.regions[8 * tile + lane / 4];
        }
        if (!read_row(pairs, &words, 0, 4)) {
            for (u32 lane = 0; lane < 32; ++lane) pairs[lane] = read_value(warp, &words, lane, 0, 4, &taint[lane]);
        }
        if (rows.only) words.pattern = pattern_of(warp->launch, words.offsets, ~(u64)0, ALL_LANES, 4, 0);
        check_races(warp, &words, ALL_LANES, READ, 0, warp->launch->now);
        set_tile(warp, tile, pairs, taint);
    }
}

static void movmatrix(Warp* warp) {
    u64 pairs[32];
    u8 taint[32];
    for (u32 lane = 0; lane < 32; ++lane) {
        pairs[lane] = (u32)input(warp, 0, lane);
        taint[lane] = input_taint(warp, 0, lane);
    }
    set_tile(warp, 0, pairs, taint);
}
