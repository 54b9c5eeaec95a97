// Record CUDA calls and the GPU's work with CUPTI, which is loaded only when the first window opens.
// Never call cuptiFinalize: it kills a process that holds a CUDA graph.
#include "recorder.h"

#include <dlfcn.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// The layouts below are the same in every version that protocol/cupti_versions.py accepts.
enum { DRIVER_API = 1, API_EXIT = 1, FORCED = 1, MULTIPLE_SUBSCRIBERS = 39, PAGEABLE_MEMORY = 1 };
enum { OF_CUDA_11 = 17 };
enum { OF_COPY = 1, OF_MEMSET = 2, OF_KERNEL = 10, OF_PEER_COPY = 22 };
enum { SETTLE_MS = 100, DRAIN_LIMIT_MS = 1000, DRAIN_POLL_MS = 10 };
enum { PAUSE_TRIES = 8, BETWEEN_TRIES_MS = 250 };  // These fit in the time that the agent waits for an answer.
// A kernel's size takes a record of its own. The shortest are the most numerous, and their size matters least.
enum { SHORTEST_SIZED_NS = 10000 };

struct call { int site; const char *name; const void *arguments; int *result; const void *unused[2];
              uint32_t context; uint64_t *slot; uint32_t correlation; };
struct kernel { uint32_t kind, a[3]; uint64_t start, end, b; uint32_t device, context, stream;
                uint32_t grid[3], block[3], c[4], correlation; int64_t grid_id; const char *name; uint64_t d[4], node; };
// A memset and a copy between GPUs begin in the same way.
struct copy { uint32_t kind; uint8_t direction, from, to, flags; uint64_t bytes, start, end;
              uint32_t device, context, stream, correlation, peers[3], peer_correlation; };

static const int KINDS[] = {OF_KERNEL, OF_COPY, OF_MEMSET, OF_PEER_COPY};
// These driver calls launch work, order it, or can hold up a thread. The unrecorded ones matter only to pause.c.
// Recording every call would cost a quarter of an LLM's speed.
static const struct { const char *prefix; enum effect effect; bool is_unrecorded; } CALLS[] = {
    {"cuLaunchKernel", MAKES_WORK}, {"cuLaunchCoop", MAKES_WORK}, {"cuMemset", MAKES_WORK}, {"cuMemcpy", MAY_BLOCK},
    {"cuGraphLaunch", LAUNCHES_GRAPH}, {"cuGraphInstantiate", CHANGES_GRAPH}, {"cuGraphExecUpdate", CHANGES_GRAPH},
    {"cuGraphExecDestroy", CHANGES_GRAPH}, {"cuGraphDestroy", CHANGES_GRAPH},
    {"cuMemAlloc", MAY_BLOCK}, {"cuMemFree", MAY_BLOCK}, {"cuModuleLoad", SETS_UP}, {"cuLibraryLoad", SETS_UP},
    {"cuStreamSync"}, {"cuCtxSync"}, {"cuEventSync"}, {"cuMemHostAlloc"}, {"cuMemHostRegister"}, {"cuMemHostUnregister"},
    {"cuMemCreate"}, {"cuMemRelease"}, {"cuMemMap"}, {"cuMemUnmap"}, {"cuMemSetAccess"}, {"cuMemPoolTrimTo"},
    {"cuLinkComplete"}, {"cuLinkAdd"}, {"cuStreamBeginCapture"}, {"cuStreamEndCapture"}, {"cuEventRecord"},
    {"cuStreamWaitEvent"},
#define UNRECORDED(prefix) {prefix, SETS_UP, .is_unrecorded = true}
    UNRECORDED("cuCtxCreate"), UNRECORDED("cuCtxDestroy"), UNRECORDED("cuGreenCtxCreate"), UNRECORDED("cuGreenCtxDestroy"),
    UNRECORDED("cuDevicePrimaryCtxRe"), UNRECORDED("cuStreamCreate"), UNRECORDED("cuStreamDestroy"),
    UNRECORDED("cuModuleUnload"), UNRECORDED("cuLibraryUnload"),
    // CUDA loads code lazily, at the first of these that needs it.
    UNRECORDED("cuModuleGet"), UNRECORDED("cuLibraryGet"), UNRECORDED("cuKernelGetFunction"), UNRECORDED("cuFuncLoad"),
    UNRECORDED("cuFuncGetAttribute"), UNRECORDED("cuFuncSetAttribute"), UNRECORDED("cuOccupancy")};

#define FUNCTIONS(X) \
  X(Subscribe, void **, void (*)(void *, int, uint32_t, const struct call *), void *) \
  X(Unsubscribe, void *) \
  X(EnableCallback, uint32_t, void *, int, uint32_t) \
  X(EnableDomain, uint32_t, void *, int) \
  X(GetCallbackName, int, uint32_t, const char **) \
  X(GetThreadIdType, int *) \
  X(GetTimestamp, uint64_t *) \
  X(ActivityRegisterCallbacks, void (*)(uint8_t **, size_t *, size_t *), \
    void (*)(void *, uint32_t, uint8_t *, size_t, size_t)) \
  X(ActivityEnable, int) \
  X(ActivityDisable, int) \
  X(ActivityFlushAll, uint32_t) \
  X(ActivityGetNextRecord, uint8_t *, size_t, void **) \
  X(ActivityGetNumDroppedRecords, void *, uint32_t, size_t *)
#define DECLARE(name, ...) int (*name)(__VA_ARGS__);
#define FIND(name, ...) && (cupti.name = dlsym(library, "cupti" #name))

static struct { FUNCTIONS(DECLARE) } cupti;
static _Atomic uint8_t effects[CALL_IDS];
static _Atomic bool is_unrecorded[CALL_IDS];
static void *library, *subscriber;
static _Atomic bool takes_calls, takes_work;
static _Atomic int64_t clock_offset;
static _Atomic int threads_in_callbacks;
static bool is_on;
// Where recording was on before the window, this tells the window's work from older work. It is 0 until the first call.
static _Atomic uint32_t first_correlation;
static _Atomic bool has_older_work;

// Correlation ids count up, and wrap around.
static bool is_before_first_call(uint32_t correlation, uint32_t first) {
  return !first || (int32_t)(correlation - first) < 0;
}

static void note_first_call(uint32_t correlation) {
  uint32_t first = first_correlation;
  while (is_before_first_call(correlation, first))
    if (atomic_compare_exchange_weak(&first_correlation, &first, correlation)) return;
}

static void record_call(uint32_t id, const struct call *call, uint64_t start) {
  uint64_t end = now();
  int result = call->result ? *call->result : 0;
  struct named named = result ? (struct named){0} : named_by(id, call->arguments, call->context);
  append_from_thread((struct record){.kind = CALL, .detail = named.stream, .name = name_id(call->name),
                                     .correlation = call->correlation, .start = start, .end = end, .value = result});
  if (named.event) append((struct record){.kind = EVENT, .correlation = call->correlation, .value = named.event});
}

static void follow_call(uint32_t id, const struct call *call) {
  static __thread struct { uint64_t start; uint32_t correlation; } open;
  note_seen_thread();
  if (id < CALL_IDS && effects[id]) call->site == API_EXIT ? leave_call() : enter_call(effects[id]);
  if (!takes_calls || !shared || (id < CALL_IDS && is_unrecorded[id])) return;
  if (call->site != API_EXIT) {
    note_first_call(call->correlation);
    open.correlation = call->correlation;
    open.start = now();
  } else if (open.start && open.correlation == call->correlation) {  // Otherwise it began before the window.
    record_call(id, call, open.start);
  }
}

static void on_call(void *unused, int domain, uint32_t id, const struct call *call) {
  if (domain != DRIVER_API) return;
  threads_in_callbacks++;
  follow_call(id, call);
  threads_in_callbacks--;
}

static void give_buffer(uint8_t **buffer, size_t *size, size_t *most_records) {
  *most_records = 0;
  lend_buffer(buffer, size);
}

static void record_grid(const struct kernel *kernel, uint64_t start) {
  uint64_t threads = 1;
  for (int axis = 0; axis < 3; axis++) threads *= (uint64_t)kernel->grid[axis] * kernel->block[axis];
  append((struct record){.kind = GRID, .thread = kernel->stream, .start = start, .value = threads});
}

static void record_work(const void *activity) {
  const struct kernel *kernel = activity;
  const struct copy *copy = activity;
  struct record made;
  if (kernel->kind == OF_KERNEL)
    made = (struct record){.kind = KERNEL, .detail = kernel->device, .name = name_id(kernel->name),
                           .thread = kernel->stream, .correlation = kernel->correlation,
                           .start = kernel->start, .end = kernel->end, .value = kernel->node};
  else if (copy->kind == OF_COPY || copy->kind == OF_PEER_COPY || copy->kind == OF_MEMSET)
    made = (struct record){.kind = copy->kind == OF_MEMSET ? MEMSET : COPY, .detail = copy->device,
                           .thread = copy->stream, .start = copy->start, .end = copy->end, .value = copy->bytes,
                           .correlation = copy->kind == OF_PEER_COPY ? copy->peer_correlation : copy->correlation};
  else return;
  if (made.kind == COPY) made.name = copy->direction;
  if (made.kind == COPY && (copy->from == PAGEABLE_MEMORY || copy->to == PAGEABLE_MEMORY)) made.flags = PAGEABLE;
  if (!made.start || !made.end) return;  // It had not run yet. The reader sees a launch with no work.
  if (has_older_work && is_before_first_call(made.correlation, first_correlation)) return;
  made.start += clock_offset, made.end += clock_offset;
  append(made);
  if (made.kind == KERNEL && made.end - made.start >= SHORTEST_SIZED_NS) record_grid(kernel, made.start);
}

static void count_dropped(void) {
  size_t dropped = 0;
  if (!cupti.ActivityGetNumDroppedRecords(NULL, 0, &dropped)) shared->dropped += dropped;
}

static void take_buffer(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used) {
  if (!buffer) return;
  for (void *activity = NULL; takes_work && shared && used && !cupti.ActivityGetNextRecord(buffer, used, &activity);)
    record_work(activity);
  take_buffer_back(buffer);
}

// A process can use only one CUPTI, so the kit's is for a process that has none.
enum outcome load_cupti(void) {
  if (!library) library = own_cupti();
  if (!library && *shared->kit_cupti) library = dlopen(shared->kit_cupti, RTLD_NOW | RTLD_LOCAL);
  if (!library) return NO_CUPTI;
  uint32_t version = 0;
  int (*ask)(uint32_t *) = dlsym(library, "cuptiGetVersion");
  shared->cupti_error = ask ? ask(&version) : 0;
  // CUDA 11.8 gives the same number as 12.1, and only the version of its symbols tells them apart.
  if (dlvsym(library, "cuptiGetVersion", "libcupti.so.11.8")) version = OF_CUDA_11;
  shared->cupti_version = version;
  return shared->cupti_error || !version ? NO_VERSION : RECORDED;
}

static bool find_functions(void) { return cupti.ActivityGetNumDroppedRecords || (true FUNCTIONS(FIND)); }

// Say whether CUPTI will tell us of each sort of call that pause.c must be able to hold.
static bool enable_callbacks(void) {
  bool is_seen[EFFECTS] = {false};
  for (uint32_t id = 1; id < CALL_IDS; id++) {
    const char *name = NULL;
    if (cupti.GetCallbackName(DRIVER_API, id, &name) || !name) continue;
    for (size_t at = 0; at < sizeof CALLS / sizeof *CALLS; at++) {
      if (strncmp(name, CALLS[at].prefix, strlen(CALLS[at].prefix))) continue;
      effects[id] = CALLS[at].effect;
      is_unrecorded[id] = CALLS[at].is_unrecorded;
      learn_arguments(id, name);
      if (!cupti.EnableCallback(1, subscriber, DRIVER_API, id)) is_seen[CALLS[at].effect] = true;
    }
  }
  return is_seen[MAKES_WORK] && is_seen[SETS_UP] && is_seen[LAUNCHES_GRAPH] && is_seen[CHANGES_GRAPH];
}

static void disable_callbacks(void) {
  cupti.EnableDomain(0, subscriber, DRIVER_API);
  forget_calls();  // No call will be seen to end now, so no thread may go on waiting for one.
}

static bool is_paused_by(bool (*pause)(void)) {
  for (int tries = 1; !pause(); tries++) {
    if (tries == PAUSE_TRIES || holding_off) return false;
    usleep(BETWEEN_TRIES_MS * 1000);
  }
  return true;
}

static enum outcome subscribe(bool is_cuda_starting) {
  if (!find_functions() || !can_pause_cupti(library)) return UNGUARDED;
  if (!is_cuda_starting) await_contexts();
  cupti.GetThreadIdType(&(int){0});  // This harmless call starts CUPTI, which takes too long to do while threads wait.
  if (!is_paused_by(pause_cupti)) return NEVER_CALM;
  shared->cupti_error = cupti.Subscribe(&subscriber, on_call, NULL);
  resume_cupti();
  if (!shared->cupti_error) return RECORDED;
  subscriber = NULL;
  return shared->cupti_error == MULTIPLE_SUBSCRIBERS ? OTHER_SUBSCRIBER : CUPTI_FAILED;
}

static void disable_activities(void) {
  for (size_t at = 0; at < sizeof KINDS / sizeof *KINDS; at++) cupti.ActivityDisable(KINDS[at]);
}

static enum outcome switch_on(bool is_cuda_starting) {
  forget_calls();
  if (!enable_callbacks()) return UNGUARDED;
  if (!is_cuda_starting) {
    if (!await_unseen_loads()) return NEVER_CALM;
    await_contexts();
  }
  if (!is_paused_by(pause_calls)) return NEVER_CALM;
  int error = cupti.ActivityRegisterCallbacks(give_buffer, take_buffer);
  for (size_t at = 0; at < sizeof KINDS / sizeof *KINDS && !error; at++) error = cupti.ActivityEnable(KINDS[at]);
  if (error) disable_activities();
  resume_calls();
  shared->cupti_error = error;
  is_on = !error;
  return error ? CUPTI_FAILED : RECORDED;
}

// With `is_cuda_starting`, the program is waiting for us in cuInit, so none of its other calls is under way.
enum outcome start_cupti(bool is_cuda_starting) {
  intercept_subscribers(library);
  // Subscribing comes first. If another tool has subscribed, its activities and buffers must stay as they are.
  enum outcome outcome = subscriber ? RECORDED : subscribe(is_cuda_starting);
  if (outcome != RECORDED) return outcome;
  uint64_t before = now(), theirs = 0;  // CUPTI uses the wall clock, except under WSL.
  clock_offset = cupti.GetTimestamp(&theirs) || (theirs >= before && theirs <= now()) ? 0 : before - theirs;
  has_older_work = is_on;
  first_correlation = 0;
  forget_streams();
  restore_turns();
  outcome = is_on ? RECORDED : switch_on(is_cuda_starting);
  if (outcome != RECORDED) {
    disable_callbacks();
    return outcome;
  }
  takes_work = true;
  takes_calls = true;  // This comes last, so that each launch on record has its work on record too.
  return RECORDED;
}

// A forced flush takes the buffer from under a graph's launch, which then crashes. So it needs a pause too.
void flush_cupti(bool all) {
  bool is_paused = all && is_on && pause_calls();
  cupti.ActivityFlushAll(is_paused || (all && !is_on) ? FORCED : 0);
  if (is_paused) resume_calls();
  count_dropped();
}

// Wait for the records of the launches before this time. A plain flush returns only finished buffers.
static bool await_records(uint64_t closed) {
  for (int ms = 0; ms < DRAIN_LIMIT_MS; ms += DRAIN_POLL_MS) {
    flush_cupti(false);
    if (is_on ? delivered_until() > closed : !bytes_lent()) return true;
    usleep(DRAIN_POLL_MS * 1000);
  }
  return false;
}

// With `patiently`, wait for the window's last launches to run. If recording stays on, its records are then discarded.
void stop_cupti(bool patiently, bool may_switch_off) {
  takes_calls = false;
  uint64_t closed = now();
  if (patiently) usleep(SETTLE_MS * 1000);  // A call may be in our callback, or have no record in a buffer yet.
  if (may_switch_off && pause_calls()) {
    disable_activities();
    resume_calls();
    is_on = false;
  }
  bool is_overdue = patiently && !await_records(closed);
  flush_cupti(is_overdue || !is_on);
  takes_work = false;
  if (!is_on) disable_callbacks();
}

bool is_switched_on(void) { return is_on; }

bool is_subscribed(void) { return subscriber; }

// The subscriber stays while a thread is in its callback, or if the pause does not take hold.
void unsubscribe(void) {
  if (!subscriber || threads_in_callbacks || !pause_cupti()) return;
  cupti.Unsubscribe(subscriber);
  resume_cupti();
  subscriber = NULL;
}
