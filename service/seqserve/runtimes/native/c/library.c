#include "library.h"

extern const Path portable, avx2, avx512;

const Path *path_at(Size path) {
#ifdef __x86_64__
#define HAS __builtin_cpu_supports
  if (path == 1 && HAS("avx2") && HAS("fma")) return &avx2;  // every processor with these has F16C too
  if (path == 2 && HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl") && HAS("avx512vnni"))
    return &avx512;
#endif
  return path == 0 ? &portable : NULL;
}

EXPORT Size packed_size(const Path *path, const Matrix *matrix) { return path->packed_size(matrix); }

EXPORT bool pack(const Path *path, const Matrix *matrix, const void *weights, const float *scales, const float *bias) {
  return path->pack(matrix, weights, scales, bias);
}

EXPORT void log_softmax(const Path *path, float *logits, Size rows, Size size) {
  for (Size row = 0; row < rows; row++) path->log_softmax(logits + row * size, size);
}

EXPORT void top(const Path *path, const float *logits, Size rows, Size size, Size count, float *values,
                int64_t *columns) {
  for (Size row = 0; row < rows; row++)
    path->top(logits + row * size, size, count, values + row * count, columns + row * count);
}
