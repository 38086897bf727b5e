#include <math.h>

void solve(const float* x, float* output, int n) {
    for (int i = 0; i < n; ++i) {
        float twice = 1.5957691216f * (x[i] + 0.044715f * x[i] * x[i] * x[i]);
        // Fault 1: tanh from an exp that overflows. https://github.com/intel/llm-scaler/pull/484
        float power = expf(FAULT == 1 ? twice : fminf(twice, 30));
        output[i] = 0.5f * x[i] * (1 + (power - 1) / (power + 1));
    }
}
