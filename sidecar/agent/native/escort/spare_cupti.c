// Put the CUPTI records that nsys is given into the spare copy.
//
// nsys has CUPTI stamp calls by a clock of its own, and work by the GPU's. They are kept so, with readings of that first
// clock, and report/readers/cupti/clocks.py converts them.
#include "spare.h"

#include <string.h>

// These are CUPTI's numbers.
enum { IS_COPY = 1, IS_MEMSET, IS_KERNEL, IS_DRIVER_CALL, IS_RUNTIME_CALL, IS_DEVICE = 8, IS_CONCURRENT_KERNEL = 10 };
enum { IS_PEER_COPY = 22, IS_WAIT = 38, IS_GRAPH = 51 };
enum { DRIVER_API = 1, RUNTIME_API = 2, PAGEABLE_MEMORY = 1, BYTES_IN_KB = 1000 };
static const uint32_t NO_STREAM = UINT32_MAX;
// A kernel's size takes a record of its own. The shortest are the most numerous, and their size matters least.
enum { SHORTEST_SIZED_NS = 10000 };
// A reading of two clocks that took longer than this was interrupted.
enum { LONGEST_READING_NS = 5000, READINGS_TRIED = 4 };

// These fields have kept their places since CUDA 10, or since their record was added.
struct call { uint32_t kind, id; uint64_t start, end; uint32_t process, thread, correlation, result; };
struct kernel { uint32_t kind, a[3]; uint64_t start, end, b; uint32_t device, context, stream;
                uint32_t grid[3], block[3], c[4], correlation; int64_t grid_id; const char *name; uint64_t d[4], node; };
// A memset and a copy between GPUs begin in the same way.
struct copy { uint32_t kind; uint8_t direction, from, to, flags; uint64_t bytes, start, end;
              uint32_t device, context, stream, correlation, peers[3], peer_correlation; };
struct graph { uint32_t kind, correlation; uint64_t start, end; uint32_t device, id, context, stream; };
struct wait { uint32_t kind, type; uint64_t start, end; uint32_t correlation, context, stream; };
struct device { uint32_t kind, flags; uint64_t kb_a_second, memory; uint32_t a[5], sm_count, b[14];
                uint32_t major, minor, id, has_ecc; uint64_t uuid[2]; const char *name; };

static void keep_call(const struct call *call, call_naming *naming) {
  bool is_of_driver = call->kind == IS_DRIVER_CALL;
  uint64_t id = id_of(is_of_driver ? OF_DRIVER_CALL : OF_RUNTIME_CALL, call->id);
  const char *name = NULL;
  if (naming && is_new_to_copy(id) && !naming(is_of_driver ? DRIVER_API : RUNTIME_API, call->id, &name))
    keep_text(id, name, keep);
  keep((struct record){.kind = CALL, .flags = is_of_driver ? OF_DRIVER : 0, .name = id, .thread = call->thread,
                       .correlation = call->correlation, .start = call->start, .end = call->end, .value = call->result});
}

// A forced flush also gives the records of work that has not run yet.
static void keep_work(struct record work) {
  if (work.start && work.end) keep(work);
}

// All the records of one kernel share their name's address.
static void keep_kernel(const struct kernel *kernel, size_t size) {
  uint64_t id = id_of(OF_KERNEL_NAME, (uintptr_t)kernel->name);
  if (is_new_to_copy(id)) keep_text(id, kernel->name, keep);
  uint64_t node = size >= sizeof *kernel ? kernel->node : 0;
  keep_work((struct record){.kind = KERNEL, .detail = kernel->device, .name = id, .thread = kernel->stream,
                            .correlation = kernel->correlation, .start = kernel->start, .end = kernel->end,
                            .value = node});
  if (kernel->end < kernel->start + SHORTEST_SIZED_NS) return;
  uint64_t threads = 1;
  for (int axis = 0; axis < 3; axis++) threads *= (uint64_t)kernel->grid[axis] * kernel->block[axis];
  keep_work((struct record){.kind = GRID, .detail = kernel->device, .thread = kernel->stream, .start = kernel->start,
                            .end = kernel->end, .value = threads});
}

static void keep_copy(const struct copy *copy) {
  struct record made = {.kind = MEMSET, .detail = copy->device, .thread = copy->stream, .start = copy->start,
                        .end = copy->end, .value = copy->bytes};
  made.correlation = copy->kind == IS_PEER_COPY ? copy->peer_correlation : copy->correlation;
  if (copy->kind != IS_MEMSET) {
    made.kind = COPY;
    made.name = copy->direction;
    made.flags = copy->from == PAGEABLE_MEMORY || copy->to == PAGEABLE_MEMORY ? PAGEABLE : 0;
  }
  keep_work(made);
}

static void keep_graph(const struct graph *graph) {
  keep_work((struct record){.kind = GRAPH, .detail = graph->device, .thread = graph->stream, .start = graph->start,
                            .end = graph->end, .correlation = graph->correlation, .value = graph->id});
}

static void keep_wait(const struct wait *wait) {
  if (wait->stream != NO_STREAM)
    keep((struct record){.kind = STREAM, .thread = wait->stream, .correlation = wait->correlation});
}

static void keep_device(const struct device *device) {
  uint64_t id = device->name ? hash_of(device->name) : 0;
  keep_text(id, device->name, keep_for_every_copy);
  keep_for_every_copy((struct record){.kind = DEVICE, .detail = device->id, .name = id, .thread = device->major,
                                      .correlation = device->minor, .start = device->uuid[0], .end = device->uuid[1],
                                      .value = device->kb_a_second * BYTES_IN_KB});
  keep_for_every_copy((struct record){.kind = SM_COUNT, .detail = device->id, .value = device->sm_count});
}

void spare_activity(const void *activity, size_t size, call_naming *naming) {
  uint32_t kind = *(const uint32_t *)activity;
  if (kind == IS_DEVICE && size >= sizeof(struct device)) keep_device(activity);
  if (!keeps_spare()) return;
  if (kind == IS_DRIVER_CALL || kind == IS_RUNTIME_CALL) keep_call(activity, naming);
  else if (kind == IS_KERNEL || kind == IS_CONCURRENT_KERNEL) keep_kernel(activity, size);
  else if (kind == IS_COPY || kind == IS_PEER_COPY || kind == IS_MEMSET) keep_copy(activity);
  else if (kind == IS_GRAPH) keep_graph(activity);
  else if (kind == IS_WAIT) keep_wait(activity);
}

static struct record reading_of(clock_reading *clock) {
  struct record reading = {.kind = CLOCK};
  for (int tries = 0; tries < READINGS_TRIED; tries++) {
    reading.start = now();
    reading.value = clock();
    reading.end = now();
    if (reading.end - reading.start <= LONGEST_READING_NS) break;
  }
  return reading;
}

// nsys's clock has a rate of its own, so even the first buffer's calls need a reading from before them.
void spare_first_clock(clock_reading *clock) { keep_for_every_copy(reading_of(clock)); }

void spare_clock(clock_reading *clock) {
  if (keeps_spare() && may_record()) keep(reading_of(clock));
}

void spare_delivered(uint64_t until) {
  if (may_record()) keep((struct record){.kind = DELIVERED, .start = until});
}
