// Pass NVTX's ranges and marks on to nsys while the gate is open, and count the ranges that mark steps.
//
// Pushes and pops need not pair across a change of the gate: nsys ignores a pop that has no push, and the report leaves
// out what lies outside the recording.
#include "escort.h"

#include <ctype.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

// These are NVTX's own numbers for its tables and its calls.
enum { CALLBACKS = 1, CORE = 1, DOMAINS = 5, MOST_CALLS = 16 };
enum { MARK_EX = 1, MARK_A, MARK_W, START_EX, START_A, START_W, END, PUSH_EX, PUSH_A, PUSH_W, POP, NAME_THREAD_A = 14 };
enum { DOMAIN_MARK = 1, DOMAIN_START, DOMAIN_END, DOMAIN_PUSH, DOMAIN_POP };
enum { REGISTER_A = 10, REGISTER_W, CREATE_A, CREATE_W };
enum { REMEMBERED = 1024 };

struct attributes { uint16_t version, size; char colour_and_payload[28]; int32_t message_type; const void *message; };
struct callbacks { size_t size; int (*table_of)(int module, void ****table, unsigned *size); };

// Each of these calls takes at most two pointers or numbers, and gives at most one.
typedef uint64_t call(const void *, const void *);
static call *_Atomic theirs[DOMAINS + 1][MOST_CALLS];
static struct { const void *_Atomic handle; _Atomic uint64_t family; } registered[REMEMBERED];
static _Atomic int nudges_due;

// nsys writes what it holds only when an event comes, and at most about ten times a second. So a process that has gone
// quiet makes two more events, a tick apart. They name our own thread, which adds nothing to the timeline.
enum { NUDGES = 2 };

static uint64_t pass_on(int module, int id, const void *first, const void *second) {
  uint64_t result = theirs[module][id](first, second);
  if (nudges_due != NUDGES) nudges_due = NUDGES;
  return result;
}

int tick_nvtx(const void *unused) {
  if (!nudges_due || !theirs[CORE][NAME_THREAD_A]) return 0;
  nudges_due--;
  theirs[CORE][NAME_THREAD_A]((void *)syscall(SYS_gettid), THREAD_NAME);
  return 0;
}

// `step 1` and `step 2` are one family. A name that does not speak of a step has none, which is 0.
static uint64_t family_of(const char *text) {
  if (!text || !(strcasestr(text, "step") || strcasestr(text, "iter"))) return 0;
  if (strstr(text, ", op_id = ")) return 0;  // The probe has PyTorch name its operators so, in a few steps only.
  uint64_t hash = 1;
  for (; *text; text++)
    if (!isdigit((unsigned char)*text)) hash = hash * 131 + (unsigned char)*text;
  return hash | 1;
}

static size_t place_of(const void *handle) { return ((uintptr_t)handle * 0x9e3779b97f4a7c15 >> 40) % REMEMBERED; }

static uint64_t family_in(struct message message) {
  if (message.type == ASCII) return family_of(message.content);
  size_t place = place_of(message.content);
  bool is_known = message.type == REGISTERED && registered[place].handle == message.content;
  return is_known ? registered[place].family : 0;
}

static uint64_t begin(int module, int id, struct message message, const void *first, const void *second) {
  note_fork_at_work();
  bool is_admitted = admit(1);
  uint64_t family = ledger->counts_steps ? family_in(message) : 0;
  if (family) count_name(OF_RANGE, family);
  return is_admitted ? pass_on(module, id, first, second) : 0;
}

static uint64_t finish(int module, int id, const void *first, const void *second) {
  return may_record() ? pass_on(module, id, first, second) : 0;
}

// Each call of the module for domains takes the domain first.
static const void *domain_in(int module, const void *first) { return module == DOMAINS ? first : NULL; }

static uint64_t start(int module, int id, struct message message, const void *first, const void *second) {
  uint64_t range = begin(module, id, message, first, second);
  if (range) spare_start(domain_in(module, first), message, range);
  return range;
}

static uint64_t push(int module, int id, struct message message, const void *first, const void *second) {
  uint64_t depth = begin(module, id, message, first, second);
  spare_push(domain_in(module, first), message);
  return depth;
}

static struct message message_in(const struct attributes *given) {
  return given ? (struct message){given->message_type, given->message} : NO_MESSAGE;
}
static struct message plain(const char *text) { return (struct message){ASCII, text}; }
static struct message wide(const void *text) { return (struct message){WIDE, text}; }

static uint64_t mark_ex(const void *given) { return begin(CORE, MARK_EX, NO_MESSAGE, given, NULL); }
static uint64_t mark_w(const void *text) { return begin(CORE, MARK_W, NO_MESSAGE, text, NULL); }
static uint64_t start_ex(const void *given) { return start(CORE, START_EX, message_in(given), given, NULL); }
static uint64_t start_a(const char *text) { return start(CORE, START_A, plain(text), text, NULL); }
static uint64_t start_w(const void *text) { return start(CORE, START_W, wide(text), text, NULL); }
static uint64_t push_ex(const void *given) { return push(CORE, PUSH_EX, message_in(given), given, NULL); }
static uint64_t push_a(const char *text) { return push(CORE, PUSH_A, plain(text), text, NULL); }
static uint64_t push_w(const void *text) { return push(CORE, PUSH_W, wide(text), text, NULL); }

static uint64_t mark_a(const char *text) {
  spare_mark(text);
  return begin(CORE, MARK_A, NO_MESSAGE, text, NULL);
}
static uint64_t end(const void *id) {
  if (!id) return 0;
  spare_end(NULL, (uintptr_t)id);
  return finish(CORE, END, id, NULL);
}
static uint64_t pop(void) {
  spare_pop(NULL);
  return finish(CORE, POP, NULL, NULL);
}

static uint64_t domain_mark(const void *domain, const void *given) {
  return begin(DOMAINS, DOMAIN_MARK, NO_MESSAGE, domain, given);
}
static uint64_t domain_start(const void *domain, const void *given) {
  return start(DOMAINS, DOMAIN_START, message_in(given), domain, given);
}
static uint64_t domain_end(const void *domain, const void *id) {
  if (!id) return 0;
  spare_end(domain, (uintptr_t)id);
  return finish(DOMAINS, DOMAIN_END, domain, id);
}
static uint64_t domain_push(const void *domain, const void *given) {
  return push(DOMAINS, DOMAIN_PUSH, message_in(given), domain, given);
}
static uint64_t domain_pop(const void *domain) {
  spare_pop(domain);
  return finish(DOMAINS, DOMAIN_POP, domain, NULL);
}

static const void *create(int id, struct message name) {
  const void *handle = (void *)theirs[DOMAINS][id](name.content, NULL);
  spare_domain(handle, name);
  return handle;
}
static const void *create_a(const char *name) { return create(CREATE_A, plain(name)); }
static const void *create_w(const void *name) { return create(CREATE_W, wide(name)); }

static const void *register_w(const void *domain, const void *text) {
  const void *handle = (void *)theirs[DOMAINS][REGISTER_W](domain, text);
  spare_registered(handle, wide(text));
  return handle;
}

// nsys keeps each registered name, which a job that numbers its ranges would pay for until it ends.
static const void *register_a(const void *domain, const char *text) {
  if (ledger->is_finished) return NULL;
  const void *handle = (void *)theirs[DOMAINS][REGISTER_A](domain, text);
  spare_registered(handle, plain(text));
  uint64_t family = ledger->counts_steps ? family_of(text) : 0;
  if (family) {
    registered[place_of(handle)].family = family;
    registered[place_of(handle)].handle = handle;
  }
  return handle;
}

// Each library that was built with NVTX has its own tables, which nsys has just filled.
void intercept_nvtx(const void *exported) {
  static void *const ours[][MOST_CALLS] = {
      [CORE] = {[MARK_EX] = mark_ex, mark_a, mark_w, start_ex, start_a, start_w, end, push_ex, push_a, push_w, pop},
      [DOMAINS] = {[DOMAIN_MARK] = domain_mark, domain_start, domain_end, domain_push, domain_pop,
                   [REGISTER_A] = register_a, register_w, create_a, create_w},
  };
  const struct callbacks *callbacks = ((const struct callbacks *(*)(uint32_t))exported)(CALLBACKS);
  for (int module = CORE; callbacks && module <= DOMAINS; module += DOMAINS - CORE) {
    void ***table;
    unsigned size;
    if (!callbacks->table_of(module, &table, &size)) continue;
    for (unsigned id = 0; id < size && id < MOST_CALLS; id++) {
      if (!table[id] || !*table[id]) continue;
      theirs[module][id] = *table[id];
      if (ours[module][id]) *table[id] = ours[module][id];
    }
  }
  start_ticking();
}
