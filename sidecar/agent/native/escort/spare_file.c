// Write the spare copy to this process's file, in the folder of the recording that is open.
//
// No descriptor is kept between two ticks, because a program may close ours and reuse its number.
#include "spare.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { READABLE_BY_ALL = 0644, THREADS_REMEMBERED = 1024, LONGEST_THREAD_NAME = 16 };

static char ledger_path[PATH_MAX];
static uint32_t own_place;
static struct { uint32_t copy_number; size_t size; bool has_failed; } file;

// The path is copied now, because the program may change its environment while our thread reads it.
void place_spare(const char *path, uint32_t place) {
  snprintf(ledger_path, sizeof ledger_path, "%s", path);
  own_place = place;
}

// The agent has made a link from this name to the recording's folder.
static int open_file(int flags) {
  char path[PATH_MAX];
  int length = snprintf(path, sizeof path, "%s-%u/spare-%u", ledger_path, file.copy_number, own_place);
  return length < sizeof path ? open(path, flags | O_WRONLY | O_APPEND | O_CLOEXEC, READABLE_BY_ALL) : -1;
}

// A write past `ulimit -f` would end the process by SIGXFSZ.
static bool append_to(int descriptor, const struct record *records, size_t count) {
  size_t size = count * sizeof *records;
  file.size += size;
  struct rlimit limit;
  if (getrlimit(RLIMIT_FSIZE, &limit) || file.size > limit.rlim_cur) return false;
  return write(descriptor, records, size) == (ssize_t)size;
}

static bool begin_file(uint32_t copy_number) {
  file.copy_number = copy_number;
  file.size = 0;
  int descriptor = open_file(O_CREAT | O_EXCL);
  if (descriptor < 0) return false;
  fchmod(descriptor, READABLE_BY_ALL);  // The collector may be another user, whatever the program's umask says.
  const struct record *records;
  size_t count = lasting_records(&records);
  bool is_written = append_to(descriptor, records, count);
  close(descriptor);
  return is_written;
}

static bool add_to_file(const struct batch *batch) {
  int descriptor = open_file(0);
  if (descriptor < 0) return false;
  bool is_written = append_to(descriptor, batch->records, batch->count);
  close(descriptor);
  return is_written;
}

static void name_thread(uint32_t thread) {
  char path[64];
  char name[LONGEST_THREAD_NAME + 1] = "";
  snprintf(path, sizeof path, "/proc/self/task/%u/comm", thread);
  int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return;
  bool is_read = read(descriptor, name, LONGEST_THREAD_NAME) > 0;
  close(descriptor);
  name[strcspn(name, "\n")] = 0;
  if (is_read) keep((struct record){.kind = THREAD, .thread = thread, .name = keep_name(name)});
}

// The report knows PyTorch's backward pass by its thread's name.
static void name_new_threads(const struct batch *batch) {
  static struct { uint32_t thread, copy_number; } named[THREADS_REMEMBERED];
  for (const struct record *record = batch->records; record < batch->records + batch->count; record++) {
    if (record->kind != CALL && record->kind != PUSH && record->kind != START) continue;
    size_t place = record->thread % THREADS_REMEMBERED;
    if (named[place].thread == record->thread && named[place].copy_number == batch->copy_number) continue;
    named[place].thread = record->thread;
    named[place].copy_number = batch->copy_number;
    name_thread(record->thread);
  }
}

static void write_batch(const struct batch *batch) {
  if (!batch->copy_number) return;  // The copy ended just as this batch began.
  if (batch->copy_number != file.copy_number) file.has_failed = !begin_file(batch->copy_number);
  if (!file.has_failed) file.has_failed = !add_to_file(batch);
  if (file.has_failed) give_up_copy(batch->copy_number);
  else name_new_threads(batch);
}

void write_spare(void) {
  static pthread_mutex_t writing = PTHREAD_MUTEX_INITIALIZER;
  if (is_fork() || pthread_mutex_trylock(&writing)) return;
  for (struct batch *batch = take_batches(); batch;) {
    struct batch *next = batch->next;
    write_batch(batch);
    free_batch(batch);
    batch = next;
  }
  pthread_mutex_unlock(&writing);
}
