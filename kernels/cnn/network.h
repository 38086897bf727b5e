// The network's sizes, for C and CUDA. Maps are (row, column, channel); filters are (row, column, in, out).
#pragma once

enum {
    TAPS = 5,    // a filter is TAPS × TAPS
    SIDE = 28,   // of an image
    SIDE1 = 12,  // after the first convolution (24) and its pool
    MAPS1 = 32,
    SIDE2 = 4,  // after the second convolution (8) and its pool
    MAPS2 = 64,
    PIXELS = SIDE * SIDE,
    POOLED = SIDE1 * SIDE1 * MAPS1,
    FEATURES = SIDE2 * SIDE2 * MAPS2,
    HIDDEN = 128,
    CLASSES = 10,
};
