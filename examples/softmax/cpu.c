// idea = "Three loops over each row: its maximum, its exponentials and their sum, and the division."
// rung = 10
#include <math.h>
#include <stddef.h>

// x and output are [rows][columns].
void solve(const float* x, float* output, int rows, int columns) {
    for (size_t row = 0; row < rows; ++row) {
        const float* in = x + row * columns;
        float* out = output + row * columns;
        float top = -INFINITY;
        for (int i = 0; i < columns; ++i) top = in[i] > top ? in[i] : top;
        double sum = 0;  // A float would drop the small terms of a long row.
        for (int i = 0; i < columns; ++i) sum += out[i] = expf(in[i] - top);
        for (int i = 0; i < columns; ++i) out[i] /= sum;
    }
}
