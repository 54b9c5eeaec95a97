// Declare what the recorder's parts share. ARCHITECTURE.md describes the design.
// protocol/records.py repeats `struct shared` and the enums for the agent and the reader.
#include "../common/records.h"

enum { FORMAT = 1, SLOTS = 1 << 18, CALL_IDS = 2048, MOST_ACCEPTED = 64 };
enum outcome {
  RECORDED, NO_CUPTI, UNSAFE_CUPTI, OTHER_SUBSCRIBER, CUPTI_FAILED, GAVE_WAY, ABANDONED, EXITED,
  NO_VERSION = 10, UNGUARDED, NOT_PERMITTED, OVERFLOWED, NEVER_CALM
};

// This is a row of protocol/cupti_versions.py.
struct accepted { uint32_t first, last, stays_on; };

// The process and the agent both map this. Its pages take memory only while a window is open.
struct shared {
  // The agent writes these. `command` counts up, and is odd while a window should be open.
  _Atomic uint32_t command, heartbeat;
  _Atomic uint64_t tail;
  char kit_cupti[1024];
  // The process writes these. `answered` is the last command that it has carried out.
  _Atomic uint32_t format, uses_cuda, answered, outcome, cupti_error, cupti_version;
  _Atomic uint64_t head, dropped;
  // The agent writes this before its first command.
  struct accepted accepted[MOST_ACCEPTED];
  _Alignas(4096) struct record ring[SLOTS];
};

// Each file calls only those above it here, and control.c, which is the top, calls them all.

// ring.c
extern struct shared *_Atomic shared;
int create_shared(void);
bool join(void);
bool is_recording(void);
uint64_t name_id(const char *text);
void name_thread(uint32_t id, const char *name);
void append(struct record record);
void append_from_thread(struct record record);

// arguments.c
struct named { uint16_t stream; uint64_t event; };  // Each is 0 if the call names none.
void learn_arguments(uint32_t id, const char *name);
void forget_streams(void);
struct named named_by(uint32_t id, const void *arguments, uint32_t context);

// pause.c
enum effect { NO_EFFECT, MAKES_WORK, MAY_BLOCK, SETS_UP, LAUNCHES_GRAPH, CHANGES_GRAPH, EFFECTS };
void forget_calls(void);
void restore_turns(void);
void enter_call(enum effect effect);
void leave_call(void);
bool pause_calls(void);
void resume_calls(void);

// other_threads.c
bool await_threads(uint64_t limit);

// unseen_loads.c
void note_seen_thread(void);
bool await_unseen_loads(void);

// pause_cupti.c
bool can_pause_cupti(void *library);
bool pause_cupti(void);
void resume_cupti(void);

// give_way.c
extern _Atomic bool holds_cupti;
extern _Atomic int holding_off;
void hold_off(void);
void intercept_subscribers(void *cupti);

// devices.c
void await_contexts(void);
void describe_devices(void);

// cupti.c
enum outcome load_cupti(void);
enum outcome start_cupti(bool is_cuda_starting);
void flush_cupti(bool all);
void stop_cupti(bool patiently, bool may_switch_off);
bool is_switched_on(void);
bool is_subscribed(void);
void unsubscribe(void);
