// This is libcuda. A CUfunction is its kernel's name, and the first grid size is its time in microseconds.
// A CUstream is any multiple of 16. All streams share one queue, so every wait is met.
#include "stand_in.h"

#include <cupti.h>
#include <fenv.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>

observer *_Atomic stand_in_observer;
_Atomic int stand_in_loading;
static _Atomic uint32_t correlations;
static uint64_t busy_until;
static pthread_mutex_t queue = PTHREAD_MUTEX_INITIALIZER;

// The real driver has such a thread. This one ends the process if anything disturbs it.
static void *handle_events(void *unused) {
  sigset_t mask;
  sigemptyset(&mask), sigaddset(&mask, SIGTERM), sigaddset(&mask, SIGUSR1), sigaddset(&mask, SIGUSR2);
  pthread_sigmask(SIG_SETMASK, &mask, NULL);
  sigaltstack(&(stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, NULL);
  fesetround(FE_UPWARD);
  prctl(PR_SET_NAME, "cuda-EvtHandlr");
  while (setting("never-polls", 0)) usleep(100000);
  for (stack_t other;;) {
    int result = poll(NULL, 0, 100);
    pthread_sigmask(SIG_SETMASK, NULL, &mask), sigaltstack(NULL, &other);
    if (result || fegetround() != FE_UPWARD || !sigismember(&mask, SIGUSR2) || sigismember(&mask, SIGINT)) abort();
    if (other.ss_size != 1 << 16) abort();
  }
}

CUresult cuInit(unsigned flags) {
  static _Atomic bool has_started;
  if (atomic_exchange(&has_started, true)) return 0;
  pthread_create(&(pthread_t){0}, NULL, handle_events, NULL);
  const char *path = getenv("CUDA_INJECTION64_PATH");
  void *tool = path ? dlopen(path, RTLD_NOW) : NULL;
  if (tool) ((int (*)(void))dlsym(tool, "InitializeInjection"))();
  return 0;
}

// CUDA_VISIBLE_DEVICES may name one GPU, by a UUID or a number that ends in its own number.
static const char *visible(void) {
  const char *named = getenv("CUDA_VISIBLE_DEVICES");
  return named && *named && !strchr(named, ',') ? named + strlen(named) - 1 : NULL;
}

CUresult cuDriverGetVersion(int *version) { return *version = setting("driver", 13000), 0; }
CUresult cuDeviceGetCount(int *count) { return *count = visible() ? 1 : GPUS, 0; }
CUresult cuDeviceGetName(char *name, int size, CUdevice device) { return snprintf(name, size, "Stand-in H100"), 0; }
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) { return *uuid = (CUuuid){{[0] = 0xa0, [15] = device}}, 0; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  *device = visible() ? atoi(visible()) : ordinal;
  return ordinal < (visible() ? 1 : GPUS) ? 0 : CUDA_ERROR_INVALID_DEVICE;
}
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
  *value = which == CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE          ? MEMORY_MHZ * 1000
           : which == CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH  ? BUS_BITS
           : which == CU_DEVICE_ATTRIBUTE_CLOCK_RATE               ? 1500000
           : which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT     ? 132
           : which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9
                                                                   : 0;
  return 0;
}

// As the real driver does, this works on names all through a load, whether or not CUPTI saw the call begin.
static void load(const char *image) {
  enum { LOADING_NS = 700000000 };  // This outlasts the time for which the recorder holds other threads.
  stand_in_loading++;
  for (uint64_t began = now(); now() - began < LOADING_NS && strlen(image) > 1;) continue;
  stand_in_loading--;
}

// Each piece of work comes with its length as its end.
static CUresult call(int id, const void *arguments, struct work *work, int count, bool waits) {
  observer *observe = stand_in_observer;
  uint32_t correlation = ++correlations;
  if (observe) observe(id, false, correlation, arguments, NULL);
  if (id == CUPTI_DRIVER_TRACE_CBID_cuModuleLoadData) load(arguments);
  pthread_mutex_lock(&queue);
  for (struct work *each = work; each < work + count; each++) {
    each->start = now() > busy_until ? now() : busy_until;
    busy_until = each->end += each->start;
    if (observe) observe(id, false, correlation, arguments, each);
  }
  uint64_t until = busy_until;
  pthread_mutex_unlock(&queue);
  while (waits && now() < until) usleep(50);
  if (observe) observe(id, true, correlation, arguments, NULL);
  return 0;
}

CUresult cuLaunchKernel(CUfunction name, unsigned micros, unsigned y, unsigned z, unsigned a, unsigned b, unsigned c,
                        unsigned shared, CUstream stream, void **arguments, void **extra) {
  cuLaunchKernel_params given = {name, micros, y, z, a, b, c, shared, stream, arguments, extra};
  struct work kernel = {(char *)name, .end = micros * 1000ULL, .stream = stream, {micros, y, z}, {a, b, c}};
  return call(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, &given, &kernel, 1, false);
}
CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
  struct work nodes[] = {{"first_node", 0, 7ULL << 32 | 1, 0, 100000}, {"second_node", 0, 7ULL << 32 | 2, 0, 300000}};
  return call(CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch, &(cuGraphLaunch_params){graph, stream}, nodes, 2, false);
}
CUresult cuGraphExecUpdate(CUgraphExec graph, CUgraph from, CUgraphExecUpdateResultInfo *result) {
  return call(CUPTI_DRIVER_TRACE_CBID_cuGraphExecUpdate_v2, NULL, NULL, 0, false);
}
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  return call(CUPTI_DRIVER_TRACE_CBID_cuModuleLoadData, image, NULL, 0, false);
}
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) {
  return call(CUPTI_DRIVER_TRACE_CBID_cuMemcpyDtoH_v2, NULL, &(struct work){.bytes = bytes, .end = 5000}, 1, true);
}
CUresult cuStreamSynchronize(CUstream stream) {
  return call(CUPTI_DRIVER_TRACE_CBID_cuStreamSynchronize, &(cuStreamSynchronize_params){stream}, NULL, 0, true);
}
CUresult cuEventRecord(CUevent event, CUstream stream) {
  return call(CUPTI_DRIVER_TRACE_CBID_cuEventRecord, &(cuEventRecord_params){event, stream}, NULL, 0, false);
}
CUresult cuEventSynchronize(CUevent event) {
  return call(CUPTI_DRIVER_TRACE_CBID_cuEventSynchronize, &(cuEventSynchronize_params){event}, NULL, 0, true);
}
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  cuStreamWaitEvent_params given = {stream, event, flags};
  return call(CUPTI_DRIVER_TRACE_CBID_cuStreamWaitEvent, &given, NULL, 0, false);
}
