// Do one thing to CUPTI hundreds of times a second, under two threads that use CUDA without a pause.
// This finds a race in CUPTI that real windows would meet only rarely. It is linked with the recorder's own sources.
// It prints the number of rounds, also when it crashes or hangs, and aborts if a CUDA call fails or a result is wrong.
//
//   fast_windows launches|graphs|streams|modules|long-loads|waits SECONDS LIBCUPTI [ROUND [stays-on]]
//
// ROUND is one of those in `main`. The default opens and closes a window.
#include <csignal>
#include <execinfo.h>

#include "busy_threads.cuh"

extern "C" int create_shared(void);
extern "C" int load_cupti(void);
extern "C" int start_cupti(bool is_cuda_starting);
extern "C" void flush_cupti(bool all);
extern "C" void stop_cupti(bool patiently, bool may_switch_off);
extern "C" bool is_switched_on(void);
extern "C" void unsubscribe(void);

constexpr int CONCURRENT_KERNEL = 10, HANG_S = 6, NEVER_CALM = 14;
static void* cupti;
static int rounds;
static bool stays_on;

static void window() {
  int outcome;
  while ((outcome = start_cupti(false)) == NEVER_CALM) alarm(HANG_S);
  CHECK(outcome);
  usleep(rand() % 3000);
  if (rounds % 2) flush_cupti(false);
  stop_cupti(false, !stays_on);
}

// Another profiler asks for CUPTI after each window.
static void subscription() {
  window();
  while (is_switched_on()) stop_cupti(false, true);
  usleep(100000);  // The recorder waits at least this long.
  unsubscribe();
}

template <bool is_forced> void flush() {
  if (!rounds) CHECK(start_cupti(false));
  usleep(rand() % 300);
  flush_cupti(is_forced);
}

// This leaves out the recorder's guard, to show whether a version needs it.
static void unguarded_switch() {
  if (!rounds) CHECK(start_cupti(false));
  for (auto name : {"cuptiActivityDisable", "cuptiActivityEnable"}) {
    usleep(rand() % 1000);
    ((int (*)(int))dlsym(cupti, name))(CONCURRENT_KERNEL);
  }
}

static void tell_and_die(int number) {
  void* frames[12];
  dprintf(1, "%d\n", rounds);
  backtrace_symbols_fd(frames, backtrace(frames, 12), 2);
  raise(number);
}

int main(int words, char** word) {
  auto round = std::map<std::string, void (*)()>{
      {"windows", window}, {"subscriptions", subscription}, {"flushes", flush<false>}, {"forced-flushes", flush<true>},
      {"unguarded", unguarded_switch}
  }.at(words > 4 ? word[4] : "windows");
  stays_on = words > 5;
  for (int number : {SIGSEGV, SIGBUS, SIGABRT, SIGALRM}) sysv_signal(number, tell_and_die);
  cupti = dlopen(word[3], RTLD_NOW);
  CHECK(!cupti || create_shared() < 0 || cudaFree(nullptr) || load_cupti());
  for (bool is_first : {true, false}) start_working(word[1], is_first).detach();
  usleep(50000);  // The first window must find the threads at work.
  auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(atof(word[2]));
  for (; std::chrono::steady_clock::now() < end; rounds++) {
    alarm(HANG_S);
    round();
  }
  dprintf(1, "%d\n", rounds);
  _exit(0);
}
