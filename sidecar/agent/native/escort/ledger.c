// Keep count in a file that the agent and all the workload's processes map, and obey the agent's limit.
#include "escort.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PLACES_TRIED = 16 };

struct ledger *ledger;
static struct process unlisted;  // A process keeps its facts here if it has no place in the ledger.
struct process *own = &unlisted;
static uint32_t pid;
static _Atomic bool was_forked, has_told_of_fork;

static void map_ledger(void) {
  const char *path = getenv("GPU_SIDECAR_LEDGER");
  int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
  if (file < 0) return;
  struct stat facts;
  if (!fstat(file, &facts) && facts.st_size == sizeof *ledger) {
    void *mapped = mmap(NULL, sizeof *ledger, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapped != MAP_FAILED) ledger = mapped;
  }
  close(file);
}

bool open_ledger(void) {
  static pthread_once_t mapping = PTHREAD_ONCE_INIT;
  pthread_once(&mapping, map_ledger);
  return ledger;
}

static void after_fork(void) {
  unlisted.flags = own->flags;
  own = &unlisted;
  pid = getpid();
  was_forked = true;
  has_told_of_fork = false;
}

// This runs after nsys's own handlers, which have taken the last records from CUPTI.
static void note_exit(void) {
  if (!was_forked && own->flags & USES_CUDA) spare_delivered(delivered_until());
  write_spare();
  own->flags |= EXITED;
}

void enter_ledger(void) {
  pid = getpid();
  uint32_t place = ledger->processes_seen++;
  if (place < MOST_PROCESSES) own = &ledger->processes[place];
  own->pid = pid;
  place_spare(getenv("GPU_SIDECAR_LEDGER"), place);
  pthread_atfork(NULL, NULL, after_fork);
  atexit(note_exit);
}

bool is_fork(void) { return was_forked; }

// nsys records nothing in a process that was forked from one that it traces, and says nothing of it.
void note_fork_at_work(void) {
  if (was_forked && !has_told_of_fork && !atomic_exchange(&has_told_of_fork, true)) ledger->forks_untraced++;
}

bool may_record(void) { return !ledger->shut_at && !(own->flags & NSYS_FAILED); }

// A process can make records faster than the agent could stop it, so the first to reach the limit shuts the gate.
bool admit(uint64_t events) {
  if (!may_record()) return false;
  if ((ledger->events += events) <= ledger->event_limit) return true;
  atomic_compare_exchange_strong(&ledger->shut_at, &(uint64_t){0}, now());
  return false;
}

// The agent tells start-up from steady work by the arrival of new names, and counts steps by their repeats.
void count_name(enum name_kind kind, uint64_t identity) {
  uint64_t key = (identity ^ (uint64_t)pid << 41) * 0x9e3779b97f4a7c15 | 1;
  for (uint64_t at = key >> 40, tries = 0; tries < PLACES_TRIED; at++, tries++) {
    struct name *name = &ledger->names[at % MOST_NAMES];
    if (!name->key && atomic_compare_exchange_strong(&name->key, &(uint64_t){0}, key)) {
      name->pid = pid;
      name->kind = kind;
      ledger->names_seen++;
    }
    if (name->key == key) {
      name->count++;
      return;
    }
  }
}
