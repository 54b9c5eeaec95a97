// Stand in the calls of NVTX's extension for payloads. Their ranges go into the spare copy too, where they have no name.
//
// nsys is told that the string handles in payloads are plain addresses. Its importer fails on a handle that it does not
// know, and drops the events that follow, kernels too. XLA's payloads have such handles. We read no payload, so all
// that is lost is a tooltip's text in Nsight.
#include "../common/payloads.h"
#include "escort.h"

#include <stdlib.h>

enum { REGISTER_SCHEMA = 0, PUSH = 3, POP, START, END, SLOTS };
enum { ADDRESS = 23, LAST_MARK_OF_AN_EMPTY_SLOT = 3 };

typedef uint64_t registering(const void *domain, const struct schema *schema);
typedef uint64_t ranging(const void *domain, const void *payloads, size_t count);
typedef void ending(const void *domain, uint64_t id, const void *payloads, size_t count);
static void *_Atomic theirs[SLOTS];

static size_t count_entries(const struct schema *schema) {
  if (schema->given_fields & HAS_ENTRY_COUNT) return schema->entry_count;
  size_t count = 0;
  while (schema->entries[count].type) count++;
  return count;
}

static uint64_t register_schema(const void *domain, const struct schema *schema) {
  registering *their_register_schema = theirs[REGISTER_SCHEMA];
  if (!schema || !(schema->given_fields & HAS_ENTRIES) || !schema->entries) return their_register_schema(domain, schema);
  size_t count = count_entries(schema);
  struct entry *entries = calloc(count + 1, sizeof *entries);
  if (!entries) return their_register_schema(domain, schema);
  for (size_t at = 0; at < count; at++) {
    entries[at] = schema->entries[at];
    bool is_name = (entries[at].flags & ROLE) == MESSAGE;
    if (entries[at].type == REGISTERED_STRING && !is_name) entries[at].type = ADDRESS;
  }
  struct schema changed = *schema;
  changed.entries = entries;
  uint64_t id = their_register_schema(domain, &changed);
  free(entries);  // NVTX lets a program free its schema once it is registered.
  return id;
}

static uint64_t push(const void *domain, const void *payloads, size_t count) {
  uint64_t depth = ((ranging *)theirs[PUSH])(domain, payloads, count);
  spare_push(domain, NO_MESSAGE);
  return depth;
}

// NCCL closes its ranges by this, though it opens them by the core's calls.
static uint64_t pop(const void *domain, const void *payloads, size_t count) {
  spare_pop(domain);
  return ((ranging *)theirs[POP])(domain, payloads, count);
}

static uint64_t start(const void *domain, const void *payloads, size_t count) {
  uint64_t id = ((ranging *)theirs[START])(domain, payloads, count);
  if (id) spare_start(domain, NO_MESSAGE, id);
  return id;
}

static void end(const void *domain, uint64_t id, const void *payloads, size_t count) {
  spare_end(domain, id);
  ((ending *)theirs[END])(domain, id, payloads, count);
}

// nsys has just filled this extension's slots.
void intercept_payloads(const struct extension *extension) {
  static void *const ours[SLOTS] = {[REGISTER_SCHEMA] = register_schema, [PUSH] = push, pop, start, end};
  if (!is_for_payloads(extension)) return;
  const struct segment *segment = &extension->segments[0];
  for (size_t id = 0; id < segment->slot_count && id < SLOTS; id++) {
    void **slot = &segment->slots[id];
    if (!ours[id] || (uintptr_t)*slot <= LAST_MARK_OF_AN_EMPTY_SLOT || *slot == ours[id]) continue;
    theirs[id] = *slot;
    *slot = ours[id];
  }
}
