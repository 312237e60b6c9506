// What operators.c asks of a path. It has checked every size and index by then, and no size but a row count is zero.
// Every kernel gives a row the same bits whatever other rows it is given, and on however many threads.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef int64_t Size;
typedef enum { FLOAT = 1, UINT8 = 2, INT8 = 3, HALF = 4, INT32 = 6, INT64 = 7 } Type;  // ONNX's; HALF is its uint16
typedef enum { IDENTITY, GELU, GELU_TANH, SILU } Activation;

// Weights in the order that one path reads them. A rectified matrix multiplies only the positive inputs.
typedef struct {
  Size inputs, outputs, in_bytes, rectified;
  char *packed;
} Matrix;

// y = activation(norm(x) * matrix + bias) * gate + residual, where a null pointer leaves its part out.
typedef struct {
  Matrix matrix;
  Size rows;
  const float *x, *norm_weight, *norm_bias, *gate, *residual;
  float epsilon;
  Activation activation;
  float *y;
} Linear;

// Scores are scale * query . key + bias[head][reach + key's position - query's position, within the reach].
typedef struct {
  Size heads, size, reach;
  float scale;
  const float *bias;
} Heads;

// One position for each row. The `beams` adjacent rows of a group read the same keys and values, which are in cells
// of heads * size elements. Group g has lengths[g] of them, in the cells that row g of the table lists.
typedef struct {
  Heads heads;
  Size groups, beams, table_width;
  const int32_t *table;
  const int64_t *lengths;
  bool appends;  // each query is followed by a key and a value, for the cell after those that `lengths` counts
  Type type;
  void *keys, *values;
  const float *queries;
  float *result;
} Step;

// Every position of `count` inputs, which lie end to end. A position is a query, a key and a value.
typedef struct {
  Heads heads;
  Size count;
  const int64_t *lengths;
  const float *x;
  float *result;
} Sequences;

// Calls task(data, i) for each i below count, on the session's threads.
void in_parallel(void *threads, void (*task)(void *, size_t), Size count, void *data);

// A kernel that returns false has run out of memory.
typedef struct {
  Size (*packed_size)(const Matrix *);
  bool (*pack)(const Matrix *, const void *weights, const float *scales, const float *bias);
  bool (*linear)(const Linear *, void *threads);
  bool (*attend_step)(const Step *, void *threads);
  bool (*attend_sequences)(const Sequences *, void *threads);
  void (*quantize_columns)(const float *x, Size rows, Size width, int8_t *bytes, float *scales);
  void (*log_softmax)(float *row, Size size);
  void (*top)(const float *row, Size size, Size count, float *values, int64_t *columns);
} Path;
