// A server for the stand-in driver. Each step launches three kernels and a graph of two nodes, and reads a number back.
//
//   stand_in_server count N [fork]   N steps; with `fork`, a child exits in the middle of each tenth one
//   stand_in_server serve [THREADS]  until SIGTERM, and then print the steps; SIGUSR1 starts its own profiler
//   stand_in_server load             the same, and after each step load a module
//   stand_in_server flood            push and pop ranges as fast as it can, until SIGTERM
#include <cupti.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static _Atomic int is_stopping, wants_profiler, steps, loads;
static void on_signal(int number) { *(number == SIGTERM ? &is_stopping : &wants_profiler) = 1; }
static void on_call(void *data, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *call) {}

static void step(int forks) {
  nvtxRangePushA("step");
  nvtxRangePushW(L"d\u00e9codeur");
  for (int at = 0; at < 3; at++) cuLaunchKernel((CUfunction) "_ZN5model6matmulIfEEvPT_", 500, 1, 1, 1, 1, 1, 0, 0, 0, 0);
  nvtxRangePop();
  if (forks && !fork()) nvtxRangePushA("child"), nvtxRangePop(), exit(0);
  if (forks) wait(NULL);
  nvtxRangeId_t replay = nvtxRangeStartA("replay");
  cuGraphLaunch(NULL, NULL);
  nvtxRangeEnd(replay);
  cuMemcpyDtoH(&(int){0}, 0, 4);
  nvtxRangePop();
  steps++;
}

static void *serve(void *unused) {
  while (!is_stopping) {
    step(0);
    cuGraphExecUpdate(NULL, NULL, NULL);
    if (loads) cuModuleLoadData(NULL, "code");
    usleep(1000);
#ifdef OWN_CUPTI
    if (__atomic_exchange_n(&wants_profiler, 0, __ATOMIC_SEQ_CST))
      printf("subscribed: %d\n", cuptiSubscribe(&(CUpti_SubscriberHandle){0}, on_call, NULL));
#endif
  }
  return NULL;
}

int main(int argc, char **argv) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  signal(SIGTERM, on_signal), signal(SIGUSR1, on_signal);
  cuInit(0);
  nvtxInitialize(NULL);  // Its own first call is not safe beside other threads.
  printf("serving as %d\n", getpid());
  if (!strcmp(argv[1], "count"))
    for (int left = atoi(argv[2]); left--;) step(argc > 3 && left % 10 == 0);
  while (!strcmp(argv[1], "flood") && !is_stopping) nvtxRangePushA("flood"), nvtxRangePop();
  pthread_t threads[8];
  loads = !strcmp(argv[1], "load");
  int count = strcmp(argv[1], "serve") && !loads ? 0 : argc > 2 ? atoi(argv[2]) : 1;
  for (int at = 0; at < count; at++) pthread_create(&threads[at], NULL, serve, NULL);
  for (int at = 0; at < count; at++) pthread_join(threads[at], NULL);
  printf("%d steps\n", steps);
}
