// Run our one thread in the process, which moves its records on to nsys's file so that a kill loses few of them.
#include "escort.h"

#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

pthread_mutex_t ticking = PTHREAD_MUTEX_INITIALIZER;
_Atomic bool is_exiting;

static void *keep_ticking(void *unused) {
  prctl(PR_SET_NAME, THREAD_NAME);
  while (!is_exiting && !ledger->is_finished) {
    usleep(TICK_US);
    pthread_mutex_lock(&ticking);
    if (!is_exiting) {
      call_guarded(tick_cupti, NULL);
      call_guarded(tick_nvtx, NULL);
      write_spare();
    }
    pthread_mutex_unlock(&ticking);
  }
  return NULL;
}

// A tick must not overlap the ending of CUPTI or nsys. The wait is bounded, so that nothing of ours can hang an exit.
static void before_exit(void) {
  if (is_fork() || atomic_exchange(&is_exiting, true)) return;
  if (!pthread_mutex_timedlock(&ticking, &(struct timespec){.tv_sec = time(NULL) + 2})) pthread_mutex_unlock(&ticking);
}

// Exit handlers run latest first, so ours is added again after each part of nsys has added its own.
void start_ticking(void) {
  static _Atomic bool has_thread;
  if (is_fork() || atexit(before_exit)) return;
  if (!atomic_exchange(&has_thread, true)) has_thread = start_own_thread(keep_ticking);
}
