#include <math.h>

static float sigmoid(float x) {
    // Fault 1: a clamped sigmoid times an input that is not. https://github.com/sonos/tract/pull/2506
    if (FAULT == 1) x = fmaxf(x, -18);
    // Fault 2: a cubic that saturates too early. https://github.com/1bit-MONSTER/1bit-MONSTER/issues/1350
    if (FAULT == 2) return 0.5f + 0.5f * fmaxf(-1, fminf(1, x / 2 * (1 + 0.1834f * x * x / 4)));
    return 1 / (1 + expf(-x));
}

void solve(const float* x, float* output, int n) {
    for (int i = 0; i < n; ++i) output[i] = x[i] * sigmoid(x[i]);
}
