// Wait for the end of any loading of code that began before CUPTI's callbacks did, which pause.c cannot have counted.
// Switching recording on under such a load can deadlock, and compiling a large module takes seconds.
//
// The driver and its compiler work on names all through a load, and never while they wait for the GPU. So for a moment
// their calls of strlen and strcmp are led through ours, and one from a thread that CUPTI has not yet told us of is a
// sign of a load. These two keep no state, unlike malloc, so it cannot matter whose copy the driver was bound to.
#include "recorder.h"

#include <string.h>
#include <unistd.h>

enum { POLL_US = 1000, LIMIT_NS = 1000000000 };
enum { WATCH_NS = 50000000 };  // In 22 s of compiling, the driver went at most 44 ms without a sign.
enum { QUIET_NS = 100000000 };  // Once there has been a sign, the load is taken to be over after this long without one.

static const char *const LOADERS[] = {"/libcuda.so", "/libnvidia-ptxjitcompiler", "/libnvidia-nvvm", "/libnvidia-gpucomp"};

static _Atomic uint32_t watch;
static __thread uint32_t seen_in_watch;
static _Atomic bool has_sign;

// This thread has begun or ended a call that CUPTI told us of, so any earlier one is over.
void note_seen_thread(void) { seen_in_watch = watch; }

static void note_sign(void) {
  if (!has_sign && seen_in_watch != watch) has_sign = true;
}

static size_t noted_strlen(const char *text) {
  note_sign();
  return strlen(text);
}

static int noted_strcmp(const char *first, const char *second) {
  note_sign();
  return strcmp(first, second);
}

static bool loads_code(const char *path) {
  for (size_t at = 0; at < sizeof LOADERS / sizeof *LOADERS; at++)
    if (strstr(path, LOADERS[at])) return true;
  return false;
}

static bool await_quiet(void) {
  uint64_t limit = now() + LIMIT_NS;
  uint64_t quiet_at = now() + WATCH_NS;
  while (now() < limit) {
    usleep(POLL_US);
    // A thread that waits for a processor gives no sign, so the time counts only once each has run.
    bool is_time = now() >= quiet_at && await_threads(limit);
    if (atomic_exchange(&has_sign, false)) quiet_at = now() + QUIET_NS;
    else if (is_time) return true;
  }
  return false;
}

// Say whether every such load ended in time.
bool await_unseen_loads(void) {
  watch++;
  has_sign = false;
  redirect_imports((struct import[3]){{"strlen", noted_strlen}, {"strcmp", noted_strcmp}}, loads_code);
  bool is_quiet = await_quiet();
  redirect_imports((struct import[3]){{"strlen", strlen}, {"strcmp", strcmp}}, loads_code);
  return is_quiet;
}
