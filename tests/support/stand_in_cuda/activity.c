// This is CUPTI's tracing, with the traps that the real one has: one subscriber, and no finalizing or forked flush.
// With the setting `touchy`, it also crashes every time where the real one crashes by chance.
#include "stand_in.h"

#include <cupti.h>

static const char *const NAMES[] = {
    [CUPTI_DRIVER_TRACE_CBID_cuStreamSynchronize] = "cuStreamSynchronize",
    [CUPTI_DRIVER_TRACE_CBID_cuStreamWaitEvent] = "cuStreamWaitEvent",
    [CUPTI_DRIVER_TRACE_CBID_cuEventRecord] = "cuEventRecord",
    [CUPTI_DRIVER_TRACE_CBID_cuEventSynchronize] = "cuEventSynchronize",
    [CUPTI_DRIVER_TRACE_CBID_cuMemcpyDtoH_v2] = "cuMemcpyDtoH_v2",
    [CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel] = "cuLaunchKernel",
    [CUPTI_DRIVER_TRACE_CBID_cuModuleLoadData] = "cuModuleLoadData",
    [CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch] = "cuGraphLaunch",
    [CUPTI_DRIVER_TRACE_CBID_cuGraphExecUpdate_v2] = "cuGraphExecUpdate_v2"};
enum { IDS = sizeof NAMES / sizeof *NAMES };
union slot { CUpti_ActivityKernel10 kernel; CUpti_ActivityMemcpy6 copy; };

static _Atomic(CUpti_CallbackFunc) callback;
static _Atomic bool wanted[IDS], enabled[CUPTI_ACTIVITY_KIND_COUNT];
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint8_t *buffer;
static size_t size, used;
static uint64_t last_end, callbacks_off;
static _Atomic int launching, replaying, updating;
static _Atomic int *loading;
static _Atomic uint64_t table_missing_since;
static pthread_key_t thread_data;
static _Atomic bool is_touchy;
static pid_t owner;

static void hand_over(void) {
  if (buffer) complete(NULL, 0, buffer, size, used);
  buffer = NULL, size = used = 0;
}

static void add(uint32_t correlation, const struct work *work) {
  if (!enabled[work->kernel ? CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL : CUPTI_ACTIVITY_KIND_MEMCPY]) return;
  if (used + sizeof(union slot) > size) hand_over(), request(&buffer, &size, &(size_t){0});
  if (!buffer) abort();
  union slot *slot = (void *)(buffer + used);
  if (work->kernel)
    slot->kernel = (CUpti_ActivityKernel10){
        .kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, .start = work->start, .end = work->end,
        .streamId = 7 + (uintptr_t)work->stream / 16, .correlationId = correlation, .name = work->kernel,
        .graphNodeId = work->node, .gridX = work->grid[0], .gridY = work->grid[1], .gridZ = work->grid[2],
        .blockX = work->block[0], .blockY = work->block[1], .blockZ = work->block[2]};
  else
    slot->copy = (CUpti_ActivityMemcpy6){
        .kind = CUPTI_ACTIVITY_KIND_MEMCPY, .copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, .bytes = work->bytes,
        .srcKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE, .dstKind = CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE,
        .start = work->start, .end = work->end, .streamId = 7, .correlationId = correlation};
  used += sizeof *slot, last_end = work->end;
}

static void forbid_overlap(_Atomic int *own, _Atomic int *others) {
  ++*own, usleep(1000);
  if (*others && enabled[CUPTI_ACTIVITY_KIND_MEMCPY]) abort();
  --*own;
}

static void observe(int id, bool is_exit, uint32_t correlation, const void *arguments, const struct work *work) {
  uint64_t missing_since = table_missing_since;
  pthread_getspecific(thread_data);
  if (missing_since && missing_since == table_missing_since && now() - missing_since < 10000000) abort();
  CUpti_CallbackFunc function = callback;
  CUpti_CallbackData data = {.callbackSite = is_exit ? CUPTI_API_EXIT : CUPTI_API_ENTER, .functionName = NAMES[id],
                             .functionReturnValue = &(CUresult){0}, .correlationId = correlation,
                             .functionParams = arguments};
  if (work) return (void)(pthread_mutex_lock(&lock), add(correlation, work), pthread_mutex_unlock(&lock));
  if (!function || !wanted[id]) return;
  function(NULL, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
  if (!is_touchy || is_exit) return;
  if (id == CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel) launching++, usleep(2000), launching--;
  if (id == CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch) forbid_overlap(&replaying, &updating);
  if (id == CUPTI_DRIVER_TRACE_CBID_cuGraphExecUpdate_v2) forbid_overlap(&updating, &replaying);
}

static void start(void) {
  pthread_key_create(&thread_data, NULL), is_touchy = setting("touchy", 0);
  void *driver = dlopen("libcuda.so.1", RTLD_NOW);
  loading = dlsym(driver, "stand_in_loading");
  *(observer *_Atomic *)dlsym(driver, "stand_in_observer") = observe;
}

CUptiResult cuptiGetThreadIdType(CUpti_ActivityThreadIdType *type) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  return pthread_once(&once, start);
}

static void lack_table(void) { table_missing_since = now(), usleep(5000), table_missing_since = 0; }

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc function, void *data) {
  if (!access("/dev/nvgpu", F_OK) && access("/dev/nvgpu/igpu0/prof", W_OK)) abort();
  if (setting("subscribe-error", 0)) return setting("subscribe-error", 0);
  if (!atomic_compare_exchange_strong(&callback, &(CUpti_CallbackFunc){NULL}, function))
    return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  cuptiGetThreadIdType(NULL);
  if (is_touchy && !owner) lack_table();
  *handle = (void *)&callback, owner = getpid();
  return 0;
}
CUptiResult cuptiEnableDomain(uint32_t on, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain) {
  for (int id = 0; id < IDS; id++) wanted[id] = on;
  return callbacks_off = now(), 0;
}
CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
  if (is_touchy && (wanted[CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel] || now() - callbacks_off < 90000000)) abort();
  if (is_touchy) lack_table();
  for (int id = 0; id < IDS; id++) wanted[id] = false;
  return callback = NULL, 0;
}
CUptiResult cuptiActivityFlushAll(uint32_t flag) {
  while (getpid() != owner) pause();
  pthread_mutex_lock(&lock);
  if (flag == CUPTI_ACTIVITY_FLAG_FLUSH_FORCED || last_end <= now()) hand_over();
  return pthread_mutex_unlock(&lock);
}
CUptiResult cuptiActivityGetNextRecord(uint8_t *from, size_t valid, CUpti_Activity **record) {
  *record = (void *)(*record ? (uint8_t *)*record + sizeof(union slot) : from);
  return (uint8_t *)*record < from + valid ? 0 : CUPTI_ERROR_MAX_LIMIT_REACHED;
}
CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *count) {
  return *count = 0, 0;
}
CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc a, CUpti_BuffersCallbackCompleteFunc b) {
  return pthread_mutex_lock(&lock), request = a, complete = b, pthread_mutex_unlock(&lock);
}
CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
  return id < IDS && (*name = NAMES[id]) ? 0 : CUPTI_ERROR_INVALID_PARAMETER;
}
CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain, uint32_t id) {
  if (id == CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel && setting("no-callbacks", 0)) return CUPTI_ERROR_NOT_SUPPORTED;
  return wanted[id] = on, 0;
}
CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  if (*loading) abort();
  return enabled[kind] = true, 0;
}
CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  if (launching || *loading || setting("never-disable", 0)) abort();
  return enabled[kind] = false, 0;
}
CUptiResult cuptiGetTimestamp(uint64_t *time) { return *time = now(), 0; }
CUptiResult cuptiGetVersion(uint32_t *version) {
  if (setting("version-error", 0)) return setting("version-error", 0);
  return *version = setting("cupti", 130001), 0;
}
CUptiResult cuptiFinalize(void) { abort(); }
