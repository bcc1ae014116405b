// A stand-in for libcuda.so.1 that is stricter than a GPU. Work on a stream happens only when it
// is waited for, memory starts as NaN and ends at a guard page, and calls need a current context.
#include <cuda.h>
#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

using Work = std::deque<std::function<void()>>;
struct CUctx_st {};
struct CUstream_st {
  Work queued;
  CUgraph capture = nullptr;
  bool is_capture_broken = false, is_capture_global = false;
};
struct CUgraphNode_st {
  CUgraphNode after = nullptr;
  bool is_programmatic = false;
};
struct CUgraph_st {
  Work work;
  std::deque<CUgraphNode_st> nodes;  // none if it was captured
};
struct CUgraphExec_st {
  Work work;
};
struct CUfunc_st {
  std::string name;
  void* library;
};
struct CUmod_st {
  void* library;
  std::deque<CUfunc_st> functions;
};

// What tests read and set through ctypes.
struct Counters {
  long byte_limit, live_bytes, live_objects, allocations, graph_launches, downloads;
  long graph_nodes, programmatic_edges;  // of the last graph that was instantiated
  long compute_capability, context_error;
  void (*before_kernel)();  // called as each is launched or added to a graph
} emulated_counters = {1L << 32, 0, 0, 0, 0, 0, 0, 0, 90, 0, nullptr};

namespace {

constexpr size_t kPage = 4096, kGuard = 16 * kPage;
using Blocks = std::map<char*, size_t>;

CUctx_st primary;
thread_local int pushed = 0;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
std::recursive_mutex driver_lock;
Blocks device_blocks, pinned_blocks;
std::vector<CUstream> streams;
CUresult sticky_error = CUDA_SUCCESS;

#define ENTER()                             \
  const std::lock_guard guard(driver_lock); \
  if (!pushed) return CUDA_ERROR_INVALID_CONTEXT

// What cuda.h calls a potentially unsafe call is refused during a global capture, and breaks it.
bool breaks_a_capture() {
  bool breaks = false;
  for (CUstream stream : streams) {
    if (capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL && stream->capture &&
        stream->is_capture_global)
      breaks = stream->is_capture_broken = true;
  }
  return breaks;
}

#define ENTER_UNSAFE() \
  ENTER();             \
  if (breaks_a_capture()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED

size_t rounded(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

bool holds(const Blocks& blocks, const void* address, size_t size) {
  char* first = static_cast<char*>(const_cast<void*>(address));
  auto block = blocks.upper_bound(first);
  return block != blocks.begin() && (--block, first + size <= block->first + block->second);
}

// The bytes between a block and its guard pages keep their first value unless a kernel overruns.
bool is_overrun(const Blocks::value_type& block) {
  const auto is_written = [](char byte) { return byte != static_cast<char>(0xff); };
  char *first = block.first, *end = first + rounded(block.second, 256);
  return std::any_of(end - rounded(block.second, kPage), first, is_written) ||
         std::any_of(first + block.second, end, is_written);
}

void fail(const std::string& kernel, const char* cause, CUresult error) {
  std::fprintf(stderr, "emulated %s: %s\n", kernel.c_str(), cause);
  sticky_error = error;
}

CUresult enqueue(CUstream stream, std::function<void()> work) {
  if (std::find(streams.begin(), streams.end(), stream) == streams.end())
    return CUDA_ERROR_INVALID_HANDLE;
  if (stream->is_capture_broken) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  (stream->capture ? stream->capture->work : stream->queued).push_back(std::move(work));
  return sticky_error;
}

CUresult drain(CUstream stream) {
  if (stream->capture) {
    stream->is_capture_broken = true;  // in any mode, and whichever thread waits
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  }
  for (; !stream->queued.empty(); stream->queued.pop_front()) {
    if (!sticky_error) stream->queued.front()();
  }
  return sticky_error;
}

template <typename T>
CUresult give(T* into, T value) {
  *into = value;
  return CUDA_SUCCESS;
}

template <typename T>
CUresult create(T** into, T* object) {
  ++emulated_counters.live_objects;
  return give(into, object);
}

template <typename T>
CUresult destroy(T* object) {
  --emulated_counters.live_objects;
  delete object;
  return CUDA_SUCCESS;
}

// The launch as work for a stream or a graph. Its one argument is copied now.
CUresult prepare(const CUDA_KERNEL_NODE_PARAMS& p, std::function<void()>& work) {
  if (emulated_counters.before_kernel) emulated_counters.before_kernel();
  const unsigned x = p.gridDimX, y = p.gridDimY, threads = p.blockDimX;
  if (!x || !y || y > 65535 || !threads || threads > 1024 || !p.kernelParams == !p.extra)
    return CUDA_ERROR_INVALID_VALUE;
  if (p.gridDimZ * p.blockDimY * p.blockDimZ != 1 || threads % 32 || p.sharedMemBytes)
    return CUDA_ERROR_NOT_SUPPORTED;
  const CUfunc_st kernel = *p.func;
  using BytesOf = size_t (*)(const char*);
  const auto bytes_of = reinterpret_cast<BytesOf>(dlsym(kernel.library, "emulated_argument_bytes"));
  const size_t bytes = bytes_of(kernel.name.c_str());
  if (p.extra && *static_cast<size_t*>(p.extra[3]) != bytes) return CUDA_ERROR_INVALID_VALUE;
  const std::string argument(static_cast<char*>(p.extra ? p.extra[1] : *p.kernelParams), bytes);
  work = [=] {
    using Launch = const char* (*)(const char*, void*, unsigned, unsigned, unsigned, const void*);
    const auto launch = reinterpret_cast<Launch>(dlsym(kernel.library, "emulate_launch"));
    const char* name = kernel.name.c_str();
    if (const char* cause =
            launch(name, dlsym(kernel.library, name), x, y, threads, argument.data())) {
      fail(kernel.name, cause, CUDA_ERROR_LAUNCH_FAILED);
    } else if (std::any_of(device_blocks.begin(), device_blocks.end(), is_overrun)) {
      fail(kernel.name, "wrote out of bounds", CUDA_ERROR_ILLEGAL_ADDRESS);
    }
  };
  return CUDA_SUCCESS;
}

}  // namespace

CUresult cuInit(unsigned) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible && !*visible ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}
CUresult cuDriverGetVersion(int* version) { return give(version, 13000); }
CUresult cuGetErrorString(CUresult, const char** text) { return give(text, "emulated fault"); }
CUresult cuDeviceGetCount(int* count) { return give(count, 1); }
CUresult cuDeviceGet(CUdevice* device, int index) { return give(device, index); }
CUresult cuDeviceGetName(char* name, int size, CUdevice) {
  std::snprintf(name, size, "emulated GPU");
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  const int capability = emulated_counters.compute_capability;
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
    return give(value, capability / 10);
  return give(value,
              attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? capability % 10 : 0);
}
CUresult cuDeviceComputeCapability(int* major, int* minor, CUdevice) {
  *major = emulated_counters.compute_capability / 10;
  return give<int>(minor, emulated_counters.compute_capability % 10);
}
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
  if (emulated_counters.context_error)
    return static_cast<CUresult>(emulated_counters.context_error);
  return give(context, &primary);
}
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext) { return give(&pushed, pushed + 1); }
CUresult cuCtxPopCurrent(CUcontext* context) {
  if (!pushed) return CUDA_ERROR_INVALID_CONTEXT;
  --pushed;
  return give(context, &primary);
}
CUresult cuCtxGetCurrent(CUcontext* context) { return give(context, pushed ? &primary : nullptr); }
CUresult cuCtxSynchronize() {
  ENTER();
  for (CUstream stream : streams) drain(stream);
  return sticky_error;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  ENTER_UNSAFE();
  Counters& counters = emulated_counters;
  if (size == 0) return CUDA_ERROR_INVALID_VALUE;
  if (counters.live_bytes + static_cast<long>(size) > counters.byte_limit)
    return CUDA_ERROR_OUT_OF_MEMORY;
  const size_t usable = rounded(size, kPage);
  char* pages = kGuard + static_cast<char*>(mmap(nullptr, usable + 2 * kGuard, PROT_NONE,
                                                 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(pages, usable, PROT_READ | PROT_WRITE);
  std::memset(pages, 0xff, usable);
  char* block = pages + usable - rounded(size, 256);
  device_blocks[block] = size;
  ++counters.allocations;
  counters.live_bytes += size;
  return give(address, reinterpret_cast<CUdeviceptr>(block));
}
CUresult cuMemFree(CUdeviceptr address) {
  ENTER_UNSAFE();
  const auto block = device_blocks.find(reinterpret_cast<char*>(address));
  if (block == device_blocks.end()) return CUDA_ERROR_INVALID_VALUE;
  const size_t size = block->second, usable = rounded(size, kPage);
  munmap(block->first + rounded(size, 256) - usable - kGuard, usable + 2 * kGuard);
  emulated_counters.live_bytes -= size;
  device_blocks.erase(block);
  return CUDA_SUCCESS;
}
CUresult cuMemHostAlloc(void** address, size_t size, unsigned) {
  ENTER_UNSAFE();
  *address = std::memset(std::malloc(size), 0xff, size);
  pinned_blocks[static_cast<char*>(*address)] = size;
  ++emulated_counters.allocations;
  ++emulated_counters.live_objects;
  return CUDA_SUCCESS;
}
CUresult cuMemFreeHost(void* address) {
  ENTER_UNSAFE();
  if (!pinned_blocks.erase(static_cast<char*>(address))) return CUDA_ERROR_INVALID_VALUE;
  std::free(address);
  --emulated_counters.live_objects;
  return CUDA_SUCCESS;
}
CUresult cuMemGetAddressRange(CUdeviceptr* base, size_t* size, CUdeviceptr address) {
  ENTER();
  if (!holds(device_blocks, reinterpret_cast<void*>(address), 1)) return CUDA_ERROR_NOT_FOUND;
  const auto block = std::prev(device_blocks.upper_bound(reinterpret_cast<char*>(address)));
  *base = reinterpret_cast<CUdeviceptr>(block->first);
  return give(size, block->second);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr address, const void* source, size_t size, CUstream stream) {
  ENTER();
  void* target = reinterpret_cast<void*>(address);
  if (!holds(device_blocks, target, size)) return CUDA_ERROR_INVALID_VALUE;
  // Pageable memory too is read late. A real driver usually stages it at once, but need not.
  return enqueue(stream, [=] { std::memcpy(target, source, size); });
}
CUresult cuMemcpyDtoHAsync(void* target, CUdeviceptr address, size_t size, CUstream stream) {
  ENTER();
  const void* source = reinterpret_cast<void*>(address);
  if (!holds(device_blocks, source, size)) return CUDA_ERROR_INVALID_VALUE;
  ++emulated_counters.downloads;
  return enqueue(stream, [=] { std::memcpy(target, source, size); });
}
CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char byte, size_t size, CUstream stream) {
  ENTER();
  void* target = reinterpret_cast<void*>(address);
  if (!holds(device_blocks, target, size)) return CUDA_ERROR_INVALID_VALUE;
  return enqueue(stream, [=] { std::memset(target, byte, size); });
}

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  ENTER();
  return create(stream, streams.emplace_back(new CUstream_st));
}
CUresult cuStreamDestroy(CUstream stream) {
  ENTER();
  streams.erase(std::find(streams.begin(), streams.end(), stream));
  return destroy(stream);
}
CUresult cuStreamSynchronize(CUstream stream) {
  ENTER_UNSAFE();
  return drain(stream);
}
CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  ENTER();
  return enqueue(stream, [=] { function(data); });
}

// The image must be a real cubin or fatbin, but what runs is the same source as built by g++.
CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned, CUjit_option*, void**) {
  ENTER();
  void* library = dlopen(std::getenv("GLA_EMULATED_KERNELS"), RTLD_NOW);
  const bool is_image =
      !std::memcmp(image, "\177ELF", 4) || !std::memcmp(image, "\x50\xed\x55\xba", 4);
  if (!library || !is_image) return CUDA_ERROR_INVALID_IMAGE;
  return create(module, new CUmod_st{library, {}});
}
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return cuModuleLoadDataEx(module, image, 0, nullptr, nullptr);
}
CUresult cuModuleUnload(CUmodule module) {
  ENTER();
  return destroy(module);
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  ENTER();
  if (!dlsym(module->library, name)) return CUDA_ERROR_NOT_FOUND;
  return give(function, &module->functions.emplace_back(CUfunc_st{name, module->library}));
}
CUresult cuFuncSetBlockShape(CUfunction, int, int, int) { return CUDA_SUCCESS; }
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction) {
  if (attribute != CU_FUNC_ATTRIBUTE_PTX_VERSION) return CUDA_ERROR_NOT_SUPPORTED;
  return give<int>(value, emulated_counters.compute_capability);
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream,
                        void** parameters, void** extra) {
  ENTER();
  std::function<void()> work;
  const CUresult refusal = prepare({function, x, y, z, threads, block_y, block_z, shared_bytes,
                                    parameters, extra, nullptr, nullptr},
                                   work);
  return refusal ? refusal : enqueue(stream, work);
}

// gla captures nothing, but other libraries in its process may.
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return give(mode, std::exchange(capture_mode, *mode));
}
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  ENTER();
  stream->is_capture_global = mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
  return stream->capture ? CUDA_ERROR_ILLEGAL_STATE : create(&stream->capture, new CUgraph_st);
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  ENTER();
  if (!stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
  *graph = std::exchange(stream->capture, nullptr);
  if (!std::exchange(stream->is_capture_broken, false)) return CUDA_SUCCESS;
  destroy(std::exchange(*graph, nullptr));
  return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuGraphCreate(CUgraph* graph, unsigned) {
  ENTER();
  return create(graph, new CUgraph_st);
}
CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*,
                              size_t dependencies, const CUDA_KERNEL_NODE_PARAMS* kernel) {
  ENTER();
  if (dependencies) return CUDA_ERROR_NOT_SUPPORTED;
  if (const CUresult refusal = prepare(*kernel, graph->work.emplace_back())) return refusal;
  return give(node, &graph->nodes.emplace_back());
}
CUresult cuGraphAddDependencies(CUgraph, const CUgraphNode* from, const CUgraphNode* to,
                                const CUgraphEdgeData* edges, size_t count) {
  ENTER();
  for (size_t i = 0; i < count; ++i) {
    const bool is_programmatic = edges[i].type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
    const int port = is_programmatic ? CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC : 0;
    if (edges[i].from_port != port || edges[i].to_port) return CUDA_ERROR_INVALID_VALUE;
    *to[i] = {from[i], is_programmatic};
  }
  return CUDA_SUCCESS;
}
// A GPU would run nodes that no edge joins at once, so anything but a chain is refused.
CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  ENTER();
  emulated_counters.graph_nodes = graph->nodes.size();
  emulated_counters.programmatic_edges = 0;
  for (size_t i = 1; i < graph->nodes.size(); ++i) {
    if (graph->nodes[i].after != &graph->nodes[i - 1]) return CUDA_ERROR_NOT_SUPPORTED;
    emulated_counters.programmatic_edges += graph->nodes[i].is_programmatic;
  }
  ++emulated_counters.allocations;
  return create(executable, new CUgraphExec_st{graph->work});
}
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  ENTER();
  ++emulated_counters.graph_launches;
  return enqueue(stream, [work = executable->work] {
    for (const auto& node : work) {
      if (!sticky_error) node();
    }
  });
}
CUresult cuGraphDestroy(CUgraph graph) {
  ENTER();
  return destroy(graph);
}
CUresult cuGraphExecDestroy(CUgraphExec executable) {
  ENTER();
  return destroy(executable);
}

// How NVIDIA's Python bindings find every other function.
CUresult cuGetProcAddress(const char* name, void** function, int, cuuint64_t,
                          CUdriverProcAddressQueryResult* status) {
  static void* self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  *function = dlsym(self, (std::string(name) + "_v2").c_str());
  if (!*function) *function = dlsym(self, name);
  if (status)
    *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  return CUDA_SUCCESS;
}
