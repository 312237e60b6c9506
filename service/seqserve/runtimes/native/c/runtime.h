// The part of ONNX Runtime's C API that custom operators need. That API is a table of functions which only ever
// grows, so we name their places in it, and the library builds with no header of theirs and links to nothing.
#pragma once
#include "kernels.h"

#define API_VERSION 17
typedef void *Status;  // null for success
enum { FAILED = 1, INVALID_ARGUMENT = 2 };
enum { ANY_TYPE = 0, OPTIONAL = 1 };

typedef void (*Function)(void);
static const Function *api;
#define CALL(place, result, ...) ((result(*)(__VA_ARGS__))api[place])
#define CreateStatus CALL(0, Status, int, const char *)
#define CreateCustomOpDomain CALL(26, Status, const char *, void **)
#define CustomOpDomain_Add CALL(27, Status, void *, const void *)
#define AddCustomOpDomain CALL(28, Status, void *, void *)
#define GetTensorMutableData CALL(51, Status, void *, void **)
#define GetTensorElementType CALL(60, Status, void *, Type *)
#define GetDimensionsCount CALL(61, Status, void *, size_t *)
#define GetDimensions CALL(62, Status, void *, int64_t *, size_t)
#define GetTensorTypeAndShape CALL(65, Status, void *, void **)
#define KernelInfoGetAttribute_float CALL(85, Status, const void *, const char *, float *)
#define KernelInfoGetAttribute_int64 CALL(86, Status, const void *, const char *, int64_t *)
#define KernelContext_GetInputCount CALL(88, Status, void *, size_t *)
#define KernelContext_GetInput CALL(90, Status, void *, size_t, void **)
#define KernelContext_GetOutput CALL(91, Status, void *, size_t, const int64_t *, size_t, void **)
#define ReleaseStatus CALL(93, void, Status)
#define ReleaseTensorTypeAndShapeInfo CALL(99, void, void *)
#define KernelContext_ParallelFor CALL(274, Status, void *, void (*)(void *, size_t), size_t, size_t, void *)

typedef struct {
  const Function *(*GetApi)(uint32_t version);
} ApiBase;

typedef struct CustomOp CustomOp;
struct CustomOp {
  uint32_t version;
  Function CreateKernel;
  const char *(*GetName)(const CustomOp *);
  const char *(*GetExecutionProviderType)(const CustomOp *);
  int (*GetInputType)(const CustomOp *, size_t);
  size_t (*GetInputTypeCount)(const CustomOp *);
  int (*GetOutputType)(const CustomOp *, size_t);
  size_t (*GetOutputTypeCount)(const CustomOp *);
  Function KernelCompute;
  void (*KernelDestroy)(void *);
  int (*GetInputCharacteristic)(const CustomOp *, size_t);
  int (*GetOutputCharacteristic)(const CustomOp *, size_t);
  int (*GetInputMemoryType)(const CustomOp *, size_t);
  Function variadic[4];
  Status (*CreateKernelV2)(const CustomOp *, const void *, const void *, void **);
  Status (*KernelComputeV2)(void *, void *);
  Function optional[7];
};

#define TRY(call)              \
  do {                         \
    Status status = (call);    \
    if (status) return status; \
  } while (0)

#define REQUIRE(condition, message) \
  if (!(condition)) return CreateStatus(INVALID_ARGUMENT, message)

// Seen as a matrix: its last axis is the columns, and all others are the rows. One that is left out has no type.
typedef struct {
  void *data;
  Type type;
  size_t rank;
  Size shape[4], rows, columns, count;
} Tensor;

static Status get_input(void *context, size_t index, Tensor *tensor) {
  void *value = NULL, *info;
  size_t given;
  *tensor = (Tensor){.rows = 1};
  TRY(KernelContext_GetInputCount(context, &given));
  if (index < given) TRY(KernelContext_GetInput(context, index, &value));
  if (!value) return NULL;
  TRY(GetTensorMutableData(value, &tensor->data));
  TRY(GetTensorTypeAndShape(value, &info));
  Status failure = GetTensorElementType(info, &tensor->type);
  if (!failure) failure = GetDimensionsCount(info, &tensor->rank);
  if (!failure && tensor->rank <= 4) failure = GetDimensions(info, tensor->shape, tensor->rank);
  ReleaseTensorTypeAndShapeInfo(info);
  TRY(failure);
  REQUIRE(tensor->rank >= 1 && tensor->rank <= 4, "an input must have from one to four axes");
  for (size_t axis = 0; axis + 1 < tensor->rank; axis++) tensor->rows *= tensor->shape[axis];
  tensor->columns = tensor->shape[tensor->rank - 1];
  tensor->count = tensor->rows * tensor->columns;
  return NULL;
}

// An output in the shape of `like`, but for its columns.
static Status get_output(void *context, size_t index, Tensor like, Size columns, void *data) {
  void *value;
  like.shape[like.rank - 1] = columns;
  TRY(KernelContext_GetOutput(context, index, like.shape, like.rank, &value));
  return GetTensorMutableData(value, data);
}
