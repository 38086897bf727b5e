#include <math.h>
#include <stdbool.h>
#include <stdint.h>

// With n = 3:
//   x: float32 [3]
//   output: float32 [3]
// Every array is row-major.
void solve(const float* x, float* output, int n) {
    // Write every element of output.
}
