// parallel = true
#include <stdint.h>
#include <string.h>

void solve(const float* x, const int64_t* index, float* output, int n, int slots) {
    memset(output, 0, slots * sizeof(float));
#pragma omp parallel for
    for (int i = 0; i < n; ++i) {
        // Fault 1: threads race on a repeated index. https://github.com/deeplearning4j/nd4j/issues/2153
#if FAULT != 1
#pragma omp atomic
#endif
        output[index[i]] += x[i];
    }
}
