// wgmma.mma_async for every n. Use it through wgmma.cuh.
//
// The instruction lists each of its n / 2 sums, and inline assembly numbers its operands by hand, so the text for each
// n is put together by the preprocessor: PTX_SUMS_n lists the sums' numbers, and PTX_WGMMA takes the seven after them.
#pragma once
#include "sm80.cuh"

namespace ptx {

template <int Columns>
struct Wgmma;

// clang-format off
#define PTX_TEXT(i, j, k, l) "%" #i ", %" #j ", %" #k ", %" #l
#define PTX_MORE_TEXT(i, j, k, l) ", " PTX_TEXT(i, j, k, l)
#define PTX_OPERANDS(i, j, k, l) "+f"(sums[i]), "+f"(sums[j]), "+f"(sums[k]), "+f"(sums[l])
#define PTX_MORE_OPERANDS(i, j, k, l) , PTX_OPERANDS(i, j, k, l)

#define PTX_ASM(N, TYPES, KEEP, REST, ...)                                                                             \
    asm volatile("{ .reg .pred keep; setp.ne.b32 keep, %" #KEEP ", 0;"                                                 \
                 "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." TYPES                                               \
                 " {" PTX_SUMS_##N(PTX_TEXT, PTX_MORE_TEXT) "}, " REST "; }"                                           \
                 : PTX_SUMS_##N(PTX_OPERANDS, PTX_MORE_OPERANDS)                                                       \
                 : "r"(int(accumulate)), "l"(b), "n"(int(TransB)), __VA_ARGS__)

#define PTX_EITHER_TYPE(N, ...)                                                                                        \
    if constexpr (is_bf16<Type>) PTX_ASM(N, "bf16.bf16", __VA_ARGS__); else PTX_ASM(N, "f16.f16", __VA_ARGS__)

#define PTX_WGMMA(N, KEEP, B, TB, A0, A1, A2, A3)                                                                      \
    template <>                                                                                                        \
    struct Wgmma<N> {                                                                                                  \
        template <class Type, bool TransA, bool TransB>                                                                \
        static __device__ void start(float (&sums)[N / 2], uint64_t a, uint64_t b, bool accumulate) {                  \
            PTX_EITHER_TYPE(N, KEEP, "%" #A0 ", %" #B ", keep, 1, 1, %" #A1 ", %" #TB, "l"(a), "n"(int(TransA)));      \
        }                                                                                                              \
        template <class Type, bool TransB>                                                                             \
        static __device__ void start(float (&sums)[N / 2], const uint32_t (&a)[4], uint64_t b, bool accumulate) {      \
            PTX_EITHER_TYPE(N, KEEP, "{" PTX_TEXT(A0, A1, A2, A3) "}, %" #B ", keep, 1, 1, %" #TB,                     \
                            "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));                                               \
        }                                                                                                              \
    };

#define PTX_SUMS_8(FIRST, MORE) FIRST(0, 1, 2, 3)
#define PTX_SUMS_16(FIRST, MORE) PTX_SUMS_8(FIRST, MORE) MORE(4, 5, 6, 7)
#define PTX_SUMS_24(FIRST, MORE) PTX_SUMS_16(FIRST, MORE) MORE(8, 9, 10, 11)
#define PTX_SUMS_32(FIRST, MORE) PTX_SUMS_24(FIRST, MORE) MORE(12, 13, 14, 15)
#define PTX_SUMS_40(FIRST, MORE) PTX_SUMS_32(FIRST, MORE) MORE(16, 17, 18, 19)
#define PTX_SUMS_48(FIRST, MORE) PTX_SUMS_40(FIRST, MORE) MORE(20, 21, 22, 23)
#define PTX_SUMS_56(FIRST, MORE) PTX_SUMS_48(FIRST, MORE) MORE(24, 25, 26, 27)
#define PTX_SUMS_64(FIRST, MORE) PTX_SUMS_56(FIRST, MORE) MORE(28, 29, 30, 31)
#define PTX_SUMS_72(FIRST, MORE) PTX_SUMS_64(FIRST, MORE) MORE(32, 33, 34, 35)
#define PTX_SUMS_80(FIRST, MORE) PTX_SUMS_72(FIRST, MORE) MORE(36, 37, 38, 39)
#define PTX_SUMS_88(FIRST, MORE) PTX_SUMS_80(FIRST, MORE) MORE(40, 41, 42, 43)
#define PTX_SUMS_96(FIRST, MORE) PTX_SUMS_88(FIRST, MORE) MORE(44, 45, 46, 47)
#define PTX_SUMS_104(FIRST, MORE) PTX_SUMS_96(FIRST, MORE) MORE(48, 49, 50, 51)
#define PTX_SUMS_112(FIRST, MORE) PTX_SUMS_104(FIRST, MORE) MORE(52, 53, 54, 55)
#define PTX_SUMS_120(FIRST, MORE) PTX_SUMS_112(FIRST, MORE) MORE(56, 57, 58, 59)
#define PTX_SUMS_128(FIRST, MORE) PTX_SUMS_120(FIRST, MORE) MORE(60, 61, 62, 63)
#define PTX_SUMS_136(FIRST, MORE) PTX_SUMS_128(FIRST, MORE) MORE(64, 65, 66, 67)
#define PTX_SUMS_144(FIRST, MORE) PTX_SUMS_136(FIRST, MORE) MORE(68, 69, 70, 71)
#define PTX_SUMS_152(FIRST, MORE) PTX_SUMS_144(FIRST, MORE) MORE(72, 73, 74, 75)
#define PTX_SUMS_160(FIRST, MORE) PTX_SUMS_152(FIRST, MORE) MORE(76, 77, 78, 79)
#define PTX_SUMS_168(FIRST, MORE) PTX_SUMS_160(FIRST, MORE) MORE(80, 81, 82, 83)
#define PTX_SUMS_176(FIRST, MORE) PTX_SUMS_168(FIRST, MORE) MORE(84, 85, 86, 87)
#define PTX_SUMS_184(FIRST, MORE) PTX_SUMS_176(FIRST, MORE) MORE(88, 89, 90, 91)
#define PTX_SUMS_192(FIRST, MORE) PTX_SUMS_184(FIRST, MORE) MORE(92, 93, 94, 95)
#define PTX_SUMS_200(FIRST, MORE) PTX_SUMS_192(FIRST, MORE) MORE(96, 97, 98, 99)
#define PTX_SUMS_208(FIRST, MORE) PTX_SUMS_200(FIRST, MORE) MORE(100, 101, 102, 103)
#define PTX_SUMS_216(FIRST, MORE) PTX_SUMS_208(FIRST, MORE) MORE(104, 105, 106, 107)
#define PTX_SUMS_224(FIRST, MORE) PTX_SUMS_216(FIRST, MORE) MORE(108, 109, 110, 111)
#define PTX_SUMS_232(FIRST, MORE) PTX_SUMS_224(FIRST, MORE) MORE(112, 113, 114, 115)
#define PTX_SUMS_240(FIRST, MORE) PTX_SUMS_232(FIRST, MORE) MORE(116, 117, 118, 119)
#define PTX_SUMS_248(FIRST, MORE) PTX_SUMS_240(FIRST, MORE) MORE(120, 121, 122, 123)
#define PTX_SUMS_256(FIRST, MORE) PTX_SUMS_248(FIRST, MORE) MORE(124, 125, 126, 127)

PTX_WGMMA(8, 4, 5, 6, 7, 8, 9, 10)
PTX_WGMMA(16, 8, 9, 10, 11, 12, 13, 14)
PTX_WGMMA(24, 12, 13, 14, 15, 16, 17, 18)
PTX_WGMMA(32, 16, 17, 18, 19, 20, 21, 22)
PTX_WGMMA(40, 20, 21, 22, 23, 24, 25, 26)
PTX_WGMMA(48, 24, 25, 26, 27, 28, 29, 30)
PTX_WGMMA(56, 28, 29, 30, 31, 32, 33, 34)
PTX_WGMMA(64, 32, 33, 34, 35, 36, 37, 38)
PTX_WGMMA(72, 36, 37, 38, 39, 40, 41, 42)
PTX_WGMMA(80, 40, 41, 42, 43, 44, 45, 46)
PTX_WGMMA(88, 44, 45, 46, 47, 48, 49, 50)
PTX_WGMMA(96, 48, 49, 50, 51, 52, 53, 54)
PTX_WGMMA(104, 52, 53, 54, 55, 56, 57, 58)
PTX_WGMMA(112, 56, 57, 58, 59, 60, 61, 62)
PTX_WGMMA(120, 60, 61, 62, 63, 64, 65, 66)
PTX_WGMMA(128, 64, 65, 66, 67, 68, 69, 70)
PTX_WGMMA(136, 68, 69, 70, 71, 72, 73, 74)
PTX_WGMMA(144, 72, 73, 74, 75, 76, 77, 78)
PTX_WGMMA(152, 76, 77, 78, 79, 80, 81, 82)
PTX_WGMMA(160, 80, 81, 82, 83, 84, 85, 86)
PTX_WGMMA(168, 84, 85, 86, 87, 88, 89, 90)
PTX_WGMMA(176, 88, 89, 90, 91, 92, 93, 94)
PTX_WGMMA(184, 92, 93, 94, 95, 96, 97, 98)
PTX_WGMMA(192, 96, 97, 98, 99, 100, 101, 102)
PTX_WGMMA(200, 100, 101, 102, 103, 104, 105, 106)
PTX_WGMMA(208, 104, 105, 106, 107, 108, 109, 110)
PTX_WGMMA(216, 108, 109, 110, 111, 112, 113, 114)
PTX_WGMMA(224, 112, 113, 114, 115, 116, 117, 118)
PTX_WGMMA(232, 116, 117, 118, 119, 120, 121, 122)
PTX_WGMMA(240, 120, 121, 122, 123, 124, 125, 126)
PTX_WGMMA(248, 124, 125, 126, 127, 128, 129, 130)
PTX_WGMMA(256, 128, 129, 130, 131, 132, 133, 134)
// clang-format on

}  // namespace ptx
