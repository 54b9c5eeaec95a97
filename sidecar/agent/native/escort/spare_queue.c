// Hold the spare copy's records until our thread writes them, so that no thread of the workload waits for the disk.
#include "spare.h"

#include <errno.h>
#include <sys/mman.h>

// The queue holds what a program that does nothing but push and pop ranges makes in a tick.
enum { BATCH_BYTES = 256 << 10, MOST_BATCHES = 256 };
enum { BATCH_RECORDS = (BATCH_BYTES - sizeof(struct batch)) / sizeof(struct record) };
enum { MOST_LASTING = 1 << 16 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread bool holds_lock;
static struct batch *first, *last;
static _Atomic int batch_count;
static _Atomic uint32_t given_up;
static struct record lasting[MOST_LASTING];  // Its pages take memory only once they are used.
static _Atomic size_t lasting_count;

bool keeps_spare(void) {
  uint32_t number = ledger->spare_number;
  return number && number != given_up && !is_fork();
}

// A copy that cannot take a record ends there, since one with a hole in it would mislead.
void give_up_copy(uint32_t number) {
  if (number > given_up) given_up = number;
}

// A signal handler that interrupts us loses its own record, where it would otherwise deadlock.
static bool take_lock(void) {
  if (holds_lock) return false;
  holds_lock = true;
  pthread_mutex_lock(&lock);
  return true;
}

static void release_lock(void) {
  pthread_mutex_unlock(&lock);
  holds_lock = false;
}

static bool add_batch(uint32_t copy_number) {
  if (batch_count == MOST_BATCHES) return false;
  int error = errno;
  struct batch *batch = mmap(NULL, BATCH_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  errno = error;
  if (batch == MAP_FAILED) return false;
  batch->copy_number = copy_number;
  batch_count++;
  own->queued_bytes += BATCH_BYTES;
  if (last) last->next = batch;
  else first = batch;
  last = batch;
  return true;
}

void free_batch(struct batch *batch) {
  munmap(batch, BATCH_BYTES);
  own->queued_bytes -= BATCH_BYTES;
  batch_count--;
}

void keep(struct record record) {
  if (!keeps_spare() || !take_lock()) return;
  uint32_t number = ledger->spare_number;
  record.pid = own->pid;
  bool has_room = last && last->copy_number == number && last->count < BATCH_RECORDS;
  if (has_room || add_batch(number)) last->records[last->count++] = record;
  else give_up_copy(number);
  release_lock();
}

// A process names a domain or describes a GPU once, perhaps long before the window that needs it.
void keep_for_every_copy(struct record record) {
  if (is_fork() || !take_lock()) return;
  record.pid = own->pid;
  if (lasting_count < MOST_LASTING) {
    lasting[lasting_count] = record;
    lasting_count++;
  }
  release_lock();
  keep(record);
}

size_t lasting_records(const struct record **records) {
  *records = lasting;
  return lasting_count;
}

// The oldest comes first.
struct batch *take_batches(void) {
  if (!take_lock()) return NULL;
  struct batch *taken = first;
  first = NULL;
  last = NULL;
  release_lock();
  return taken;
}
