// A CPU used well. A batch goes through matrix products whose 6-row tiles stay in vector registers, shared
// among all cores. A single sample is too little work to share, so one core takes it and skips its zeros.
#include <omp.h>
#include <string.h>

#include "mlp/cpu/network.h"
#include "simd.h"

enum { TILE_ROWS = 6, TILE_COLUMNS = 2 * LANES, PANEL_DEPTH = 1024, STRIP = 8, PARALLEL_WORK = 1 << 20 };

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

// c (m × n) += scale · a (m × depth) · b (depth × n), where a[i][k] is at i · a_row + k · a_step.
typedef struct {
    const float *a, *b;
    float* c;
    int64_t m, n, depth, a_row, a_step;
    float scale;
} Product;

static inline void multiply_tile(const Product* p, const Vector (*panel)[2], int64_t row, int64_t column, int64_t k0,
                                 int64_t depth) {
    Vector acc[TILE_ROWS][2] = {0};
    const float* a[TILE_ROWS];
    for (int r = 0; r < TILE_ROWS; ++r) a[r] = p->a + least(row + r, p->m - 1) * p->a_row + k0 * p->a_step;
    for (int64_t k = 0; k < depth; ++k)
        for (int r = 0; r < TILE_ROWS; ++r)
            for (int v = 0; v < 2; ++v) acc[r][v] += a[r][k * p->a_step] * panel[k][v];
    float tile[TILE_ROWS][TILE_COLUMNS];
    for (int r = 0; r < TILE_ROWS; ++r)
        for (int v = 0; v < 2; ++v) ((Vector*)tile[r])[v] = acc[r][v];
    const int64_t width = least(TILE_COLUMNS, p->n - column);
    for (int r = 0; r < least(TILE_ROWS, p->m - row); ++r) {
        float* c = p->c + (row + r) * p->n + column;
        for (int64_t j = 0; j < width; ++j) c[j] += p->scale * tile[r][j];
    }
}

// Every thread calls this. A task is one panel of b's columns times a band of a's rows.
static void multiply(Product p) {
    const int64_t panels = (p.n + TILE_COLUMNS - 1) / TILE_COLUMNS, tiles = (p.m + TILE_ROWS - 1) / TILE_ROWS;
    const int64_t bands = least(tiles, (omp_get_num_threads() + panels - 1) / panels);
#pragma omp for schedule(static)
    for (int64_t task = 0; task < panels * bands; ++task) {
        const int64_t column = task / bands * TILE_COLUMNS, band = task % bands;
        const int64_t width = least(TILE_COLUMNS, p.n - column);
        _Alignas(64) Vector panel[PANEL_DEPTH][2];
        for (int64_t k0 = 0; k0 < p.depth; k0 += PANEL_DEPTH) {
            const int64_t depth = least(PANEL_DEPTH, p.depth - k0);
            if (width < TILE_COLUMNS) memset(panel, 0, depth * sizeof panel[0]);
            for (int64_t k = 0; k < depth; ++k) {
                const float* source = p.b + (k0 + k) * p.n + column;
                if (width == TILE_COLUMNS)
                    memcpy(panel[k], source, sizeof panel[0]);
                else
                    memcpy(panel[k], source, width * sizeof(float));
            }
            for (int64_t tile = tiles * band / bands; tile < tiles * (band + 1) / bands; ++tile)
                multiply_tile(&p, panel, tile * TILE_ROWS, column, k0, depth);
        }
    }
}

static void train_batch(const Layer* layers, int depth, const float* x, const float* y, int64_t rows, float rate,
                        int softmax) {
    for (int l = 0; l < depth; ++l) {
        const Layer layer = layers[l];
#pragma omp for schedule(static)
        for (int64_t row = 0; row < rows; ++row)
            memcpy(layer.values + row * layer.outs, layer.bias, layer.outs * sizeof(float));
        const float* in = l ? layers[l - 1].values : x;
        multiply((Product){in, layer.matrix, layer.values, rows, layer.outs, layer.ins, layer.ins, 1, 1});
        if (l == depth - 1) break;
#pragma omp for schedule(static)
        for (int64_t i = 0; i < rows * layer.outs; ++i) layer.values[i] = layer.values[i] > 0 ? layer.values[i] : 0;
    }
#pragma omp for schedule(static)
    for (int64_t row = 0; row < rows; ++row) backpropagate(layers, depth, y, row, softmax);
    static const float one = 1;
    for (int l = 0; l < depth; ++l) {
        const Layer layer = layers[l];
        const float* in = l ? layers[l - 1].values : x;
        multiply((Product){in, layer.deltas, layer.matrix, layer.ins, layer.outs, rows, 1, layer.ins, -rate / rows});
        multiply((Product){&one, layer.deltas, layer.bias, 1, layer.outs, rows, 0, 0, -rate / rows});
    }
}

// Lists the inputs that are not zero, without a branch that the processor would mispredict.
static inline int list_live(const float* in, int64_t ins, int* live) {
    int count = 0;
    for (int i = 0; i < ins; ++i) {
        live[count] = i;
        count += in[i] != 0;
    }
    return count;
}

static inline void forward_sample(const Layer* layer, const float* in, const int* live, int count, int relu) {
    const int64_t outs = layer->outs;
    float* restrict out = layer->values;
    int64_t j = 0;
    for (; j + STRIP * LANES <= outs; j += STRIP * LANES) {
        Vector acc[STRIP];
        for (int v = 0; v < STRIP; ++v) acc[v] = ((const Vector*)(layer->bias + j))[v];
        for (int n = 0; n < count; ++n) {
            const Vector* weights = (const Vector*)(layer->matrix + live[n] * outs + j);
            for (int v = 0; v < STRIP; ++v) acc[v] += in[live[n]] * weights[v];
        }
        for (int v = 0; v < STRIP; ++v) ((Vector*)(out + j))[v] = acc[v];
    }
    for (int64_t rest = j; rest < outs; ++rest) out[rest] = layer->bias[rest];
    for (int n = 0; n < count && j < outs; ++n)
        for (int64_t rest = j; rest < outs; ++rest) out[rest] += in[live[n]] * layer->matrix[live[n] * outs + rest];
    for (j = 0; relu && j < outs; ++j) out[j] = out[j] > 0 ? out[j] : 0;
}

static inline void update_sample(const Layer* layer, const float* in, const int* live, int count, float rate) {
    const int64_t outs = layer->outs;
    const float* restrict delta = layer->deltas;
    for (int n = 0; n <= count; ++n) {
        float* restrict weights = n < count ? layer->matrix + live[n] * outs : layer->bias;
        const float step = n < count ? rate * in[live[n]] : rate;
        for (int64_t j = 0; j < outs; ++j) weights[j] -= step * delta[j];
    }
}

static void train_samples(const Layer* layers, int depth, const float* x, const float* y, int64_t samples, float rate,
                          int softmax) {
    int64_t widest = 0;
    for (int l = 0; l < depth; ++l) widest = layers[l].ins > widest ? layers[l].ins : widest;
    int live[depth][widest], counts[depth];
    for (int64_t sample = 0; sample < samples; ++sample, x += layers[0].ins, y += layers[depth - 1].outs) {
        for (int l = 0; l < depth; ++l) {
            const float* in = l ? layers[l - 1].values : x;
            counts[l] = list_live(in, layers[l].ins, live[l]);
            forward_sample(layers + l, in, live[l], counts[l], l < depth - 1);
        }
        backpropagate(layers, depth, y, 0, softmax);
        for (int l = 0; l < depth; ++l)
            update_sample(layers + l, l ? layers[l - 1].values : x, live[l], counts[l], rate);
    }
}

void train_epoch(const Layer* layers, int depth, const float* x, const float* y, int64_t samples, int64_t batch,
                 float rate, int softmax) {
    if (batch == 1) {
        train_samples(layers, depth, x, y, samples, rate, softmax);
        return;
    }
#pragma omp parallel if (batch * layers[0].ins * layers[0].outs >= PARALLEL_WORK)
    for (int64_t first = 0; first < samples; first += batch)
        train_batch(layers, depth, x + first * layers[0].ins, y + first * layers[depth - 1].outs,
                    least(batch, samples - first), rate, softmax);
}
