// What the null device says of itself. The libraries choose their kernels by it.
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <cstring>

#include "card.h"

template <class Value> static cudaError_t answer(Value *out, Value value) {
  *out = value;
  return cudaSuccess;
}

static cudaDeviceProp properties() {
  int architecture = card().architecture;
  bool t4 = architecture < 80, a10 = !t4 && architecture < 90;  // or else an H100
  cudaDeviceProp it = {};
  strcpy(it.name, "Null device");
  it.major = architecture / 10;
  it.minor = architecture % 10;
  it.totalGlobalMem = card().memory;
  it.multiProcessorCount = t4 ? 40 : a10 ? 72 : 132;
  it.maxThreadsPerMultiProcessor = t4 ? 1024 : a10 ? 1536 : 2048;
  it.maxBlocksPerMultiProcessor = t4 || a10 ? 16 : 32;
  it.sharedMemPerMultiprocessor = (t4 ? 64 : a10 ? 100 : 228) << 10;
  it.sharedMemPerBlockOptin = (t4 ? 64 : a10 ? 99 : 227) << 10;
  it.sharedMemPerBlock = 48 << 10;
  it.l2CacheSize = (t4 ? 4 : a10 ? 6 : 50) << 20;
  it.regsPerBlock = it.regsPerMultiprocessor = 64 << 10;
  it.warpSize = 32;
  it.unifiedAddressing = 1;
  it.maxThreadsPerBlock = 1024;
  for (int axis : {0, 1, 2}) {
    it.maxThreadsDim[axis] = axis < 2 ? 1024 : 64;
    it.maxGridSize[axis] = axis ? 65535 : INT32_MAX;
  }
  return it;
}

static int attribute(cudaDeviceAttr name) {
  cudaDeviceProp it = properties();
  switch (name) {
    case cudaDevAttrComputeCapabilityMajor: return it.major;
    case cudaDevAttrComputeCapabilityMinor: return it.minor;
    case cudaDevAttrMultiProcessorCount: return it.multiProcessorCount;
    case cudaDevAttrWarpSize: return it.warpSize;
    case cudaDevAttrMaxGridDimX: return it.maxGridSize[0];
    case cudaDevAttrMaxGridDimY: return it.maxGridSize[1];
    case cudaDevAttrMaxGridDimZ: return it.maxGridSize[2];
    case cudaDevAttrMaxThreadsPerBlock: return it.maxThreadsPerBlock;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return it.maxThreadsPerMultiProcessor;
    case cudaDevAttrMaxSharedMemoryPerBlock: return it.sharedMemPerBlock;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return it.sharedMemPerBlockOptin;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return it.sharedMemPerMultiprocessor;
    default: return 0;
  }
}

extern "C" {
cudaError_t cudaGetDeviceCount(int *out) { return answer(out, 1); }
cudaError_t cudaGetDevice(int *out) { return answer(out, 0); }
cudaError_t cudaDriverGetVersion(int *out) { return answer(out, CUDART_VERSION); }
cudaError_t cudaRuntimeGetVersion(int *out) { return answer(out, CUDART_VERSION); }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp *out, int) { return answer(out, properties()); }
cudaError_t cudaDeviceGetAttribute(int *out, cudaDeviceAttr name, int) { return answer(out, attribute(name)); }

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **out, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult *status) {
  *out = dlsym(RTLD_DEFAULT, name);
  return status ? answer(status, *out ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound) : cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
  *least = 0;
  return answer(greatest, -3);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *out, const void *) {
  cudaFuncAttributes it = {};
  it.maxThreadsPerBlock = 1024;
  it.binaryVersion = it.ptxVersion = card().architecture;
  return answer(out, it);
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *out, const void *, int, size_t, unsigned) {
  return answer(out, 2);
}
}
