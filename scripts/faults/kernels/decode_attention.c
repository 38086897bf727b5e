#include <math.h>

void solve(const float* q, const float* k, const float* v, float* output, int length, int dimension) {
    // Fault 1: room for 4,096 scores. https://github.com/1bit-MONSTER/1bit-MONSTER/issues/546
    float scores[FAULT == 1 ? 4096 : length], top = -INFINITY, sum = 0;
    for (int i = 0; i < length; ++i) {
        float product = 0;
        for (int j = 0; j < dimension; ++j) product += q[j] * k[i * dimension + j];
        scores[i] = product / sqrtf(dimension);
        top = fmaxf(top, scores[i]);
    }
    for (int i = 0; i < length; ++i) sum += scores[i] = expf(scores[i] - top);
    for (int j = 0; j < dimension; ++j) output[j] = 0;
    for (int i = 0; i < length; ++i)
        for (int j = 0; j < dimension; ++j) output[j] += scores[i] / sum * v[i * dimension + j];
}
