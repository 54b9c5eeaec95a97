// Give the real nsys's library the records of many calls, as CUPTI would. This program is its driver and its CUPTI too.
//
//   fast_calls COUNT [kill]      Link it with -rdynamic. With `kill`, it pauses before its last calls, rests for a
//                                second after them, and kills itself.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { RUNTIME_CALL = 5, GET_DEVICE = 17, NO_MORE_RECORDS = 12, TABLE_SLOTS = 512, PAUSE_US = 12000 };
enum { LAST_CALLS = 600, BEFORE_LAST_US = 300000 };  // This outlasts a tick, so nsys gets the last calls apart.
struct call { uint32_t kind, id; uint64_t start, end; uint32_t process, thread, correlation, result; };

static void (*request)(struct call **buffer, size_t *size, size_t *most_records);
static void (*complete)(void *context, uint32_t stream, struct call *buffer, size_t size, size_t used);
static uint64_t (*timestamp)(void);
static char own_library;  // Its address is the handle of the driver and of CUPTI.

static int succeed(void) { return 0; }
static int driver_version(int *version) { return !(*version = 13000); }
static int cupti_version(uint32_t *version) { return !(*version = 130001); }
static int count_devices(int *count) { return *count = 0; }
static int count_dropped(void *context, uint32_t stream, size_t *count) { return *count = 0; }
static int name_call(int domain, uint32_t id, const char **name) { return !(*name = "cudaGetDevice_v3020"); }
static int take_clock(uint64_t (*clock)(void)) { return !(timestamp = clock); }

static int take_callbacks(void *requesting, void *completing) {
  request = requesting;
  complete = completing;
  return 0;
}

static int next_record(struct call *buffer, size_t used, struct call **record) {
  *record = *record ? *record + 1 : buffer;
  return *record < buffer + used / sizeof *buffer ? 0 : NO_MORE_RECORDS;
}

static int export_table(void **table, const void *id) {
  static void *slots[TABLE_SLOTS] = {(void *)sizeof slots, [1 ... TABLE_SLOTS - 1] = succeed};
  return !(*table = slots);
}

static const struct { const char *name; void *function; } FUNCTIONS[] = {
    {"cuDriverGetVersion", driver_version},
    {"cuDeviceGetCount", count_devices},
    {"cuGetExportTable", export_table},
    {"cuptiGetVersion", cupti_version},
    {"cuptiGetCallbackName", name_call},
    {"cuptiActivityGetNextRecord", next_record},
    {"cuptiActivityGetNumDroppedRecords", count_dropped},
    {"cuptiActivityRegisterCallbacks", take_callbacks},
    {"cuptiActivityRegisterTimestampCallback", take_clock},
};

void *dlopen(const char *path, int flags) {
  if (path && (strstr(path, "libcuda.so") || strstr(path, "libcupti.so"))) return &own_library;
  return ((__typeof__(dlopen) *)dlvsym(RTLD_NEXT, "dlopen", "GLIBC_2.34"))(path, flags);
}

int dlclose(void *library) { return 0; }

void *dlsym(void *library, const char *name) {
  if (library != &own_library) return ((__typeof__(dlsym) *)dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34"))(library, name);
  for (size_t at = 0; at < sizeof FUNCTIONS / sizeof *FUNCTIONS; at++)
    if (!strcmp(name, FUNCTIONS[at].name)) return FUNCTIONS[at].function;
  return succeed;
}

int main(int count, char **words) {
  void *injection = dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW);
  ((int (*)(void))dlsym(injection, "InitializeInjection"))();
  uint32_t pid = getpid(), wanted = atoi(words[1]);
  int pauses_due = count > 2;
  for (uint32_t made = 0; made < wanted; usleep(PAUSE_US)) {
    if (pauses_due && wanted - made <= LAST_CALLS) {
      pauses_due--;
      usleep(BEFORE_LAST_US);
    }
    struct call *buffer;
    size_t size, used = 0;
    request(&buffer, &size, &(size_t){0});
    for (; used < size / sizeof *buffer && made < wanted; used++) {
      uint64_t start = timestamp();
      buffer[used] = (struct call){RUNTIME_CALL, GET_DEVICE, start, timestamp(), pid, pid, ++made};
    }
    complete(NULL, 0, buffer, size, used * sizeof *buffer);
  }
  if (count > 2 && !sleep(1)) raise(SIGKILL);
}
