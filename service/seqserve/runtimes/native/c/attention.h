// Attention: for a decoder's step over its cells, and for an encoder over whole inputs.
#pragma once
#include "tiles.h"

#define RUN 8              // cells that are read together, while the next as many are fetched
#define QUERIES (4 * TILE)  // of an encoder, that pass over the keys together

// Turns the products of one query into weights, which are yet to be multiplied by the number returned.
// `scores` has room for a whole number of vectors.
static float softmax(const Heads *heads, Size head, Size position, float *scores, Size length) {
  Size padded = round_up(length, LANES), reach = heads->reach;
  for (Size i = length; i < padded; i++) scores[i] = -INFINITY;
  for (Size i = 0; heads->scale != 1 && i < padded; i += LANES) *(Floats *)(scores + i) *= heads->scale;
  if (heads->bias) {
    const float *bias = heads->bias + head * (2 * reach + 1);
    Size near = most(position - reach, 0), far = least(position + reach, length), i = 0;
    for (; i < near; i++) scores[i] += bias[0];
    for (; i < far; i++) scores[i] += bias[i - position + reach];
    for (; i < length; i++) scores[i] += bias[2 * reach];
  }
  float peak = peak_of(scores, padded);
  Floats total = {0};
  for (Size i = 0; i < padded; i += LANES)
    total += *(Floats *)(scores + i) = exponential(load(scores + i, LANES) - peak);
  return 1 / sum_of(total);
}

// One head of 1 or 2 beams times four keys. A beam's queries are `stride` apart, and its scores `room` apart.
INLINE void score(Type type, int beams, Size size, const float *queries, Size stride, const char *const keys[4],
                  Size offset, float *scores, Size room) {
  Floats sums[2][4] = {0};
  EACH_VECTOR(i, n, size, UNROLL(t, 4) {
    Floats key = load_as(type, keys[t] + offset + i * bytes_of(type), n);
    UNROLL(b, beams) sums[b][t] = fused(key, load(queries + b * stride + i, n), sums[b][t]);
  });
  UNROLL(b, beams) *(Four *)(scores + b * room) = sums_of(sums[b]);
}

// Adds `count` values, weighted, to `vectors` vectors of the results of 1 or 2 beams.
INLINE void mix(Type type, int beams, int vectors, Size left, const float *weights, Size room,
                const char *const *values, Size count, Size offset, float *results, Size stride) {
  Floats sums[2][4];
  UNROLL(b, beams) UNROLL(v, vectors) sums[b][v] = load(results + b * stride + v * LANES, left);
  for (Size t = 0; t < count; t++) UNROLL(v, vectors) {
      Floats value = load_as(type, values[t] + offset + v * LANES * bytes_of(type), left);
      UNROLL(b, beams) sums[b][v] = fused(value, all(weights[b * room + t]), sums[b][v]);
    }
  UNROLL(b, beams) UNROLL(v, vectors) store(results + b * stride + v * LANES, sums[b][v], left);
}

INLINE void mix_head(Type type, int beams, Size size, const float *weights, Size room, const char *const *values,
                     Size count, Size offset, float *results, Size stride) {
  Size i = 0, each = bytes_of(type);
  for (; i + 4 * LANES <= size; i += 4 * LANES)
    mix(type, beams, 4, LANES, weights, room, values, count, offset + i * each, results + i, stride);
  for (; i < size; i += LANES)
    mix(type, beams, 1, size - i, weights, room, values, count, offset + i * each, results + i, stride);
}

// Fetches the cells of a stream in order, a few lines at a time, so that they arrive while earlier ones are used.
typedef struct {
  const char **cell, **end;
  Size at, bytes;
} Fetcher;

INLINE void fetch(Fetcher *it, Size bytes) {
  for (; bytes > 0 && it->cell < it->end; bytes -= 2 * LINE) {
    prefetch(*it->cell, it->at), prefetch(*it->cell, it->at + LINE);
    if ((it->at += 2 * LINE) < it->bytes) continue;
    if (it->end - it->cell > RUN) prefetch(it->cell[RUN], 0);  // finding a page takes longer than fetching a line
    it->cell++, it->at = 0;
  }
}

typedef struct {
  Step it;
  Size splits;  // of a group's heads between tasks
  _Atomic bool failed;
} Stepping;

// Some heads of one group. It reads the keys' cells and then the values' as one stream, in runs.
INLINE void attend_cells(Type type, Size size, const Step *it, Size group, Size first, Size heads, Size length,
                         const char **stream, float *scores) {
  Size inner = it->heads.heads * size, each = bytes_of(type), beams = it->beams;
  Size runs = round_up(length, RUN), room = round_up(runs, LANES), stride = it->appends ? 3 * inner : inner;
  const int32_t *cells = it->table + group * it->table_width;
  const float *queries = it->queries + group * beams * stride + first * size;
  float *results = it->result + group * beams * inner + first * size, *factors = scores + heads * beams * room;
  for (Size t = 0; t < runs; t++) {
    Size offset = (cells[least(t, length - 1)] * inner + first * size) * each;
    stream[t] = (const char *)it->keys + offset, stream[runs + t] = (const char *)it->values + offset;
  }
  Fetcher fetcher = {stream, stream + runs + length, 0, heads * size * each};
  UNROLL(t, RUN) prefetch(stream[t], 0);
  fetch(&fetcher, RUN * fetcher.bytes);
  for (Size part = 0; it->appends && part < 2; part++) {
    char *cell = (char *)stream[part * runs + length - 1];
    EACH_VECTOR(i, n, heads * size, store_as(type, cell + i * each, load(queries + (part + 1) * inner + i, n), n));
  }

  for (Size t = 0; t < length; t += RUN)
    for (Size head = 0; head < heads; head++) {
      Size offset = head * size * each;
      fetch(&fetcher, RUN * size * each);
      for (Size at = t; at < least(t + RUN, length); at += 4)
        for (Size b = 0; b < beams; b += 2) {
          const float *query = queries + b * stride + head * size;
          float *to = scores + (head * beams + b) * room + at;
          if (b + 1 < beams)
            score(type, 2, size, query, stride, stream + at, offset, to, room);
          else
            score(type, 1, size, query, stride, stream + at, offset, to, room);
        }
    }
  for (Size head = 0; head < heads; head++)
    for (Size i = head * beams; i < (head + 1) * beams; i++)
      factors[i] = softmax(&it->heads, first + head, length - 1, scores + i * room, length);

  for (Size b = 0; b < beams; b++) memset(results + b * inner, 0, 4 * heads * size);
  for (Size t = 0; t < length; t += RUN)
    for (Size head = 0; head < heads; head++) {
      Size offset = head * size * each, count = least(RUN, length - t);
      fetch(&fetcher, RUN * size * each);
      for (Size b = 0; b < beams; b += 2) {
        const float *weights = scores + (head * beams + b) * room + t;
        float *to = results + b * inner + head * size;
        if (b + 1 < beams)
          mix_head(type, 2, size, weights, room, stream + runs + t, count, offset, to, inner);
        else
          mix_head(type, 1, size, weights, room, stream + runs + t, count, offset, to, inner);
      }
    }
  for (Size head = 0; head < heads; head++)
    for (Size b = 0; b < beams; b++) {
      float *result = results + b * inner + head * size, factor = factors[head * beams + b];
      EACH_VECTOR(i, n, size, store(result + i, load(result + i, n) * factor, n));
    }
}

static void attend_group(void *data, size_t task) {
  Stepping *stepping = data;
  const Step *it = &stepping->it;
  Size group = task / stepping->splits, split = task % stepping->splits, length = it->lengths[group] + it->appends;
  Size first = it->heads.heads * split / stepping->splits;
  Size heads = it->heads.heads * (split + 1) / stepping->splits - first;
  const char **stream = malloc(sizeof *stream * (2 * (length + RUN)));
  float *scores = malloc(4 * heads * it->beams * (length + RUN + LANES + 1));
  // Nearly every model has heads of 64, so those get loops of their own.
#define ATTEND(type)                                                        \
  if (it->heads.size == 64)                                                 \
    attend_cells(type, 64, it, group, first, heads, length, stream, scores); \
  else                                                                      \
    attend_cells(type, it->heads.size, it, group, first, heads, length, stream, scores)
  if (!stream || !scores) {
    stepping->failed = true;
  } else if (it->type == FLOAT) {
    ATTEND(FLOAT);
  } else if (it->type == HALF) {
    ATTEND(HALF);
  } else {
    ATTEND(INT8);
  }
  free(stream), free(scores);
}

static bool attend_step(const Step *it, void *threads) {
  Stepping stepping = {*it, it->groups == 1 ? least(it->heads.heads, 2) : 1, false};
  in_parallel(threads, attend_group, it->groups * stepping.splits, &stepping);
  return !stepping.failed;
}

typedef struct {
  Sequences it;
  _Atomic bool failed;
} Encoding;

// One head of one input. Its keys and values become panels, so that both products are matrix products.
static void attend_head(void *data, size_t task) {
  Encoding *encoding = data;
  const Sequences *it = &encoding->it;
  Size input = task / it->heads.heads, head = task % it->heads.heads, size = it->heads.size, start = 0;
  for (Size i = 0; i < input; i++) start += it->lengths[i];
  Size length = it->lengths[input], inner = it->heads.heads * size, stride = 3 * inner;
  Size columns = round_up(length, PANEL), room = columns + LINE / 4, wide = round_up(size, PANEL);
  const float *x = it->x + start * stride + head * size;
  float *keys = allocate(4 * (columns * size + wide * length + QUERIES * (room + size))), factors[QUERIES];
  if (!keys) {
    encoding->failed = true;
    return;
  }
  float *values = keys + columns * size, *scores = values + wide * length, *queries = scores + QUERIES * room;
  memset(keys + (columns - PANEL) * size, 0, 4 * PANEL * size);
  for (Size t = 0; t < length; t++) {
    const float *key = x + t * stride + inner, *value = key + inner;
    for (Size i = 0; i < size; i += LINE / 4) UNROLL(part, 3) prefetch(x, 4 * ((t + 4) * stride + part * inner + i));
    for (Size i = 0; i < size; i++) keys[t / PANEL * PANEL * size + i * PANEL + t % PANEL] = key[i];
    for (Size i = 0; i < wide; i += LANES)
      store(values + (i / PANEL * length + t) * PANEL + i % PANEL,
            load(value + least(i, size), most(size - i, 0)), LANES);
  }

  for (Size first = 0; first < length; first += QUERIES) {
    Size count = least(QUERIES, length - first);
    for (Size row = 0; row < count; row++) memcpy(queries + row * size, x + (first + row) * stride, 4 * size);
    for (Size t = 0; t < length; t += PANEL)
      for (Size row = 0; row < count; row += TILE)
        float_tile(count - row, queries + row * size, size, size, keys + t * size, (Ahead){(char *)queries},
                   scores + row * room + t, room);
    for (Size row = 0; row < count; row++)
      factors[row] = softmax(&it->heads, head, first + row, scores + row * room, length);
    for (Size at = 0; at < size; at += PANEL)
      for (Size row = 0; row < count; row += TILE) {
        float sums[TILE][PANEL], *to = it->result + (start + first + row) * inner + head * size + at;
        float_tile(count - row, scores + row * room, room, length, values + at * length, (Ahead){(char *)queries},
                   sums[0], PANEL);
        for (Size r = 0; r < least(TILE, count - row); r++)
          for (Size i = 0; i < least(PANEL, size - at); i += LANES)
            store(to + r * inner + i, load(sums[r] + i, LANES) * factors[row + r], size - at - i);
      }
  }
  free(keys);
}

static bool attend_sequences(const Sequences *it, void *threads) {
  Encoding encoding = {*it, false};
  in_parallel(threads, attend_head, it->count * it->heads.heads, &encoding);
  return !encoding.failed;
}
