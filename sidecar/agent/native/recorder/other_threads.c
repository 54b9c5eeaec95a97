// Wait until each other thread has run a little, or is asleep. On a busy machine a thread can stand anywhere for long,
// waiting for a processor, so the passing of time alone says nothing of where it is.
#include "recorder.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { POLL_US = 50 };
enum { CROSSING_NS = 100000 };  // In this much time on a processor, a thread leaves CUPTI or reaches a hold.

static bool is_runnable(int thread) {
  char path[64], status[64] = "";
  snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread);
  FILE *file = fopen(path, "re");
  if (!file) return false;
  (void)!fread(status, 1, sizeof status - 1, file);
  fclose(file);
  const char *after_name = strrchr(status, ')');
  return after_name && !strncmp(after_name, ") R", 3);
}

// This is the clock that pthread_getcpuclockid would give. It reads 0 once the thread has ended.
static uint64_t time_run_by(int thread) {
  enum { OF_ONE_THREAD = 6 };
  struct timespec time = {0};
  clock_gettime((clockid_t)(~(unsigned)thread << 3 | OF_ONE_THREAD), &time);
  return time.tv_sec * 1000000000ULL + time.tv_nsec;
}

// Say whether that happened before the time `limit`.
bool await_threads(uint64_t limit) {
  DIR *threads = opendir("/proc/self/task");
  if (!threads) return true;
  for (struct dirent *entry; now() < limit && (entry = readdir(threads));) {
    int thread = atoi(entry->d_name);
    if (!thread || thread == syscall(SYS_gettid)) continue;
    uint64_t before = time_run_by(thread);
    while (is_runnable(thread) && time_run_by(thread) - before < CROSSING_NS && now() < limit) usleep(POLL_US);
  }
  closedir(threads);
  return now() < limit;
}
