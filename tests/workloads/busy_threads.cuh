// Use CUDA from two threads without a pause, in one of six ways, and abort if a call fails or a result is wrong.
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cuda.h>
#include <dlfcn.h>
#include <map>
#include <string>
#include <thread>
#include <unistd.h>

#define CHECK(call) if (int error = (call)) fprintf(stderr, "%s gave %d\n", #call, error), abort()

__global__ void count(int* total) { ++*total; }
__global__ void spin(long long cycles) { for (auto began = clock64(); clock64() - began < cycles;) {} }

std::atomic<long> counted;  // This many of the kernel `count` have run and been checked.

struct Counter {
  int *on_gpu, expected = 0;
  cudaStream_t stream;
  Counter() {
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CHECK(cudaMalloc(&on_gpu, 64));
    CHECK(cudaMemsetAsync(on_gpu, 0, 4, stream));
  }
  ~Counter() {
    counted += expected;
    CHECK(cudaFree(on_gpu) || cudaStreamDestroy(stream));
  }
  void add(int times) {
    for (expected += times; times--;) {
      count<<<1, 1, 0, stream>>>(on_gpu);
      if (times % 20) continue;
      CHECK(cudaMemsetAsync(on_gpu + 1, 0, 4, stream));
      CHECK(cudaMemcpyAsync(on_gpu + 2, on_gpu, 4, cudaMemcpyDefault, stream));
    }
  }
  void check() {
    int found;
    CHECK(cudaMemcpyAsync(&found, on_gpu, 4, cudaMemcpyDefault, stream) || cudaStreamSynchronize(stream));
    CHECK(found - expected);
  }
};

void launches(Counter& counter, bool) { counter.add(rand() % 600); }

// The first thread captures as PyTorch does, in the mode where another thread's allocation would spoil the capture.
// The graph is then updated, as llama.cpp updates its own.
void graphs(Counter& counter, bool is_first) {
  cudaGraphExec_t runnable = nullptr;
  cudaGraphExecUpdateResultInfo unused;
  for (int nodes = 1 + rand() % 100, updates = 3; updates--;) {
    cudaGraph_t graph;
    CHECK(cudaStreamBeginCapture(counter.stream, is_first ? cudaStreamCaptureModeGlobal : cudaStreamCaptureModeRelaxed));
    counter.add(nodes);
    CHECK(cudaStreamEndCapture(counter.stream, &graph));
    CHECK(runnable ? cudaGraphExecUpdate(runnable, graph, &unused) : cudaGraphInstantiate(&runnable, graph));
    for (int replays = 4; replays--;) CHECK(cudaGraphLaunch(runnable, counter.stream));
    counter.expected += 3 * nodes;
    CHECK(cudaGraphDestroy(graph));
  }
  CHECK(cudaGraphExecDestroy(runnable));
}

void streams(Counter&, bool) {
  std::thread([] {
    Counter brief;
    brief.add(rand() % 30), brief.check();
  }).join();
}

// Code is loaded and memory is allocated, as when a program meets a new shape. CUPTI takes other locks for these.
void modules(Counter& counter, bool) {
  static const char PTX[] = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry empty() { ret; }";
  static void* driver = dlopen("libcuda.so.1", RTLD_NOW);
#define DRIVER(name) ((decltype(&name))dlsym(driver, #name))
  CUmodule module;
  CUfunction empty;
  void* memory;
  CHECK(DRIVER(cuModuleLoadData)(&module, PTX) || DRIVER(cuModuleGetFunction)(&empty, module, "empty"));
  CHECK(DRIVER(cuLaunchKernel)(empty, 1, 1, 1, 1, 1, 1, 0, counter.stream, nullptr, nullptr));
  CHECK(cudaMalloc(&memory, 1 << 20));
  counter.add(rand() % 10);
  counter.check();
  CHECK(cudaFree(memory) || DRIVER(cuModuleUnload)(module));
}

// The first thread compiles and loads new code, for far longer than a window of fast_windows lasts.
void long_loads(Counter& counter, bool is_first) {
  counter.add(rand() % 10);
  if (!is_first) return;
  static void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  std::string ptx = ".version 7.0\n.target sm_75\n.address_size 64\n";
  std::string prefix = "k" + std::to_string(getpid()) + "_" + std::to_string(rand()) + "_";  // The driver's cache lacks it.
  for (int kernels = 1 + rand() % 200; kernels--;) ptx += ".visible .entry " + prefix + std::to_string(kernels) + "() { ret; }\n";
  CUmodule module;
  CHECK(DRIVER(cuModuleLoadData)(&module, ptx.c_str()) || DRIVER(cuModuleUnload)(module));
  usleep(rand() % 100000);
}

// The first thread's copy waits for about half a second, and so outlasts both its window and the recorder's patience.
void waits(Counter& counter, bool is_first) {
  if (is_first) spin<<<1, 1, 0, counter.stream>>>(rand() % 1000 * 1000000LL);
  counter.add(rand() % 100);
}

std::atomic<bool> is_over;

std::thread start_working(const char* way, bool is_first) {
  auto work = std::map<std::string, void (*)(Counter&, bool)>{
      {"launches", launches}, {"graphs", graphs}, {"streams", streams}, {"modules", modules}, {"waits", waits},
      {"long-loads", long_loads}
  }.at(way);
  return std::thread([=] {
    auto mode = cudaStreamCaptureModeRelaxed;
    CHECK(cudaThreadExchangeStreamCaptureMode(&mode));
    for (Counter counter; !is_over; counter.check()) work(counter, is_first);
  });
}
