// Keep other threads out of CUPTI while a subscriber comes or goes, since CUPTI reads its subscribers without a lock.
//
// With no subscriber there are no callbacks in which to hold a thread. But CUPTI asks for a thread's own data whenever
// the driver calls it, so the thread is held there. It may own a lock that we need, which is why the hold ends by itself.
#include "recorder.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

enum { POLL_US = 50, ARRIVAL_US = 1000, HOLD_LIMIT_NS = 50000000 };

static struct link_map *loaded;
static _Atomic uint64_t held_until;
static __thread bool is_holding;

static void *held_getspecific(pthread_key_t key) {
  int error = errno;
  while (!is_holding && now() < held_until) usleep(POLL_US);
  errno = error;
  return pthread_getspecific(key);
}

// An attach loads CUPTI from a descriptor, so its path need not have its name.
static bool is_our_cupti(const char *path) { return !strcmp(path, loaded->l_name); }

static int lead_getspecific_to(void *function) {
  return redirect_imports((struct import[2]){{"pthread_getspecific", function}}, is_our_cupti);
}

// This tries the redirection, which holds nobody outside a pause.
bool can_pause_cupti(void *library) {
  if (dlinfo(library, RTLD_DI_LINKMAP, &loaded)) return false;
  bool is_redirected = lead_getspecific_to(held_getspecific);
  lead_getspecific_to(pthread_getspecific);
  return is_redirected;
}

void resume_cupti(void) {
  held_until = 0;
  lead_getspecific_to(pthread_getspecific);
}

// Say whether the pause took hold. If it did not, it is over.
bool pause_cupti(void) {
  is_holding = true;
  lead_getspecific_to(held_getspecific);
  held_until = now() + HOLD_LIMIT_NS;
  usleep(ARRIVAL_US);
  bool is_calm = await_threads(held_until);
  if (is_calm) held_until = now() + HOLD_LIMIT_NS;
  else resume_cupti();
  return is_calm;
}
