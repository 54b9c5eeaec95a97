// The escort stands between a process of the workload and nsys's library. It hands CUDA's records on as they come,
// counts what is recorded, stops at a limit, and keeps nsys's failures from ending the process. Start with entry.c.
// It also keeps a spare copy of the records, which spare.h describes.
// protocol/ledger.py repeats `struct ledger` for the agent, and describes its fields.
#include "../common/common.h"

#include <pthread.h>

#define THREAD_NAME "gpu-sidecar"

enum { MOST_PROCESSES = 1024, MOST_NAMES = 1 << 14, MOST_MAPPINGS = 14 };
enum process_flag { USES_CUDA = 1, CANNOT_FLUSH = 2, EXITED = 4, NSYS_FAILED = 8 };
enum name_kind { OF_LAUNCH = 1, OF_RANGE = 2 };

struct process {
  _Atomic uint32_t pid, flags;
  _Atomic uint64_t delivered_until;
  _Atomic uint64_t flushes_done;
  _Atomic uint64_t queued_bytes;
  struct { _Atomic uint64_t start, size; } heap[MOST_MAPPINGS];
};

struct name {
  _Atomic uint64_t key;
  _Atomic uint32_t pid, kind, count;
};

struct ledger {
  _Atomic uint64_t shut_at, event_limit, flushes_asked;
  _Atomic uint32_t is_finished, counts_steps;
  _Atomic uint64_t spare_number;
  _Atomic uint64_t events, launches, names_seen;
  _Atomic uint32_t processes_seen, forks_untraced;
  struct process processes[MOST_PROCESSES];
  struct name names[MOST_NAMES];
};

// ledger.c
extern struct ledger *ledger;
extern struct process *own;
bool open_ledger(void);
void enter_ledger(void);
bool is_fork(void);
void note_fork_at_work(void);
bool may_record(void);
bool admit(uint64_t events);
void count_name(enum name_kind kind, uint64_t identity);

// guard.c
bool is_nsys(const char *path);
void guard_nsys(void);
int call_guarded(int (*function)(const void *), const void *argument);

// heap.c
void follow_heap(const char *library);
void follow_queue(void);

// spare_file.c
void place_spare(const char *ledger_path, uint32_t place);
void write_spare(void);

// spare_nvtx.c
enum { ASCII = 1, WIDE = 2, REGISTERED = 3 };  // These are NVTX's own numbers for its kinds of message.
struct message { int type; const void *content; };
#define NO_MESSAGE ((struct message){0})
void spare_push(const void *domain, struct message message);
void spare_pop(const void *domain);
void spare_start(const void *domain, struct message message, uint64_t id);
void spare_end(const void *domain, uint64_t id);
void spare_mark(const char *text);
void spare_domain(const void *handle, struct message name);
void spare_registered(const void *handle, struct message text);

// spare_cupti.c
typedef int call_naming(int domain, uint32_t id, const char **name);
typedef uint64_t clock_reading(void);
void spare_activity(const void *activity, size_t size, call_naming *naming);
void spare_first_clock(clock_reading *clock);
void spare_clock(clock_reading *clock);
void spare_delivered(uint64_t until);

// courier.c
void start_courier(void);
void send_courier(int (*work)(const void *));

// order.c
struct returned { uint8_t *loan, *bytes; size_t used; bool is_overtaken; };
void lend_in_turn(uint8_t **buffer, size_t *size);
void note_return(uint8_t *buffer, size_t used);
bool next_in_turn(struct returned *found, bool is_last_chance);

// payloads.c
struct extension;
void intercept_payloads(const struct extension *extension);

// ticker.c
enum { TICK_US = 200000 };
extern pthread_mutex_t ticking;  // This is held during a tick.
extern _Atomic bool is_exiting;
void start_ticking(void);

// cupti.c
void intercept_cupti(void);
int tick_cupti(const void *unused);

// nvtx.c
void intercept_nvtx(const void *exported);
int tick_nvtx(const void *unused);
