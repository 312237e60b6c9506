// A packed matrix: each output's scale and bias, each chunk's limit (see tiles.h), and the panels or strips.
#pragma once
#include "tiles.h"

typedef struct {
  Size columns, panels, chunks, panel_bytes;  // columns and chunks of each panel
  Size bias, limits, weights, end;            // where each part starts, after the scales
} Layout;

static Layout layout_of(const Matrix *matrix) {
  Layout it = {.columns = !matrix->rectified ? PANEL : matrix->in_bytes ? BYTE_STRIP : FLOAT_STRIP};
  it.panels = parts(matrix->outputs, it.columns);
  it.chunks = matrix->in_bytes && !matrix->rectified ? parts(matrix->inputs, CHUNK) : 0;
  it.panel_bytes = it.columns * (it.chunks ? it.chunks * CHUNK : matrix->inputs * (matrix->in_bytes ? 1 : 4));
  it.bias = 4 * it.panels * it.columns;
  it.limits = 2 * it.bias;
  it.weights = round_up(it.limits + 4 * it.panels * it.chunks, LINE);
  it.end = round_up(it.weights + it.panels * it.panel_bytes, LINE);
  return it;
}

static Size packed_size(const Matrix *matrix) { return layout_of(matrix).end; }

// The most energy that a chunk of inputs may have for its sums with these weights to fit in 16 bits.
static int32_t limit_of(const uint8_t *chunk) {
  int32_t energies[4 * PANEL] = {0}, highest = 1;
  for (int step = 0; step < CHUNK / 4; step++, chunk += 4 * PANEL)
    for (int i = 0; i < 4 * PANEL; i++) energies[i] += (chunk[i] - LEVELS) * (chunk[i] - LEVELS);
  for (int i = 0; i < 4 * PANEL; i += 2) highest = most(highest, energies[i] + energies[i + 1]);
  return INT16_MAX * INT16_MAX / highest;
}

// Floats come as [outputs][inputs], and bytes as [inputs][outputs]. Returns false if a byte is beyond ±LEVELS.
static bool pack(const Matrix *matrix, const void *weights, const float *scales, const float *bias) {
  Layout it = layout_of(matrix);
  Size inputs = matrix->inputs, outputs = matrix->outputs;
  char *panels = matrix->packed + it.weights;
  memset(matrix->packed, 0, it.weights);
  memset(panels, it.chunks ? LEVELS : 0, it.end - it.weights);
  if (scales) memcpy(matrix->packed, scales, 4 * outputs);
  if (bias) memcpy(matrix->packed + it.bias, bias, 4 * outputs);

  uint8_t highest = 0;
  for (Size i = 0; matrix->in_bytes && i < inputs * outputs; i++) {
    uint8_t raised = ((const uint8_t *)weights)[i] + LEVELS;
    highest = raised > highest ? raised : highest;
  }
  for (Size band = 0; band < inputs; band += CHUNK)  // few enough lines that the next panel finds them cached
    for (Size panel = 0; panel < it.panels; panel++) {
      char *to = panels + panel * it.panel_bytes;
      Size first = panel * it.columns, count = least(it.columns, outputs - first);
      for (Size in = band; in < least(band + CHUNK, inputs); in++)
        if (!matrix->in_bytes) {
          const float *from = (const float *)weights + first * inputs + in;
          for (Size i = 0; i < count; i++) ((float *)to)[in * it.columns + i] = from[i * inputs];
        } else {
          const int8_t *from = (const int8_t *)weights + in * outputs + first;
          if (matrix->rectified)
            for (Size i = 0; i < count; i++) to[in * BYTE_STRIP + strip_place(i)] = from[i];
          else
            for (Size i = 0; i < count; i++) to[(in / 4 * PANEL + i) * 4 + in % 4] = from[i] + LEVELS;
        }
    }
  for (Size i = 0; i < it.panels * it.chunks; i++)
    ((int32_t *)(matrix->packed + it.limits))[i] = limit_of((const uint8_t *)panels + i * CHUNK * PANEL);
  return highest <= 2 * LEVELS;
}
