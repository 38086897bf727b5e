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

static void shape(Matrix* matrix, const Instruction* at, Mode role, Element element) {
    matrix->role = role;
    matrix->element = element;
    matrix->rows = role == MATRIX_B ? at->k : at->m;
    matrix->columns = role == MATRIX_A ? at->k : at->n;
    matrix->bits = ELEMENT_BITS[element];
    matrix->per_register = MAX(32 / matrix->bits, 1);
    matrix->registers = matrix->rows * matrix->columns / 32 / matrix->per_register;
    matrix->has_taint = false;
}

// Where each lane's `index`th element is. Every shape is made of small tiles, over which 8 groups of 4 lanes lie.
static void place_elements(const Matrix* matrix, u32 index, u32 places[32]) {
    const u32 run = matrix->role == MATRIX_C ? 2 : matrix->per_register, tile = index / run, width = matrix->columns;
    if (matrix->role == MATRIX_B) {
        const u32 down = matrix->rows / (4 * run), row = tile % down * 4 * run + index % run, column = tile / down * 8;
        for (u32 lane = 0; lane < 32; ++lane) places[lane] = (row + lane % 4 * run) * width + column + lane / 4;
    } else {
        const u32 down = matrix->rows / 8, row = tile % down * 8, column = tile / down * 4 * run + index % run;
        for (u32 lane = 0; lane < 32; ++lane) places[lane] = (row + lane / 4) * width + column + lane % 4 * run;
    }
}

static void gather(const Warp* warp, Matrix* matrix, u32 first_input) {
    for (u32 index = 0; index < matrix->registers * matrix->per_register; ++index) {
        const u32 from = first_input + index / matrix->per_register,
                  shift = index % matrix->per_register * matrix->bits;
        const u64 *row = warp->rows[inputs_of(warp, warp->at)[from]], mask = low_bits(matrix->bits);
        u32 places[32];
        place_elements(matrix, index, places);
        for (u32 lane = 0; lane < 32; ++lane) {
            matrix->values[places[lane]] = row[lane] >> shift & mask;
            matrix->has_taint |= matrix->taint[places[lane]] = input_taint(warp, from, lane);
        }
    }
}

// A wmma fragment of half has more registers than it needs, and repeats itself.
static void scatter(Warp* warp, const Matrix* matrix) {
    for (u32 to = 0; to < warp->at->outputs; ++to) {
        u64 values[32] = {0};
        u8 taint[32] = {0};
        for (u32 part = 0; part < matrix->per_register; ++part) {
            u32 places[32];
            place_elements(matrix, to % matrix->registers * matrix->per_register + part, places);
            for (u32 lane = 0; lane < 32; ++lane) {
                values[lane] |= matrix->values[places[lane]] << part * matrix->bits;
                taint[lane] = MAX(taint[lane], matrix->taint[places[lane]]);
            }
        }
        for (u32 lane = 0; lane < 32; ++lane) set_output(warp, to, lane, values[lane], taint[lane]);
    }
}

static inline double number(Element element, u64 bits) {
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

static u64 accumulator_bits(Element element, double value, bool saturates) {
    if (element == S32) return (u32)(s64)(saturates ? CLAMP(value, INT32_MIN, INT32_MAX) : value);
    return element == F32 ? to_f32(value) : element == F16 ? to_f16(value) : to_f64(value);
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
        for (u32 place = 0; place < matrix->rows * matrix->columns; ++place) {
            numbers[index][place] = number(matrix->element, matrix->values[place]);
        }
    }
    for (u32 row = 0; row < m; ++row) {
        double* sums = numbers[2] + row * n;
        for (u32 step = 0; step < k; ++step) {
            const double left = numbers[0][row * k + step], *right = numbers[1] + step * n;
            for (u32 column = 0; column < n; ++column) sums[column] = __builtin_fma(left, right[column], sums[column]);
            for (u32 column = 0; (a->has_taint || b->has_taint) && column < n; ++column) {
                u8* taint = &c->taint[row * n + column];
                *taint = MAX(*taint, MAX(a->taint[row * k + step], b->taint[step * n + column]));
            }
        }
    }
    shape(c, at, MATRIX_C, at->elements[0]);
    for (u32 place = 0; place < m * n; ++place) {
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
    u64 starts[32], addresses[32];
    addresses_of(warp, 0, ALL_LANES, starts);
    for (u32 tile = 0, across = (length + 4 * run - 1) / (4 * run); tile < (lines + 7) / 8 * across; ++tile) {
        u32 lanes = 0, places[32];
        for (u32 lane = 0; lane < 32; ++lane) {
            const u32 line = tile / across * 8 + lane / 4, along = (tile % across * 4 + lane % 4) * run;
            addresses[lane] = starts[lane] + ((u64)line * (u32)input(warp, at->inputs - 2, lane) + along) * size;
            places[lane] = at->transposed ? along * lines + line : line * length + along;
            if (line < lines && along < length) lanes |= BIT(lane);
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
            EACH(lane, lanes) {
                const u32 place = places[lane] + part * (at->transposed ? lines : 1);
                u64* value = &matrix.values[place];
                if (stores)
                    changed |= write_value(warp, &request, lane, part * size, size, *value, matrix.taint[place]);
                if (!stores) *value = read_value(warp, &request, lane, part * size, size, &matrix.taint[place]);
            }
        }
        check_races(warp, &request, lanes, stores ? WRITE : READ, ~changed, warp->launch->now);
    }
    if (!stores) scatter(warp, &matrix);
}

// An 8 x 8 tile of 16-bit values, two to a lane.
static void set_tile(Warp* warp, u32 output, const u32 pairs[32], const u8 taint[32]) {
    for (u32 lane = 0; lane < 32; ++lane) {
        const u32 low = lane % 4 * 8 + lane / 8, high = low + 4, shift = lane / 4 % 2 * 16;
        if (warp->at->transposed) {
            const u32 pair = (pairs[low] >> shift & 0xFFFF) | pairs[high] >> shift << 16;
            set_output(warp, output, lane, pair, MAX(taint[low], taint[high]));
        } else {
            set_output(warp, output, lane, pairs[lane], taint[lane]);
        }
    }
}

// Each tile's rows have their addresses in 8 lanes, and each row is read by 4 lanes.
static void ldmatrix(Warp* warp) {
    Request rows, words = {.size = 4};
    locate_operand(warp, &rows, low_bits(8 * warp->at->outputs), 16, READ);
    for (u32 tile = 0; tile < warp->at->outputs; ++tile) {
        u32 pairs[32];
        u8 taint[32];
        words.only = rows.only;
        words.lanes = 0;
        for (u32 lane = 0; lane < 32; ++lane) {
            const u32 giver = 8 * tile + lane / 4;
            words.lanes |= (rows.lanes >> giver & 1) << lane;
            words.regions[lane] = region_of(&rows, giver);
            words.offsets[lane] = rows.offsets[giver] + lane % 4 * 4;
            pairs[lane] = read_value(warp, &words, lane, 0, 4, &taint[lane]);
        }
        check_races(warp, &words, ALL_LANES, READ, 0, warp->launch->now);
        set_tile(warp, tile, pairs, taint);
    }
}

static void movmatrix(Warp* warp) {
    u32 pairs[32];
    u8 taint[32];
    for (u32 lane = 0; lane < 32; ++lane) {
        pairs[lane] = input(warp, 0, lane);
        taint[lane] = input_taint(warp, 0, lane);
    }
    set_tile(warp, 0, pairs, taint);
}
