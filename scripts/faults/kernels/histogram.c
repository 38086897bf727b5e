#include <math.h>
#include <string.h>

void solve(const float* x, int* output, int n) {
    memset(output, 0, 32 * sizeof(int));
    for (int i = 0; i < n; ++i) {
        if (x[i] >= -2 && x[i] < 2) ++output[(int)floorf(8 * x[i]) + 16];
        // Fault 1: the last bin lacks its right edge. https://github.com/xgcm/xhistogram/pull/20
        if (x[i] == 2 && FAULT != 1) ++output[31];
    }
}
