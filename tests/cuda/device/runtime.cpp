// CUDA's runtime with no GPU behind it. Kernels are counted and not run; memory, streams and capture keep their rules.
#include <cuda_runtime_api.h>
#include <sys/mman.h>

#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "card.h"

namespace {

// Device addresses fault on any access from the host, and hold nothing: every download gives zeros. Were uploads kept,
// they would show through where a kernel should have overwritten them.
constexpr size_t ADDRESSES = size_t{1} << 43, PAGE = 2 << 20;

struct Work {
  std::string name;
  void *to = nullptr;
  size_t size = 0;
};

struct Graph {
  size_t id;
  bool spoilt = false;
  std::vector<Work> work;
};

using Blocks = std::map<const char *, size_t>;

struct Context {
  std::recursive_mutex mutex;
  char *device = (char *)mmap(nullptr, ADDRESSES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  size_t next_address = 0, next_handle = 0x100, queued = 0;
  cudaError_t broken = cudaSuccess;
  Blocks allocated, pinned;
  std::map<const void *, const char *> kernels;
  std::map<cudaStream_t, Graph *> captures;
  std::map<cudaEvent_t, size_t> events;  // how much work had been queued when each was recorded
};

// Libraries register kernels before this one's constructors have run, and free memory after its destructors.
Context &context() {
  static Context *it = new Context;
  return *it;
}

struct Launch { dim3 grid, block; size_t shared; cudaStream_t stream; };

thread_local Launch pending;
thread_local cudaError_t last_error = cudaSuccess;
thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;

// Begins a call that a broken context refuses.
#define ENTER                          \
  Context &c = context();              \
  std::lock_guard locked(c.mutex);     \
  if (c.broken) return last_error = c.broken

cudaError_t fault(const std::string &what, cudaError_t error) {
  note("faults", what);
  return error ? last_error = error : error;
}

cudaError_t spoil(const std::string &call) {
  for (auto &[stream, graph] : context().captures) graph->spoilt = true;
  return fault(call + " in a capture", cudaErrorStreamCaptureUnsupported);
}

bool forbidden() { return !context().captures.empty() && capture_mode != cudaStreamCaptureModeRelaxed; }

bool on_device(const void *address) { return size_t((const char *)address - context().device) < ADDRESSES; }

bool holds(const Blocks &blocks, const void *address, size_t size) {
  auto after = blocks.upper_bound((const char *)address);
  if (after == blocks.begin()) return false;
  auto [start, length] = *--after;
  return (const char *)address + size <= start + length;
}

void run(const Work &work) {
  if (card().tracing) note("trace", work.name);
  if (work.size && !on_device(work.to)) memset(work.to, 0, work.size);
}

// An injected error goes to the first process that runs something, and stays with it.
cudaError_t start_work() {
  context().queued++;
  if (card().error) context().broken = cudaError_t(card().error.exchange(0));
  return context().broken ? last_error = context().broken : cudaSuccess;
}

cudaError_t enqueue(cudaStream_t stream, const Work &work, Number &count = card().launches) {
  ENTER;
  if (auto capture = c.captures.find(stream); capture != c.captures.end()) {
    capture->second->work.push_back(work);
    return cudaSuccess;
  }
  if (!c.captures.empty()) fault("work on another stream is left out of a capture: " + work.name, cudaSuccess);
  if (auto error = start_work()) return error;
  count++;
  run(work);
  return cudaSuccess;
}

cudaError_t launch(const void *kernel, dim3 grid, dim3 block, cudaStream_t stream) {
  ENTER;
  std::string name = c.kernels.count(kernel) ? c.kernels[kernel] : "an unnamed kernel";
  size_t threads = size_t{block.x} * block.y * block.z;
  bool empty = !grid.x || !grid.y || !grid.z || !threads;
  if (empty || threads > 1024 || grid.y > 65535 || grid.z > 65535)
    return fault("a grid or block out of range: " + name, cudaErrorInvalidConfiguration);
  return enqueue(stream, {name});
}

template <class Handle> cudaError_t create(Handle *out) {
  ENTER;
  *out = Handle(c.next_handle += 0x10);
  return cudaSuccess;
}

size_t whole_pages(size_t size) { return (size + PAGE - 1) / PAGE * PAGE; }

}  // namespace

extern "C" {

int null_enqueue(cudaStream_t stream, const char *name) { return enqueue(stream, {name}); }

// Errors

cudaError_t cudaPeekAtLastError() { return context().broken ? context().broken : last_error; }

cudaError_t cudaGetLastError() {
  cudaError_t error = cudaPeekAtLastError();
  last_error = cudaSuccess;
  return error;
}

const char *cudaGetErrorName(cudaError_t) { return "cudaError"; }

const char *cudaGetErrorString(cudaError_t error) {  // in the words of the real library, which a test compares
  switch (error) {
    case cudaSuccess: return "no error";
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorECCUncorrectable: return "uncorrectable ECC error encountered";
    case cudaErrorIllegalAddress: return "an illegal memory access was encountered";
    case cudaErrorLaunchTimeout: return "the launch timed out and was terminated";
    case cudaErrorAssert: return "device-side assert triggered";
    case cudaErrorIllegalInstruction: return "an illegal instruction was encountered";
    case cudaErrorMisalignedAddress: return "misaligned address";
    case cudaErrorLaunchFailure: return "unspecified launch failure";
    case cudaErrorStreamCaptureUnsupported: return "operation not permitted when stream is capturing";
    case cudaErrorStreamCaptureInvalidated: return "operation failed due to a previous error during capture";
    default: return "the null device refused the call";
  }
}

// Kernels

void **__cudaRegisterFatBinary(void *) { return new void *; }

void __cudaRegisterFunction(void **, const char *kernel, char *, const char *name) {
  std::lock_guard locked(context().mutex);
  context().kernels[kernel] = name;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  pending = {grid, block, shared, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, cudaStream_t *stream) {
  std::tie(*grid, *block, *shared, *stream) = std::tie(pending.grid, pending.block, pending.shared, pending.stream);
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void **out, const void *kernel) {
  *out = kernel;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **, size_t, cudaStream_t stream) {
  return launch(kernel, grid, block, stream);
}

decltype(cudaLaunchKernel) __cudaLaunchKernel __attribute__((alias("cudaLaunchKernel")));

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *kernel, void **) {
  return launch(kernel, config->gridDim, config->blockDim, config->stream);
}

// Memory

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
  *total = card().memory;
  *free = std::max<int64_t>(card().memory - used(), 0);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void **out, size_t size) {
  ENTER;
  if (forbidden()) return spoil("cudaMalloc");
  *out = nullptr;
  if (!size) return cudaSuccess;
  if (!reserve(size)) {
    card().refusals++;
    return last_error = cudaErrorMemoryAllocation;
  }
  card().allocations++;
  *out = c.device + c.next_address;
  c.next_address += whole_pages(size) + PAGE;  // never used again, so that a stale address stays outside every block
  c.allocated[(char *)*out] = size;
  return cudaSuccess;
}

cudaError_t cudaFree(void *address) {
  ENTER;
  if (forbidden()) return spoil("cudaFree");
  if (!address) return cudaSuccess;
  auto block = c.allocated.extract((char *)address);
  if (!block) return fault("cudaFree of what was not allocated", cudaErrorInvalidValue);
  reserve(-int64_t(block.mapped()));
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **out, size_t size, unsigned) {
  ENTER;
  if (forbidden()) return spoil("cudaHostAlloc");
  if (posix_memalign(out, 4096, size + 1)) return last_error = cudaErrorMemoryAllocation;
  c.pinned[(char *)*out] = size;
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void **out, size_t size) { return cudaHostAlloc(out, size, 0); }

cudaError_t cudaFreeHost(void *address) {
  ENTER;
  if (c.pinned.erase((char *)address)) free(address);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *out, const void *address) {
  ENTER;
  *out = {};
  if (on_device(address)) out->type = cudaMemoryTypeDevice;
  if (holds(c.pinned, address, 1)) out->type = cudaMemoryTypeHost;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, cudaMemcpyKind, cudaStream_t stream) {
  ENTER;
  if (!size) return cudaSuccess;
  for (const void *end : {from, (const void *)to})
    if (on_device(end) && !holds(c.allocated, end, size)) return fault("a copy outside its block", cudaErrorInvalidValue);
  if (on_device(to) && on_device(from)) return enqueue(stream, {"copy", to, size});
  if (!on_device(to) && !on_device(from)) {
    memmove(to, from, size);
    return cudaSuccess;
  }
  bool up = on_device(to);
  std::string name = up ? "upload" : "download";
  if (c.captures.count(stream)) fault(name + " in a capture", cudaSuccess);  // legal, but every replay repeats it
  if (!holds(c.pinned, up ? from : to, size)) card().waits++;                // pageable memory
  return enqueue(stream, {name, to, size}, up ? card().uploads : card().downloads);
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t size, cudaMemcpyKind kind) {
  ENTER;
  if (forbidden()) return spoil("cudaMemcpy");
  card().waits++;
  return cudaMemcpyAsync(to, from, size, kind, nullptr);
}

cudaError_t cudaMemcpy2DAsync(void *, size_t, const void *, size_t, size_t, size_t, cudaMemcpyKind, cudaStream_t stream) {
  return enqueue(stream, {"strided copy"});
}

cudaError_t cudaMemsetAsync(void *, int, size_t, cudaStream_t stream) { return enqueue(stream, {"memset"}); }

// Streams and events

cudaError_t cudaStreamCreate(cudaStream_t *out) { return create(out); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *out, unsigned) { return create(out); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t *out, unsigned, int) { return create(out); }
cudaError_t cudaEventCreate(cudaEvent_t *out) { return create(out); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *out, unsigned) { return create(out); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t) {
  ENTER;
  c.events[event] = c.queued;
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) { return cudaEventRecord(event, stream); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  ENTER;
  c.events.erase(event);
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  ENTER;
  if (forbidden()) return spoil("cudaEventSynchronize");
  if (c.events[event] == c.queued) card().waits++;  // with later work in its queue, the device does not fall idle
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  ENTER;
  if (c.captures.count(stream)) return spoil("cudaStreamSynchronize");
  card().waits++;
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  ENTER;
  if (!c.captures.empty()) return spoil("cudaDeviceSynchronize");
  card().waits++;
  return cudaSuccess;
}

// Graphs

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *mode) {
  std::swap(*mode, capture_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  ENTER;
  if (!stream) return fault("a capture of the default stream", cudaErrorStreamCaptureUnsupported);
  if (c.captures.count(stream)) return fault("a capture in a capture", cudaErrorIllegalState);
  c.captures[stream] = new Graph{size_t(++card().captures)};
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *out) {
  ENTER;
  auto capture = c.captures.extract(stream);
  if (!capture) return fault("the end of no capture", cudaErrorIllegalState);
  *out = capture.mapped()->spoilt ? nullptr : cudaGraph_t(capture.mapped());
  return *out ? cudaSuccess : last_error = cudaErrorStreamCaptureInvalidated;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus *status, unsigned long long *id,
                                     cudaGraph_t *out, const cudaGraphNode_t **, const cudaGraphEdgeData **, size_t *edges) {
  ENTER;
  Graph *graph = c.captures.count(stream) ? c.captures[stream] : nullptr;
  *status = !graph ? cudaStreamCaptureStatusNone : graph->spoilt ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
  if (id) *id = graph ? graph->id : 0;
  if (out) *out = cudaGraph_t(graph);
  if (edges) *edges = 0;
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus *status) {
  return cudaStreamGetCaptureInfo(stream, status);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *, size_t *count) {
  *count = ((Graph *)graph)->work.size();
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *out, cudaGraph_t graph, unsigned long long) {
  card().graphs++;
  *out = cudaGraphExec_t(new Graph(*(Graph *)graph));
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *out, cudaGraph_t graph, unsigned long long flags) {
  return cudaGraphInstantiate(out, graph, flags);
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete (Graph *)graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
  card().graphs--;
  delete (Graph *)graph;
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  ENTER;
  if (c.captures.count(stream)) return spoil("a replay");
  if (auto error = start_work()) return error;
  card().replays++;
  card().replayed += ((Graph *)graph)->work.size();
  for (const Work &work : ((Graph *)graph)->work) {
    if (work.size && on_device(work.to) && !holds(c.allocated, work.to, work.size))
      return fault("a replay copies to freed memory", cudaErrorIllegalAddress);
    run(work);
  }
  return cudaSuccess;
}
}
