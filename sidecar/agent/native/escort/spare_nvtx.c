// Put the NVTX ranges that nsys is given into the spare copy. The handles of domains and strings are nsys's own.
#include "spare.h"

#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static uint32_t thread_id(void) {
  static __thread uint32_t id;
  if (!id) id = syscall(SYS_gettid);
  return id;
}

static const char *text_of(struct message message, struct text *room) {
  if (message.type != ASCII && message.type != WIDE) return NULL;
  return as_name(message.content, message.type == WIDE ? UTF32 : UTF8, SIZE_MAX, room);
}

static uint64_t name_of(struct message message) {
  if (message.type == REGISTERED) return id_of(OF_REGISTERED, (uintptr_t)message.content);
  struct text room;
  return keep_name(text_of(message, &room));
}

static void keep_edge(enum kind kind, const void *domain, struct message message, uint64_t id) {
  if (!keeps_spare() || !may_record()) return;
  struct record record = {.kind = kind, .thread = thread_id(), .end = id};
  record.name = name_of(message);
  record.value = id_of(OF_DOMAIN, (uintptr_t)domain);
  record.start = now();
  keep(record);
}

void spare_push(const void *domain, struct message message) { keep_edge(PUSH, domain, message, 0); }

void spare_pop(const void *domain) { keep_edge(POP, domain, NO_MESSAGE, 0); }

void spare_start(const void *domain, struct message message, uint64_t id) { keep_edge(START, domain, message, id); }

void spare_end(const void *domain, uint64_t id) { keep_edge(END, domain, NO_MESSAGE, id); }

// The format has no marks. Those of sidecar's probe, which protocol/labels.py defines, become ranges that end at once.
void spare_mark(const char *text) {
  static const char prefix[] = "sidecar: ";
  if (!text || strncmp(text, prefix, sizeof prefix - 1)) return;
  spare_push(NULL, (struct message){ASCII, text});
  spare_pop(NULL);
}

// Some programs register a name again for each range, and nsys gives them the same handle.
static void keep_handle(uint64_t id, struct message message) {
  struct text room;
  if (!is_fork() && is_new_to_copy(id)) keep_text(id, text_of(message, &room), keep_for_every_copy);
}

void spare_domain(const void *handle, struct message name) { keep_handle(id_of(OF_DOMAIN, (uintptr_t)handle), name); }

void spare_registered(const void *handle, struct message text) {
  keep_handle(id_of(OF_REGISTERED, (uintptr_t)handle), text);
}
