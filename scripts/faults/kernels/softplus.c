#include <math.h>

void solve(const float* x, float* output, int n) {
    for (int i = 0; i < n; ++i) {
        // Fault 1: exp overflows. https://github.com/openvinotoolkit/openvino/pull/4932
        // Fault 2: the input is clipped at 20. https://github.com/jaxleyverse/jaxley/pull/714
        float value = FAULT == 2 ? fminf(x[i], 20) : x[i];
        output[i] = value > 20 && FAULT != 1 ? value : log1pf(expf(value));
    }
}
