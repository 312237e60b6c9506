// The custom operators: what each takes, and the checks that stand between its inputs and a kernel.
#include <stdlib.h>

#include "library.h"
#include "runtime.h"

#define MOST_INPUTS 6
#define MOST_WIDTH (1 << 24)  // so that no product of sizes can overflow
#define MOST_BYTE_INPUTS (1 << 16)  // nor any sum of bytes

typedef struct Operator Operator;

// A node's attributes. One that is left out is zero.
typedef struct {
  const Operator *operator;
  const Path *path;
  int64_t offset, columns, in_bytes, rectified, activation, heads;
  float epsilon, scale;
} Node;

struct Operator {
  CustomOp methods;
  const char *name;
  Status (*compute)(const Node *, const Tensor *inputs, void *context);
  size_t input_count, output_count;
  Type outputs[2];
};

static Status ran(bool had_memory) { return had_memory ? NULL : CreateStatus(FAILED, "Failed to allocate memory"); }

// Whether it is left out, or is `count` floats.
static bool absent_or(Tensor tensor, Size count) {
  return !tensor.type || (tensor.type == FLOAT && tensor.count == count);
}

// Linear(x, packed weights, norm's weight, norm's bias, gate, residual). Its matrix starts at `offset`.
static Status linear(const Node *node, const Tensor *inputs, void *context) {
  Tensor x = inputs[0], packed = inputs[1], weight = inputs[2], bias = inputs[3];
  Tensor gate = inputs[4], residual = inputs[5];
  Matrix matrix = {x.columns, node->columns, node->in_bytes, node->rectified};
  REQUIRE(x.type == FLOAT && x.columns > 0 && x.columns <= (node->in_bytes ? MOST_BYTE_INPUTS : MOST_WIDTH) &&
              node->columns > 0 && node->columns <= MOST_WIDTH && node->activation >= 0 && node->activation <= SILU,
          "the input or an attribute is out of range");
  REQUIRE(packed.type == UINT8 && node->offset >= 0 &&
              node->offset <= packed.count - node->path->packed_size(&matrix) &&
              ((uintptr_t)packed.data + node->offset) % 4 == 0,
          "the matrix is not within the weights");
  REQUIRE(absent_or(weight, x.columns) && absent_or(bias, x.columns) && absent_or(gate, x.rows * node->columns) &&
              absent_or(residual, x.rows * node->columns),
          "the norm, gate or residual does not match");
  matrix.packed = (char *)packed.data + node->offset;
  Linear it = {matrix, x.rows, x.data, weight.data, bias.data, gate.data, residual.data,
               node->epsilon, node->activation};
  TRY(get_output(context, 0, x, node->columns, &it.y));
  return ran(node->path->linear(&it, context));
}

// `x` has `count` vectors of all the heads in each row.
static Status get_heads(const Node *node, Tensor x, Size count, Tensor bias, Heads *heads) {
  REQUIRE(x.type == FLOAT && node->heads > 0 && node->heads <= x.columns && x.columns % (count * node->heads) == 0 &&
              node->scale > 0,
          "the input does not match the heads");
  REQUIRE(!bias.type || (bias.type == FLOAT && bias.rows == node->heads && bias.columns % 2),
          "the bias does not match");
  *heads = (Heads){node->heads, x.columns / count / node->heads, bias.columns / 2, node->scale, bias.data};
  return NULL;
}

static Status attend_step(const Node *node, const Tensor *inputs, void *context, bool appends) {
  Tensor x = inputs[0], keys = inputs[1], values = inputs[2], table = inputs[3], lengths = inputs[4];
  Step it = {{0}, table.rows, 0, table.columns, table.data, lengths.data, appends,
             keys.type, keys.data, values.data, x.data};
  TRY(get_heads(node, x, appends ? 3 : 1, inputs[5], &it.heads));
  Size inner = it.heads.heads * it.heads.size;
  REQUIRE((keys.type == FLOAT || keys.type == (appends ? HALF : INT8)) && keys.columns == inner &&
              values.type == keys.type && values.columns == inner && values.rows == keys.rows && keys.rows <= INT32_MAX,
          "the cells do not match");
  REQUIRE(table.type == INT32 && lengths.type == INT64 && table.rows > 0 && lengths.count == table.rows &&
              x.rows >= table.rows && x.rows % table.rows == 0 && (x.rows == table.rows || !appends),
          "the table does not match the rows");
  it.beams = x.rows / table.rows;
  for (Size group = 0; group < it.groups; group++) {
    REQUIRE(it.lengths[group] >= !appends && it.lengths[group] <= table.columns - appends, "a length is out of range");
    uint32_t highest = 0;
    for (Size t = 0; t < it.lengths[group] + appends; t++) {
      uint32_t cell = it.table[group * table.columns + t];
      highest = cell > highest ? cell : highest;
    }
    REQUIRE(highest < keys.rows, "a cell is out of range");
  }
  TRY(get_output(context, 0, x, inner, &it.result));
  return ran(node->path->attend_step(&it, context));
}

// SelfAttention(query, key and value, keys, values, table, positions, bias). It writes to `keys` and `values`.
static Status self_attention(const Node *node, const Tensor *inputs, void *context) {
  return attend_step(node, inputs, context, true);
}

// CrossAttention(query, keys, values, table, lengths).
static Status cross_attention(const Node *node, const Tensor *inputs, void *context) {
  return attend_step(node, inputs, context, false);
}

static Status check_lengths(Tensor lengths, Size rows) {
  REQUIRE(lengths.type == INT64, "the lengths must be int64");
  for (Size i = 0; i < lengths.count; i++) {
    Size length = ((const int64_t *)lengths.data)[i];
    REQUIRE(length > 0 && length <= rows, "a length is out of range");
    rows -= length;
  }
  REQUIRE(!rows, "the lengths do not add up to the rows");
  return NULL;
}

// EncoderAttention(query, key and value of the inputs end to end, lengths, bias).
static Status encoder_attention(const Node *node, const Tensor *inputs, void *context) {
  Tensor x = inputs[0], lengths = inputs[1];
  Sequences it = {{0}, lengths.count, lengths.data, x.data};
  TRY(get_heads(node, x, 3, inputs[2], &it.heads));
  TRY(check_lengths(lengths, x.rows));
  TRY(get_output(context, 0, x, x.columns / 3, &it.result));
  return ran(node->path->attend_sequences(&it, context));
}

// QuantizeColumns(the inputs end to end, lengths) gives bytes, and scales as [inputs, 1, columns].
static Status quantize_columns(const Node *node, const Tensor *inputs, void *context) {
  Tensor x = inputs[0], lengths = inputs[1];
  int8_t *bytes;
  float *scales;
  REQUIRE(x.type == FLOAT && x.columns > 0, "the input must be floats");
  TRY(check_lengths(lengths, x.rows));
  TRY(get_output(context, 0, x, x.columns, &bytes));
  TRY(get_output(context, 1, (Tensor){.rank = 3, .shape = {lengths.count, 1}}, x.columns, &scales));
  for (Size i = 0, at = 0; i < lengths.count; i++) {
    Size length = ((const int64_t *)lengths.data)[i];
    node->path->quantize_columns((const float *)x.data + at, length, x.columns, bytes + at, scales + i * x.columns);
    at += length * x.columns;
  }
  return NULL;
}

typedef struct {
  const Path *path;
  Tensor logits;
  const int64_t *wanted;
  float *values;
  int64_t *columns;
  Size room;
} Ranking;

static void rank_row(void *data, size_t row) {
  const Ranking *it = data;
  Size size = it->logits.columns, count = it->wanted[2 * row], at = row * it->room;
  float *logits = (float *)it->logits.data + row * size;
  if (it->wanted[2 * row + 1]) it->path->log_softmax(logits, size);
  if (count) it->path->top(logits, size, count, it->values + at, it->columns + at);
}

// Top(logits, wanted) gives each row's highest values and their columns, with room for `columns` of them.
// `wanted` has two numbers for each row: how many, and whether the row first becomes log-probabilities, in place.
static Status top_of_rows(const Node *node, const Tensor *inputs, void *context) {
  Tensor logits = inputs[0], wanted = inputs[1];
  Ranking it = {node->path, logits, wanted.data, .room = node->columns};
  REQUIRE(logits.type == FLOAT && logits.columns > 0 && wanted.type == INT64 && wanted.count == 2 * logits.rows &&
              it.room > 0 && it.room <= MOST_WIDTH,
          "the logits do not match what is wanted");
  for (Size row = 0; row < logits.rows; row++)
    REQUIRE(it.wanted[2 * row] >= 0 && it.wanted[2 * row] <= it.room && it.wanted[2 * row] <= logits.columns,
            "a count is out of range");
  TRY(get_output(context, 0, logits, it.room, &it.values));
  TRY(get_output(context, 1, logits, it.room, &it.columns));
  in_parallel(context, rank_row, logits.rows, &it);
  return NULL;
}

static Operator operators[] = {
    {{0}, "Linear", linear, 6, 1, {FLOAT}},
    {{0}, "SelfAttention", self_attention, 6, 1, {FLOAT}},
    {{0}, "CrossAttention", cross_attention, 5, 1, {FLOAT}},
    {{0}, "EncoderAttention", encoder_attention, 3, 1, {FLOAT}},
    {{0}, "QuantizeColumns", quantize_columns, 2, 2, {INT8, FLOAT}},
    {{0}, "Top", top_of_rows, 2, 2, {FLOAT, INT64}},
};

void in_parallel(void *context, void (*task)(void *, size_t), Size count, void *data) {
  if (count == 1)
    task(data, 0);
  else if (count)
    ReleaseStatus(KernelContext_ParallelFor(context, task, count, 0, data));  // it fails only on a null argument
}

static Status compute(void *kernel, void *context) {
  const Node *node = kernel;
  Tensor inputs[MOST_INPUTS];
  for (size_t i = 0; i < MOST_INPUTS; i++) TRY(get_input(context, i, &inputs[i]));
  return node->operator->compute(node, inputs, context);
}

static Status create(const CustomOp *op, const void *unused, const void *info, void **kernel) {
  Node node = {(const Operator *)op};
  int64_t path = 0;
  ReleaseStatus(KernelInfoGetAttribute_int64(info, "path", &path));
  REQUIRE((node.path = path_at(path)), "this processor cannot run the path");
#define READ(type, name) ReleaseStatus(KernelInfoGetAttribute_##type(info, #name, &node.name))
  READ(int64, offset), READ(int64, columns), READ(int64, in_bytes), READ(int64, rectified), READ(int64, activation);
  READ(int64, heads), READ(float, epsilon), READ(float, scale);
  TRY(ran((*kernel = malloc(sizeof node))));
  *(Node *)*kernel = node;
  return NULL;
}

// Every input is optional and of any type to ONNX Runtime, since the operators check their own.
static const char *name(const CustomOp *op) { return ((const Operator *)op)->name; }
static const char *on_cpu(const CustomOp *op) { return NULL; }
static int input_type(const CustomOp *op, size_t i) { return ANY_TYPE; }
static size_t input_count(const CustomOp *op) { return ((const Operator *)op)->input_count; }
static int output_type(const CustomOp *op, size_t i) { return ((const Operator *)op)->outputs[i]; }
static size_t output_count(const CustomOp *op) { return ((const Operator *)op)->output_count; }
static int optional(const CustomOp *op, size_t i) { return OPTIONAL; }
static int usual(const CustomOp *op, size_t i) { return 0; }

// ONNX Runtime calls this for each session. All sessions share one domain, which is never freed.
EXPORT Status RegisterCustomOps(void *options, const ApiBase *base) {
  static void *domain;
  if (!domain) {
    api = base->GetApi(API_VERSION);
    TRY(CreateCustomOpDomain("seqserve", &domain));
    for (size_t i = 0; i < sizeof operators / sizeof *operators; i++) {
      operators[i].methods = (CustomOp){
          .version = API_VERSION,
          .GetName = name,
          .GetExecutionProviderType = on_cpu,
          .GetInputType = input_type,
          .GetInputTypeCount = input_count,
          .GetOutputType = output_type,
          .GetOutputTypeCount = output_count,
          .KernelDestroy = free,
          .GetInputCharacteristic = optional,
          .GetOutputCharacteristic = usual,
          .GetInputMemoryType = usual,
          .CreateKernelV2 = create,
          .KernelComputeV2 = compute,
      };
      TRY(CustomOpDomain_Add(domain, &operators[i]));
    }
  }
  return AddCustomOpDomain(options, domain);
}
