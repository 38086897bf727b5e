// TMA and cp.async need rows that start on 16 bytes. A matrix with other rows is first copied into one that has them.
#pragma once
#include "sm90.cuh"

struct Padding {
    const Element* from;
    Element* to;
    int rows, columns, pitch;  // No rows, if this matrix needs no copy.

    static constexpr int PIECE = 16 / sizeof(Element);

    __device__ size_t pieces() const { return size_t(rows) * (pitch / PIECE); }

    // Writes 16 bytes of the copy, with zeros past a row's end.
    __device__ void copy(size_t piece) const {
        const size_t row = piece / (pitch / PIECE);
        const int column = piece % (pitch / PIECE) * PIECE;
        alignas(16) Element values[PIECE];
#pragma unroll
        for (int i = 0; i < PIECE; ++i)
            values[i] = column + i < columns ? from[row * columns + column + i] : Element(0.f);
        reinterpret_cast<uint4*>(to)[piece] = *reinterpret_cast<const uint4*>(values);
    }
};

// Both operands in one launch, a piece for each thread.
extern "C" __global__ void pad_rows(const Element* a, Element* padded_a, int a_rows, int a_columns, int a_pitch,
                                    const Element* b, Element* padded_b, int b_rows, int b_columns, int b_pitch) {
#if __CUDA_ARCH__ >= 900
    ptx::griddepcontrol_launch_dependents();
#endif
    const Padding first{a, padded_a, a_rows, a_columns, a_pitch}, second{b, padded_b, b_rows, b_columns, b_pitch};
    const size_t piece = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (piece < first.pieces())
        first.copy(piece);
    else if (piece - first.pieces() < second.pieces())
        second.copy(piece - first.pieces());
}
