// What a translated module and the runtime agree on: the form of a kernel, addresses, and number formats.
#pragma once
#include <fenv.h>
#include <stdbool.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef unsigned __int128 u128;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;
typedef __int128 s128;

typedef u64 Row[32];  // one register, in each lane of a warp
typedef u32 Slot;     // the number of a row. Row 0 takes the results that nobody wants.
typedef void Compute(Row* rows, const Slot* operands);

// clang-format off
typedef enum {
    COMPUTE, BRANCH, EXIT, ACTIVE_MASK, CLOCK, PRINT, TRAP, REFUSE,
    LOAD, STORE, ATOMIC, FENCE, COPY_ASYNC, COMMIT_COPIES, AWAIT_COPIES, MBARRIER, BARRIER,
    // From here on, lanes wait for those in a mask, which is the last input.
    SYNC_WARP, SHUFFLE, VOTE, MATCH, REDUCE, LDMATRIX, MOVMATRIX, WMMA_LOAD, WMMA_STORE, MMA,
} Op;
typedef enum {
    PLAIN, SELP, AND, OR, UP, DOWN, BFLY, IDX, ALL, ANY, UNI, BALLOT, POPC,
    EXCH, INIT, ARRIVE, ARRIVE_DROP, ARRIVE_COPIES, ARRIVE_COPIES_NOINC, TEST_WAIT, TEST_PARITY,
    MATRIX_A, MATRIX_B, MATRIX_C, SATFINITE, ASSERT,
} Mode;
// clang-format on
typedef enum { GENERIC, SHARED, LOCAL, PARAM, GLOBAL, CONST } Space;
typedef enum { READ, WRITE, ATOMIC_READ, ATOMIC_WRITE, BLOCK_ATOMIC_WRITE, ACCESSES } Access;
typedef enum { S4, U4, S8, U8, F16, BF16, TF32, F32, S32, F64 } Element;

typedef struct {
    Op op;
    u32 line;      // in the module's list of source lines
    u32 operands;  // where its slots start in the kernel's list: outputs, then inputs
    u8 outputs, inputs;
    bool negated;
    Slot guard;
    Compute* compute;
    u32 target;     // of a branch; or the number of a refusal
    s64 offset[2];  // added to each address. For mma, where b and c start among the inputs.
    u8 mode, space, access, size;
    bool is_signed, acquires, releases, block_scope, aligned, transposed;
    bool is_volatile, is_tested;  // the latter if the value that it loads goes into a comparison
    bool is_merged;               // into a vector access by ptxas, for which the first word counts with `merged_size`
    u8 merged_size;
    u8 m, n, k, elements[4];
} Instruction;

// Rows that are filled before a warp starts. `value` is the number itself, or says which variable, byte or axis.
// clang-format off
typedef enum {
    SINK, LITERAL, VARIABLE, PARAMETER, TID, NTID, CTAID, NCTAID, LANEID, WARPID, LANES_BELOW, LANES_FROM,
    LANEMASK_EQ, DYNAMIC_SHARED, GRID_BARRIER,
} Source;
// clang-format on
typedef struct {
    Source source;
    u64 value;
} Constant;

typedef struct {
    u32 start, size;
    bool is_zeroed;
} SharedVariable;

typedef struct {
    const Instruction* code;
    const Slot* operands;
    const Constant* constants;     // for rows 0, 1, ...
    const SharedVariable* shared;  // the first is the dynamic one, which lies after all the others
    u32 length, rows, constant_count, shared_count, local_bytes;
} Kernel;

// Each allocation lies in the middle of a window of its own, so that even a wild index is blamed on the right one.
// No window is valid on the host. The first three are for generic pointers to SHARED, LOCAL and PARAM.
enum { WINDOW_BITS = 38, WINDOWS = 1 << 17 };
#define WINDOW_START(number) ((u64)(WINDOWS + (number)) << WINDOW_BITS | (u64)1 << (WINDOW_BITS - 1))
#define WINDOW_OF(address) (((u64)(address) >> WINDOW_BITS) - WINDOWS)
// Likewise for each variable in the 32 bits of a shared address.
enum { SHARED_BITS = 21 };
#define SHARED_START(number) ((u32)(number) << SHARED_BITS | 1u << (SHARED_BITS - 1))

#define BIT_CAST(From, To, value) \
    ((union {                     \
         From from;               \
         To to;                   \
     }){.from = (value)}          \
         .to)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CLAMP(value, low, high) MIN(MAX(value, low), high)

static inline u64 low_bits(u32 count) { return count >= 64 ? ~(u64)0 : ((u64)1 << count) - 1; }
static inline s64 sign_extend(u64 value, u32 bits) { return (s64)(value << (64 - bits)) >> (64 - bits); }
static inline double power_of_two(int exponent) { return BIT_CAST(u64, double, (u64)(exponent + 1023) << 52); }

static inline float from_f32(u64 bits) { return BIT_CAST(u32, float, bits); }
static inline double from_f64(u64 bits) { return BIT_CAST(u64, double, bits); }
static inline double from_bf16(u64 bits) { return from_f32(bits << 16); }
static inline double from_f16(u64 bits) {
    // In a double's place, the exponent lacks only its bias. That of an infinity or a NaN is then made all ones.
    const double size = from_f64((bits & 0x7FFF) << 42) * 0x1p1008;
    const u64 special = -((((bits & 0x7C00) + 0x400) >> 15)) & (u64)0x7FF << 52;
    return from_f64(BIT_CAST(double, u64, size) | special | (bits & 0x8000) << 48);
}

// Rounds to a 16-bit format with this many bits of fraction, in the current rounding mode.
static inline u64 narrow(double value, int fraction) {
    const int bias = (1 << (14 - fraction)) - 1;
    const u64 bits = BIT_CAST(double, u64, value), sign = bits >> 63 << 15, infinity = 0x7FFF >> fraction << fraction;
    if (value != value) return 0x7FFF;
    if (__builtin_isinf(value)) return sign | infinity;
    const int exponent = MAX((int)(bits >> 52 & 2047) - 1023, 1 - bias);
    const u64 units = (u64)__builtin_fabs(__builtin_rint(value * power_of_two(fraction - exponent)));
    const u64 size = ((u64)(exponent + bias - 1) << fraction) + units;
    if (size < infinity) return sign | size;
    const bool towards_zero = fegetround() == FE_TOWARDZERO || fegetround() == (sign ? FE_UPWARD : FE_DOWNWARD);
    return sign | (infinity - towards_zero);
}

// A GPU's arithmetic gives only one NaN, except in 64 bits.
static inline u64 to_f32(float value) { return value != value ? 0x7FFFFFFF : BIT_CAST(float, u32, value); }
static inline u64 to_f64(double value) { return BIT_CAST(double, u64, value); }
static inline u64 to_f16(double value) { return narrow(value, 10); }
static inline u64 to_bf16(double value) { return narrow(value, 7); }

// The rest serves the table of arithmetic.

// A lane's result may replace its own operand, but never another lane's.
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

static inline u64 flush_f32(u64 bits) { return bits & 0x7F800000 ? bits : bits & 0x80000000; }
static inline u64 flush_f16(u64 bits) { return bits & 0x7C00 ? bits : bits & 0x8000; }
static inline double saturate(double value) { return value > 0 ? MIN(value, 1) : 0; }
static inline double relu(double value) { return value <= 0 ? 0 : value; }

// The coarse instructions for doubles read and write only this much, and flush subnormals.
static inline double upper_word(double value) {
    const u64 word = value != value ? 0x7FFFFFFF : to_f64(value) >> 32;
    return from_f64((word & 0x7FF00000 ? word : word & 0x80000000) << 32);
}

// A double's NaN keeps its sign and the top of its payload in a float or a half, and becomes quiet.
static inline u64 narrow_nan(double nan, int bits) {
    const u64 quiet = to_f64(nan) | 1ull << 51;
    return quiet >> 63 << (bits - 1) | (quiet >> (bits == 32 ? 29 : 42) & low_bits(bits - 1));
}

// a * b + c for 16-bit floats. An inexact sum is made odd, so that rounding it again cannot mistake it for a tie.
static inline double narrow_fma(double a, double b, double c) {
    const double product = a * b, sum = product + c, added = sum - product;
    const double lost = (product - (sum - added)) + (c - added);
    if (!(lost < 0 || lost > 0) || to_f64(sum) & 1) return sum;
    return from_f64(to_f64(sum) + ((lost > 0) == (sum > 0) ? 1 : -1));
}

// A NaN loses to any number, and -0 is less than 0.
static inline double smaller(double a, double b) { return a < b || b != b || (a == b && to_f64(a) >> 63) ? a : b; }
static inline double larger(double a, double b) { return a > b || b != b || (a == b && to_f64(b) >> 63) ? a : b; }

static inline u64 reverse_bits(u64 value, int bits) {
    u64 reversed = 0;
    for (int bit = 0; bit < bits; ++bit) reversed |= (value >> bit & 1) << (bits - 1 - bit);
    return reversed;
}

static inline u64 extract_field(u64 value, u32 start, u32 length, u32 bits, bool is_signed) {
    const u32 kept = start < bits ? MIN(length, bits - start) : 0;
    const bool negative = is_signed && length && value >> MIN(start + length - 1, bits - 1) & 1;
    return (value >> (start & 63) & low_bits(kept)) | (negative ? ~low_bits(kept) : 0);
}

static inline u64 insert_field(u64 field, u64 into, u32 start, u32 length) {
    return start > 63 ? into : (into & ~(low_bits(length) << start)) | (field & low_bits(length)) << start;
}

static inline u32 permute_bytes(u64 bytes, u32 selectors) {
    u32 result = 0;
    for (int index = 0; index < 4; ++index, selectors >>= 4) {
        const s8 byte = bytes >> 8 * (selectors & 7);
        result |= (u32)(u8)(selectors & 8 ? byte >> 7 : byte) << 8 * index;
    }
    return result;
}

static inline u32 look_up_bits(u32 a, u32 b, u32 c, u32 table) {
    u32 result = 0;
    for (int row = 0; row < 8; ++row) {
        if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    }
    return result;
}

static inline u32 nth_set_bit(u32 mask, u32 base, s32 count) {
    if (count == 0) return mask >> (base & 31) & 1 ? base : ~0u;
    for (const s32 step = count > 0 ? 1 : -1; base < 32; base += step) {
        if (mask >> base & 1 && (count -= step) == 0) return base;
    }
    return ~0u;
}
