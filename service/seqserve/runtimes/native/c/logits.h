// What a search needs of one row of logits.
#pragma once
#include "vector.h"

static void log_softmax(float *row, Size size) {
  Size whole = size / LANES * LANES;
  float peak = peak_of(row, size);
  Floats total = {0}, rest = all(-INFINITY);
  memcpy(&rest, row + whole, 4 * (size - whole));
  for (Size i = 0; i < whole; i += LANES) {
    total += exponential(load(row + i, LANES) - peak);
    prefetch(row, 4 * (size + i));  // the next row
  }
  float log_total = logf(sum_of(total + exponential(rest - peak)));
  EACH_VECTOR(i, n, size, store(row + i, load(row + i, n) - peak - log_total, n));
}

// The `count` highest values, highest first, and their columns. Of equals the earliest wins, and NaN beats all.
static void top(const float *row, Size size, Size count, float *values, int64_t *columns) {
  for (Size at = 0; at < size; at += 4 * LANES) {
    Size end = least(at + 4 * LANES, size);
    if (at >= count && end - at == 4 * LANES) {  // nearly always, none of these beats the last one kept
      Ints lower = ~(Ints){0};
      UNROLL(i, 4) lower &= load(row + at + i * LANES, LANES) <= values[count - 1];
      prefetch(row + at, 2048), prefetch(row + at, 2048 + LINE);
      if (!mask_bits(~lower)) continue;
    }
    for (Size column = at; column < end; column++) {
      Size place = least(column, count);
      for (; place && !(row[column] <= values[place - 1]) && !isnan(values[place - 1]); place--)
        if (place < count) values[place] = values[place - 1], columns[place] = columns[place - 1];
      if (place < count) values[place] = row[column], columns[place] = column;
    }
  }
}
