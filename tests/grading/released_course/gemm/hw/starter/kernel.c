#include <math.h>
#include <stdbool.h>
#include <stdint.h>

// With batch = 2, m = 67, n = 35, k = 21:
//   a: float32 [2, 67, 21]
//   b: float32 [21, 35]
//   output: float32 [2, 67, 35]
// Every array is row-major.
void solve(const float* a, const float* b, float* output, int batch, int m, int n, int k) {
    // Write every element of output.
}
