// Keep nsys's library from ending the process, and from reading the process's arguments.
//
// The library calls exit or abort when it cannot reach nsys, or has no room for its file. Here that ends only the call
// that we made, or the thread of nsys's own that failed.
#include "escort.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct deferred { void *function, *argument; };

static __thread jmp_buf *way_back;
static __thread bool is_nsys_thread;

int __cxa_atexit(void (*function)(void *), void *argument, void *library);

bool is_nsys(const char *path) { return strstr(path, "/libToolsInjection64.so"); }

static bool has_failed(void) { return own->flags & NSYS_FAILED; }

int call_guarded(int (*function)(const void *), const void *argument) {
  if (has_failed()) return 0;
  jmp_buf here, *outer = way_back;
  volatile int result = 0;
  if (!setjmp(here)) {
    way_back = &here;
    result = function(argument);
  }
  way_back = outer;
  return result;
}

// This returns only on a thread of the workload's that reached nsys by another way than ours.
static void contain_failure(void) {
  own->flags |= NSYS_FAILED;
  if (way_back) longjmp(*way_back, 1);
  while (is_nsys_thread) pause();
}

static void their_exit(int code) {
  contain_failure();
  exit(code);
}

static void their_abort(void) {
  contain_failure();
  abort();
}

static struct deferred *defer(void *function, void *argument) {
  struct deferred *call = malloc(sizeof *call);
  if (call) *call = (struct deferred){function, argument};
  return call;
}

static void *run_their_thread(void *deferred) {
  struct deferred call = *(struct deferred *)deferred;
  free(deferred);
  is_nsys_thread = true;
  return ((void *(*)(void *))call.function)(call.argument);
}

static int their_pthread_create(pthread_t *thread, const pthread_attr_t *options, void *function, void *argument) {
  struct deferred *call = defer(function, argument);
  return call ? pthread_create(thread, options, run_their_thread, call) : EAGAIN;
}

// After a failure, nsys's clean-up would wait for ever for the thread or the lock that it lost.
static void run_their_exit_handler(void *deferred) {
  struct deferred *call = deferred;
  call_guarded(call->function, call->argument);
}

static int their_atexit(void *function, void *argument, void *library) {
  struct deferred *call = defer(function, argument);
  return call ? __cxa_atexit(run_their_exit_handler, call, library) : -1;
}

// The agent reports the failure. Standard error is the workload's.
static size_t their_fwrite(const void *bytes, size_t size, size_t count, FILE *file) {
  return file == stderr ? count : fwrite(bytes, size, count, file);
}

static int their_putc(int letter, FILE *file) { return file == stderr ? letter : putc(letter, file); }

static int their_fputs(const char *text, FILE *file) { return file == stderr ? 0 : fputs(text, file); }

static int their_fprintf(FILE *file, const char *format, ...) {
  va_list rest;
  va_start(rest, format);
  int result = file == stderr ? 0 : vfprintf(file, format, rest);
  va_end(rest);
  return result;
}

static int their_checked_fprintf(FILE *file, int level, const char *format, ...) {
  va_list rest;
  va_start(rest, format);
  int result = file == stderr ? 0 : vfprintf(file, format, rest);
  va_end(rest);
  return result;
}

static int their_open(const char *path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  int mode = va_arg(rest, int);
  va_end(rest);
  return is_command_line(path) ? open_first_argument(path) : open(path, flags, mode);
}

static FILE *their_fopen(const char *path, const char *mode) {
  return is_command_line(path) ? fdopen(open_first_argument(path), "r") : fopen(path, mode);
}

void guard_nsys(void) {
  static const struct import ours[] = {
      {"exit", their_exit},     {"abort", their_abort}, {"pthread_create", their_pthread_create},
      {"fwrite", their_fwrite}, {"putc", their_putc},   {"__cxa_atexit", their_atexit},
      {"open", their_open},     {"open64", their_open}, {"fopen", their_fopen},
      {"fopen64", their_fopen}, {"fputc", their_putc},  {"fputs", their_fputs},
      {"fprintf", their_fprintf}, {"__fprintf_chk", their_checked_fprintf}, {NULL}};
  redirect_imports(ours, is_nsys);
}
