// The functions of cuBLAS, cuDNN, the driver and NVML that have answers. build.py maps the rest to the first four.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int null_enqueue(void *stream, const char *name);
int cudaMemGetInfo(size_t *free, size_t *total);

typedef struct { void *stream; } Handle;

enum { FAILED = 13 };  // CUBLAS_STATUS_EXECUTION_FAILED; to cuDNN too, anything but 0 is an error

static int enqueue(void *stream, const char *name) { return null_enqueue(stream, name) ? FAILED : 0; }

__attribute__((used)) static long succeed(void) { return 0; }
__attribute__((used)) static int product(Handle *handle) { return enqueue(handle->stream, "cuBLAS"); }
__attribute__((used)) static int forward(Handle *handle) { return enqueue(handle->stream, "cuDNN"); }

__attribute__((used)) static int create(void **out) {
  *out = calloc(1, 1024);  // room for the descriptors that cuBLAS's header lets callers write to
  return 0;
}

int cublasSetStream_v2(Handle *handle, void *stream) {
  handle->stream = stream;
  return 0;
}

int cudnnSetStream(Handle *handle, void *stream) {
  handle->stream = stream;
  return 0;
}

size_t cudnnGetVersion(void) { return CUDNN_VERSION; }
size_t cudnnGetCudartVersion(void) { return 13000; }
size_t cublasLtGetVersion(void) { return 130000; }

typedef const void *Any;

int cublasLtMatmul(Any handle, Any operation, Any alpha, Any a, Any a_layout, Any b, Any b_layout, Any beta, Any c,
                   Any c_layout, Any d, Any d_layout, Any algorithm, Any workspace, size_t size, void *stream) {
  return enqueue(stream, "cuBLAS");
}

int cublasLtMatmulAlgoGetHeuristic(Any handle, Any operation, Any a, Any b, Any c, Any d, Any preference, int most,
                                   void *results, int *count) {
  memset(results, 0, 96);  // one cublasLtMatmulHeuristicResult_t
  *count = 1;
  return 0;
}

int cudnnBackendCreateDescriptor(int type, void **out) { return create(out); }

// cuDNN offers one engine for any graph. It has no notes and no knobs, and needs no workspace.
int cudnnBackendGetAttribute(Any descriptor, int name, int type, int64_t most, int64_t *count, void *out) {
  enum { INT64 = 3, NUMERICAL_NOTE = 11, BEHAVIOR_NOTE = 19, INT32 = 23, CHAR = 24, KNOB_CHOICES = 302, KNOB_INFO = 1302 };
  if (count) *count = !(type == NUMERICAL_NOTE || type == BEHAVIOR_NOTE || name == KNOB_CHOICES || name == KNOB_INFO);
  if (!out || !most) return 0;
  if (type == INT64) *(int64_t *)out = 0;
  if (type == INT32) *(int32_t *)out = 0;
  if (type == CHAR) *(char *)out = 0;
  return 0;
}

int cuDeviceGetCount(int *count) {
  *count = 1;
  return 0;
}

int cuCtxGetCurrent(void **out) {
  static char context;
  *out = &context;
  return 0;
}

int cuDevicePrimaryCtxRetain(void **out, int device) { return cuCtxGetCurrent(out); }

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
  *flags = 0;
  *active = 1;
  return 0;
}

int nvmlDeviceGetCount_v2(int *count) { return cuDeviceGetCount(count); }

int nvmlDeviceGetMemoryInfo(Any device, struct { size_t total, free, used; } *out) {
  cudaMemGetInfo(&out->free, &out->total);
  out->used = out->total - out->free;
  return 0;
}

int nvmlDeviceGetComputeRunningProcesses(Any device, unsigned *count, void *processes) {
  *count = 0;
  return 0;
}
