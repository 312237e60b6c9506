// A matrix product with what comes before and after it: norm, rounding to bytes, bias, activation, gate and residual.
#pragma once
#include "matrix.h"

#define BLOCK_BYTES (160 << 10)  // of inputs, which stay in the second-level cache while all weights pass
#define TASK_BYTES (64 << 10)    // of weights, for a thread to take at a time

typedef struct {
  Linear it;
  Layout layout;
  Size stride, block, task_panels, column_tasks;  // `block` is in rows
  float *floats;                                  // [rows][stride], or in bytes one row for each tile
  float *scales;
  Chunk *chunks;  // [tiles][layout.chunks]
  Sparse *sparse;
} Product;

// A layer norm; without a bias, a root-mean-square norm.
static void normalize(const Linear *it, const float *x, float *y) {
  Size width = it->matrix.inputs;
  const float *weight = it->norm_weight, *bias = it->norm_bias;
  Floats sums = {0}, squares[2] = {0};
  if (bias) EACH_VECTOR(i, n, width, sums += load(x + i, n));
  float mean = sum_of(sums) / width;
  EACH_VECTOR(i, n, width, {
    store(y + i, load(x + i, n) - mean, n);
    Floats centred = load(y + i, n), sum = fused(centred, centred, squares[0]);
    squares[0] = squares[1], squares[1] = sum;  // two chains, so that neither waits for the other
  });
  float factor = 1 / sqrtf(sum_of(squares[0] + squares[1]) / width + it->epsilon);
  EACH_VECTOR(i, n, width, {
    Floats scaled = load(y + i, n) * factor * load(weight + i, n);
    if (bias) scaled += load(bias + i, n);
    store(y + i, scaled, n);
  });
}

// The step between `levels` that reach the largest magnitude. Comparing bits lets NaN win, so that it is not lost.
static float scale_of(const float *x, Size count, float levels) {
  Ints peaks = {0};
  EACH_VECTOR(i, n, count, peaks = larger_ints(peaks, (Ints)magnitude(load(x + i, n))));
  union {
    int32_t bits;
    float value;
  } peak = {0};
  UNROLL(i, LANES) peak.bits = most(peak.bits, peaks[i]);
  float scale = peak.value * (1 / levels);
  return scale < 1e-12f ? 1e-12f : scale;
}

static void round_row(Product *product, Size row, const float *x) {
  Size width = product->it.matrix.inputs;
  float factor = 1 / (product->scales[row] = scale_of(x, width, 127));
  Chunk *chunks = product->chunks + row / TILE * product->layout.chunks;
  Size place = row % TILE, count = product->layout.chunks;
  memset(chunks[count - 1].bytes[place], 0, CHUNK);
  EACH_VECTOR(i, n, width, {
    int8_t *bytes = (int8_t *)chunks[(size_t)i / CHUNK].bytes[place] + (size_t)i % CHUNK;
    store_as(INT8, bytes, load(x + i, n) * factor, LANES);
  });
  for (Size i = 0; i < count; i++) {
    if (!place) chunks[i].energy = 0;
    describe_chunk(chunks + i, place);
  }
}

// Lists the inputs that are positive, or NaN.
static void rectify_row(Product *product, Size row, const float *x) {
  Sparse *kept = product->sparse + row;
  Size width = product->it.matrix.inputs, count = 0;
  float *values = kept->values;
  for (Size at = 0; at < width; at += 64) {
    uint64_t bits = 0;
    EACH_VECTOR(i, n, least(64, width - at), bits |= (uint64_t)mask_bits(~(load(x + at + i, n) <= 0)) << i);
    for (; bits; bits &= bits - 1, count++) values[count] = x[kept->places[count] = at + __builtin_ctzll(bits)];
  }
  if (product->it.matrix.in_bytes) {
    float factor = 1 / (product->scales[row] = scale_of(values, count, 255));
    int8_t *bytes = kept->values;  // unsigned, but stored as signed bytes that are 128 less
    EACH_VECTOR(i, n, count, store_as(INT8, bytes + i, load(values + i, n) * factor - 128, n));
    for (Size i = 0; i < count; i++) bytes[i] ^= INT8_MIN;
    for (; count % 4; count++) kept->places[count] = bytes[count] = 0;
  }
  kept->count = count;
}

static void prepare_tile(void *data, size_t tile) {
  Product *product = data;
  const Linear *it = &product->it;
  for (Size row = tile * TILE; row < least((tile + 1) * TILE, it->rows); row++) {
    bool is_copied = !it->matrix.in_bytes && !it->matrix.rectified;
    const float *x = it->x + row * it->matrix.inputs;
    float *own = product->floats + (is_copied ? row : (Size)tile) * product->stride;
    if (it->norm_weight) normalize(it, x, own), x = own;
    if (it->matrix.rectified)
      rectify_row(product, row, x);
    else if (it->matrix.in_bytes)
      round_row(product, row, x);
    else if (x != own)
      memcpy(own, x, 4 * it->matrix.inputs);
  }
}

INLINE Floats sigmoid(Floats x) {
  Floats small = exponential(-magnitude(x));
  return choose(x < 0, small, all(1)) / (1 + small);
}

static Floats activate(Activation activation, Floats x) {
  if (activation == SILU) return x * sigmoid(x);
  if (activation == GELU_TANH) return x * sigmoid(x * fused(x * x, all(0.0713548163f), all(1.59576912f)));
  // The normal distribution's tail, to within 1e-7, by formula 26.2.17 of Abramowitz and Stegun.
  static const float terms[] = {-1.821255978f, 1.781477937f, -0.356563782f, 0.319381530f, 0};
  Floats t = 1 / fused(magnitude(x), all(0.2316419f), all(1)), series = all(1.330274429f);
  UNROLL(i, 5) series = fused(series, t, all(terms[i]));
  Floats tail = 0.398942280f * series * exponential(-0.5f * x * x);
  return x * choose(x < 0, tail, 1 - tail);
}

// From sums, [rows][vectors], to results.
INLINE void finish(const Product *product, const Floats *sums, Size first, Size rows, Size column, int vectors,
                   Size left) {
  const Linear *it = &product->it;
  const float *scales = (const float *)it->matrix.packed + column, *bias = scales + product->layout.bias / 4;
  const float *row_scales = it->matrix.in_bytes ? product->scales : NULL, *gate = it->gate, *residual = it->residual;
  Activation activation = it->activation;
  float *results = it->y;
  for (Size row = first, stride = it->matrix.outputs; row < first + rows; row++, sums += vectors) {
    Size place = row * stride + column;
    Floats y[8];
    UNROLL(v, vectors) y[v] = sums[v];
    if (row_scales)
      UNROLL(v, vectors) y[v] = to_floats((Ints)y[v]) * (load(scales + v * LANES, LANES) * row_scales[row]);
    UNROLL(v, vectors) y[v] += load(bias + v * LANES, LANES);
    if (activation) UNROLL(v, vectors) y[v] = activate(activation, y[v]);
    if (gate) UNROLL(v, vectors) y[v] *= load(gate + place + v * LANES, left);
    if (residual) UNROLL(v, vectors) y[v] += load(residual + place + v * LANES, left);
    UNROLL(v, vectors) store(results + place + v * LANES, y[v], left);
  }
}

// `finish` for the WIDE vectors from `column` on, of which the last panel may have fewer.
static void finish_panel(const Product *product, const Floats *sums, Size first, Size rows, Size column) {
  Size left = product->it.matrix.outputs - column;
  if (left >= PANEL) return finish(product, sums, first, rows, column, WIDE, LANES);
  for (Size row = 0; row < rows; row++)
    for (Size v = 0; v * LANES < left; v++)
      finish(product, sums + row * WIDE + v, first + row, 1, column + v * LANES, 1, left - v * LANES);
}

static void multiply_panel(const Product *product, Size panel, Size first, Size end) {
  const Layout *layout = &product->layout;
  const Linear *it = &product->it;
  const char *weights = it->matrix.packed + layout->weights + panel * layout->panel_bytes;
  const int32_t *limits = (const int32_t *)(it->matrix.packed + layout->limits) + panel * layout->chunks;
  Size shares = most(parts(end - first, TILE), 4), share = layout->panel_bytes / shares;
  Ahead ahead = {weights + layout->panel_bytes, 32 * PANEL / shares};
  Floats sums[TILE * WIDE] __attribute__((aligned(LINE)));
  for (Size row = first; row < end; row += TILE, ahead.next = (const char *)((uintptr_t)ahead.next + share)) {
    Size rows = least(TILE, end - row);
    for (Size i = row; i < row + rows; i++)  // a tile's results lie too far apart for the processor to foresee
      UNROLL(line, parts(4 * PANEL, LINE)) prefetch(it->y, 4 * (i * it->matrix.outputs + panel * PANEL) + line * LINE);
    if (it->matrix.in_bytes)
      byte_tile(rows, product->chunks + row / TILE * layout->chunks, layout->chunks, weights, limits, ahead, sums);
    else
      float_tile(rows, product->floats + row * product->stride, product->stride, it->matrix.inputs, weights, ahead,
                 (float *)sums, PANEL);
    finish_panel(product, sums, row, rows, panel * PANEL);
  }
}

static void multiply_strip(const Product *product, Size panel, Size first, Size end) {
  const Matrix *matrix = &product->it.matrix;
  const Layout *layout = &product->layout;
  const char *strip = matrix->packed + layout->weights + panel * layout->panel_bytes;
  Floats sums[8];
  for (Size row = first; row < end; row++) {
    Sparse x = product->sparse[row];
    // Many rows need most of the next strip, and fetch it in order between them. A few fetch just their own lines.
    Size next = layout->panel_bytes, share = next / (end - first), line = next / matrix->inputs;
    if (end - first >= 32)
      for (Size at = 0; at < share; at += LINE) prefetch(strip, next + (row - first) * share + at);
    else
      for (Size at = 0; at < line; at += LINE)
        for (Size i = 0; i < x.count; i++) prefetch(strip, next + x.places[i] * line + at);
    if (matrix->in_bytes)
      byte_strip(x, strip, (Ints *)sums);
    else
      float_strip(x, strip, sums);
    for (Size at = 0; at < least(layout->columns, matrix->outputs - panel * layout->columns); at += PANEL)
      finish_panel(product, sums + at / LANES, row, 1, panel * layout->columns + at);
  }
}

static void multiply(void *data, size_t task) {
  const Product *product = data;
  Size first = task / product->column_tasks * product->block, end = least(first + product->block, product->it.rows);
  Size from = task % product->column_tasks * product->task_panels;
  for (Size panel = from; panel < least(from + product->task_panels, product->layout.panels); panel++)
    (product->it.matrix.rectified ? multiply_strip : multiply_panel)(product, panel, first, end);
}

static bool linear(const Linear *it, void *threads) {
  const Matrix *matrix = &it->matrix;
  Product product = {*it, layout_of(matrix)};
  // A line more than a row, or a tile's rows would compete for the same places in the cache.
  Size stride = product.stride = round_up(matrix->inputs, LINE / 4) + LINE / 4, tiles = parts(it->rows, TILE);
  Size block_tiles = most(BLOCK_BYTES / (TILE * matrix->inputs * (matrix->in_bytes ? 1 : 4)), 6);
  Size blocks = matrix->rectified ? 1 : most(tiles / block_tiles, 1);
  product.block = TILE * parts(tiles, blocks);
  product.task_panels = most(TASK_BYTES / product.layout.panel_bytes, 1);
  product.column_tasks = parts(product.layout.panels, product.task_panels);

  Size lists = matrix->rectified ? it->rows : 0;
  product.floats = allocate(4 * stride * (matrix->in_bytes || lists ? tiles : it->rows));
  product.scales = allocate(4 * it->rows);
  product.chunks = allocate(sizeof(Chunk) * tiles * product.layout.chunks);
  product.sparse = allocate(lists * (sizeof(Sparse) + 8 * stride));
  bool has_memory = product.floats && product.scales && product.chunks && product.sparse;
  if (has_memory && it->rows) {
    for (Size row = 0; row < lists; row++) {
      int32_t *places = (int32_t *)(product.sparse + lists) + 2 * row * stride;
      product.sparse[row] = (Sparse){0, places, places + stride};
    }
    in_parallel(threads, prepare_tile, tiles, &product);
    in_parallel(threads, multiply, parts(it->rows, product.block) * product.column_tasks, &product);
  }
  free(product.floats), free(product.scales), free(product.chunks), free(product.sparse);
  return has_memory;
}

// Bytes with one scale for each column.
static void quantize_columns(const float *x, Size rows, Size width, int8_t *bytes, float *scales) {
  memset(scales, 0, 4 * width);
  for (const float *row = x; row < x + rows * width; row += width)
    EACH_VECTOR(i, n, width, {
      Ints peaks = larger_ints((Ints)magnitude(load(row + i, n)), (Ints)load(scales + i, n));
      store(scales + i, (Floats)peaks, n);
    });
  for (Size i = 0; i < width; i++) scales[i] = (scales[i] < 1e-12f ? 1e-12f : scales[i]) * (1.0f / 127);
  for (Size at = 0; at < rows * width; at += width)
    EACH_VECTOR(i, n, width, store_as(INT8, bytes + at + i, load(x + at + i, n) / load(scales + i, n), n));
}
