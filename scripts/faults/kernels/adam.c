#include <math.h>

void solve(float* p, const float* g, float* m, float* v, int n) {
    float first = 1 - pow(0.9, 10), second = 1 - pow(0.999, 10);
    for (int i = 0; i < n; ++i) {
        m[i] = 0.9f * m[i] + 0.1f * g[i];
        v[i] = 0.999f * v[i] + 0.001f * g[i] * g[i];
        float divisor = sqrtf(v[i] / second) + 1e-8f;
        // Fault 1: epsilon is bias-corrected too. https://github.com/pytorch/pytorch/pull/22628
        if (FAULT == 1) divisor = (sqrtf(v[i]) + 1e-8f) / sqrtf(second);
        // Fault 2: epsilon is under the root. https://github.com/keras-team/keras/issues/17391
        if (FAULT == 2) divisor = sqrtf(v[i] / second + 1e-8f);
        p[i] -= 1e-3f * m[i] / first / divisor;
    }
}
