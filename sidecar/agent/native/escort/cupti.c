// Hand CUPTI's records to nsys several times a second.
//
// nsys lends CUPTI buffers of many megabytes, and a process that is killed loses all that they hold. So CUPTI gets our
// small ones instead. Their records gather in one of nsys's own, which our thread hands over at each tick.
#include "escort.h"

#include <dlfcn.h>
#include <string.h>

enum { FORCED = 1, MOST_KINDS = 128, MOST_THREADS = 1024 };
// These are CUPTI's kinds of record for work and calls. The others describe GPUs, contexts and streams.
enum { COPY = 1, MEMSET, KERNEL, DRIVER_CALL, RUNTIME_CALL, CONCURRENT_KERNEL = 10, OVERHEAD = 17, PEER_COPY = 22 };
enum { CUDA_EVENT = 36, WAIT = 38, ALLOCATION = 49, POOL = 50, GRAPH = 51 };

// These fields have kept their places since CUDA 10.
struct activity { uint32_t kind; };
struct call { uint32_t kind, id; uint64_t start, end; uint32_t process, thread; };
struct kernel { uint32_t kind; char others[100]; const char *name; };
struct graph { uint32_t kind; char others[24]; uint32_t id; };

typedef void request(uint8_t **buffer, size_t *size, size_t *most_records);
typedef void completion(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used);

static struct {
  int (*register_callbacks)(request *, completion *);
  int (*next_record)(uint8_t *, size_t, struct activity **);
  int (*flush)(uint32_t);
  int (*finalize)(void);
  int (*version)(uint32_t *);
  int (*register_clock)(clock_reading *);
  int (*timestamp)(uint64_t *);
  call_naming *name_of_call;
} cupti;
static struct { request *request; completion *complete; clock_reading *_Atomic clock; } nsys;
static struct { uint8_t *bytes; size_t size, used; } gathered;
static pthread_mutex_t gathering = PTHREAD_MUTEX_INITIALIZER;
static bool has_given_records;  // `gathering` guards this, which covers the time since the last tick.
static bool is_attached;  // `ticking` guards this. CUPTI must not be called once nsys has finalized it.
static _Atomic bool passes_at_once;

// Read the clock by which CUPTI stamps calls.
static uint64_t read_clock(void) {
  if (nsys.clock) return nsys.clock();
  uint64_t time = 0;
  return cupti.timestamp && !cupti.timestamp(&time) ? time : now();
}

static int complete_gathered(const void *unused) {
  nsys.complete(NULL, 0, gathered.bytes, gathered.size, gathered.used);
  return 0;
}

static void hand_over(void) {
  if (gathered.bytes) send_courier(complete_gathered);
  if (gathered.used) has_given_records = true;
  gathered.bytes = NULL;
  gathered.size = gathered.used = 0;
}

static void gather(const struct activity *record, size_t size) {
  if (gathered.used + size > gathered.size) {
    hand_over();
    if (!(own->flags & NSYS_FAILED)) nsys.request(&gathered.bytes, &gathered.size, &(size_t){0});
  }
  if (!gathered.bytes || size > gathered.size) return;  // nsys counts the buffers that it could not give.
  memcpy(gathered.bytes + gathered.used, record, size);
  gathered.used += size;
}

static bool is_work_or_call(uint32_t kind) {
  return (kind >= COPY && kind <= RUNTIME_CALL) || kind == CONCURRENT_KERNEL || kind == OVERHEAD || kind == PEER_COPY ||
         kind == CUDA_EVENT || kind == WAIT || kind == ALLOCATION || kind == POOL || kind == GRAPH;
}

// All the records of one kernel share their name's address.
static bool count_launch(const struct activity *record) {
  if (record->kind == KERNEL || record->kind == CONCURRENT_KERNEL)
    count_name(OF_LAUNCH, (uintptr_t)((const struct kernel *)record)->name);
  else if (record->kind == GRAPH) count_name(OF_LAUNCH, ((const struct graph *)record)->id);
  else return false;
  return true;
}

// Say whether this is a call that ended before the latest that its thread has passed on.
static bool goes_back_in_time(const struct activity *record) {
  static struct call latest_of_thread[MOST_THREADS];
  if (record->kind != DRIVER_CALL && record->kind != RUNTIME_CALL) return false;
  const struct call *call = (const struct call *)record;
  struct call *latest = &latest_of_thread[call->thread % MOST_THREADS];
  if (latest->thread == call->thread && call->end < latest->end) return true;
  *latest = *call;
  return false;
}

// A buffer that was lent before the gate shut still passes, so that all the launches before that time are there. One
// that others have overtaken keeps its work, and loses the calls that nsys could no longer import.
static void gather_all(const struct returned *returned) {
  static size_t size_of_kind[MOST_KINDS];
  uint8_t *buffer = returned->bytes;
  size_t used = returned->used;
  uint64_t shut_at = ledger->shut_at, events = 0, launches = 0;
  bool is_recorded = !shut_at || lent_at(returned->loan) < shut_at;
  struct activity *record = NULL;
  for (bool has_more = !cupti.next_record(buffer, used, &record); has_more;) {
    struct activity *next = record;
    has_more = !cupti.next_record(buffer, used, &next);
    size_t size = (has_more ? (uint8_t *)next : buffer + used) - (uint8_t *)record;
    size_t *usual_size = &size_of_kind[record->kind % MOST_KINDS];
    if (has_more) *usual_size = size;
    launches += count_launch(record);
    bool is_too_late = goes_back_in_time(record) && returned->is_overtaken;
    if (!is_too_late && (is_recorded || !is_work_or_call(record->kind))) {
      gather(record, size);
      spare_activity(record, size, cupti.name_of_call);
      events++;
      if (size != *usual_size) hand_over();  // Padding after a buffer's last record would hide any that followed it.
    }
    record = next;
  }
  spare_clock(read_clock);
  ledger->launches += launches;
  admit(events);
}

static void give_buffer(uint8_t **buffer, size_t *size, size_t *most_records) {
  *most_records = 0;
  lend_in_turn(buffer, size);
}

enum urgency { GATHER, HAND_OVER, LAST_CHANCE };

static void pass_on_what_is_due(enum urgency urgency) {
  struct returned returned;
  if (own->flags & NSYS_FAILED) {  // nsys may have failed while `gathering` was held.
    while (next_in_turn(&returned, true)) take_buffer_back(returned.loan);
    return;
  }
  pthread_mutex_lock(&gathering);
  while (next_in_turn(&returned, urgency == LAST_CHANCE)) {
    if (returned.used) gather_all(&returned);
    take_buffer_back(returned.loan);
  }
  if (urgency != GATHER) hand_over();
  pthread_mutex_unlock(&gathering);
}

static void take_buffer(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used) {
  if (!buffer) return;
  note_return(buffer, used);
  pass_on_what_is_due(passes_at_once || is_exiting ? HAND_OVER : GATHER);
}

// nsys may write the end of one buffer only when another comes. So a process that has gone quiet gives it empty ones.
static void nudge(void) {
  enum { NUDGES = 2 };
  static int nudges_due;
  if (own->flags & NSYS_FAILED) return;
  pthread_mutex_lock(&gathering);
  if (has_given_records) {
    has_given_records = false;
    nudges_due = NUDGES;
  } else if (nudges_due && !gathered.bytes) {
    nudges_due--;
    nsys.request(&gathered.bytes, &gathered.size, &(size_t){0});
    hand_over();
  }
  pthread_mutex_unlock(&gathering);
}

// A buffer fills in less than a tick while the process works.
static bool is_quiet(void) { return bytes_lent() && now() > last_loan_time() + 2 * TICK_US * 1000ULL; }

// A CUPTI that can crash in a flush gets none while the process is busy, when its buffers come back by themselves. The
// exception is when the agent asks, because the process is about to be ended.
int tick_cupti(const void *unused) {
  static uint64_t last_delivered;
  if (!is_attached) return 0;
  uint64_t asked = ledger->flushes_asked;
  if (!(own->flags & CANNOT_FLUSH) || asked != own->flushes_done || is_quiet()) cupti.flush(0);
  uint64_t delivered = delivered_until();
  pass_on_what_is_due(HAND_OVER);
  nudge();
  spare_delivered(delivered);
  own->delivered_until = last_delivered;  // nsys has had a whole tick to write those records to its file.
  if (last_delivered >= asked) own->flushes_done = asked;
  last_delivered = delivered;
  return 0;
}

static int their_register_callbacks(request *request, completion *complete) {
  static bool has_registered;
  if (is_fork()) return cupti.register_callbacks(request, complete);
  nsys.request = request;
  nsys.complete = complete;
  start_courier();
  int error = cupti.register_callbacks(give_buffer, take_buffer);
  uint32_t version = 0;
  cupti.version(&version);
  own->flags |= USES_CUDA | (version < OLDEST_SAFE_CUPTI ? CANNOT_FLUSH : 0);
  pthread_mutex_lock(&ticking);
  is_attached = !error;
  passes_at_once = false;
  if (!has_registered) start_ticking();
  has_registered = true;
  pthread_mutex_unlock(&ticking);
  return error;
}

static int their_register_clock(clock_reading *clock) {
  int error = cupti.register_clock(clock);
  if (error) return error;
  nsys.clock = clock;
  spare_first_clock(read_clock);
  return 0;
}

// nsys expects to have all the records when its own flush returns.
static int their_flush(uint32_t flags) {
  int error = cupti.flush(flags);
  if (!is_fork()) pass_on_what_is_due(LAST_CHANCE);
  return error;
}

static int their_finalize(void) {
  if (is_fork()) return cupti.finalize();
  pthread_mutex_lock(&ticking);
  is_attached = false;
  pthread_mutex_unlock(&ticking);
  passes_at_once = true;
  pass_on_what_is_due(LAST_CHANCE);
  return cupti.finalize();
}

// Give our function in place of one of CUPTI's, or NULL.
static void *replacement(void *library, const char *name) {
  cupti.register_callbacks = dlsym(library, "cuptiActivityRegisterCallbacks");
  cupti.next_record = dlsym(library, "cuptiActivityGetNextRecord");
  cupti.flush = dlsym(library, "cuptiActivityFlushAll");
  cupti.finalize = dlsym(library, "cuptiFinalize");
  cupti.version = dlsym(library, "cuptiGetVersion");
  if (!cupti.register_callbacks || !cupti.next_record || !cupti.flush || !cupti.finalize || !cupti.version) return NULL;
  cupti.register_clock = dlsym(library, "cuptiActivityRegisterTimestampCallback");
  cupti.timestamp = dlsym(library, "cuptiGetTimestamp");
  cupti.name_of_call = dlsym(library, "cuptiGetCallbackName");
  if (!strcmp(name, "cuptiActivityRegisterTimestampCallback") && cupti.register_clock) return their_register_clock;
  if (!strcmp(name, "cuptiActivityRegisterCallbacks")) return their_register_callbacks;
  if (!strcmp(name, "cuptiActivityFlushAll")) return their_flush;
  return strcmp(name, "cuptiFinalize") ? NULL : their_finalize;
}

// The last call must stay a tail call, because RTLD_NEXT depends on who calls dlsym.
static void *their_dlsym(void *library, const char *name) {
  void *ours = strncmp(name, "cupti", 5) ? NULL : replacement(library, name);
  return ours ? ours : dlsym(library, name);
}

void intercept_cupti(void) { redirect_imports((struct import[2]){{"dlsym", their_dlsym}}, is_nsys); }
