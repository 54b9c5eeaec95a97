// Pass records to the agent through a ring in shared memory. A full ring drops records, and never blocks the workload.
// No descriptor is used after the start, because a program may close ours and reuse its number.
#include "recorder.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

enum { CLOSE_ON_EXEC = 1, AGENT_LIMIT_MS = 1000, NAMES_REMEMBERED = 8192 };

struct shared *_Atomic shared;
static _Atomic bool has_tried;
static uint32_t pid;
static pthread_mutex_t joining = PTHREAD_MUTEX_INITIALIZER, writing = PTHREAD_MUTEX_INITIALIZER;
static _Atomic uint64_t sent_names[NAMES_REMEMBERED];
static __thread struct { uint32_t id, named_in; const char *name; bool is_writing, has_lost; } self;

// A forked child must not write to its parent's ring. It gets one of its own if it ever needs one.
static void after_fork(void) {
  struct shared *parents = atomic_exchange(&shared, NULL);
  if (parents) munmap(parents, sizeof *parents);
  joining = writing = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  memset((void *)sent_names, 0, sizeof sent_names);
  self.id = self.named_in = 0;
  has_tried = false;
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, after_fork); }

int create_shared(void) {
  int memory = syscall(SYS_memfd_create, "gpu-sidecar-ring", CLOSE_ON_EXEC);
  if (memory < 0) return -1;
  struct shared *mapped = MAP_FAILED;
  if (!ftruncate(memory, sizeof *mapped))
    mapped = mmap(NULL, sizeof *mapped, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
  if (mapped == MAP_FAILED) return close(memory), -1;
  pid = getpid();
  mapped->format = FORMAT;
  shared = mapped;
  return memory;
}

// Hand the ring to the agent. It hangs up once it has said whether a window is open, so nothing early is missed.
static void send_ring(int agent) {
  int memory = create_shared();
  if (memory < 0) return;
  union { struct cmsghdr header; char bytes[CMSG_SPACE(sizeof memory)]; } rights = {
      {.cmsg_len = CMSG_LEN(sizeof memory), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
  memcpy(CMSG_DATA(&rights.header), &memory, sizeof memory);
  struct msghdr message = {
      .msg_iov = &(struct iovec){"r", 1}, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights};
  if (sendmsg(agent, &message, MSG_NOSIGNAL) == 1) poll(&(struct pollfd){agent, POLLIN, 0}, 1, AGENT_LIMIT_MS);
  close(memory);
}

bool join(void) {
  if (has_tried || self.is_writing) return shared;
  int error = errno, cancelling;
  self.is_writing = true;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
  pthread_mutex_lock(&joining);
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  const char *path = getenv("GPU_SIDECAR_RECORDER");
  if (!has_tried && !shared && path && strlen(path) < sizeof address.sun_path) {
    int agent = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    strcpy(address.sun_path, path);
    if (agent >= 0 && !connect(agent, (struct sockaddr *)&address, sizeof address)) send_ring(agent);
    if (agent >= 0) close(agent);
  }
  has_tried = true;
  pthread_mutex_unlock(&joining);
  pthread_setcancelstate(cancelling, NULL);
  self.is_writing = false;
  errno = error;
  return shared;
}

bool is_recording(void) { return join() && shared->command & 1; }

// A signal handler that interrupts a write loses its own record, where it would otherwise deadlock.
static bool try_write(struct record record) {
  if (self.is_writing) return false;
  self.is_writing = true;
  pthread_mutex_lock(&writing);
  uint64_t head = shared->head;
  bool fits = head - shared->tail < SLOTS;
  if (fits) {
    record.pid = pid;
    shared->ring[head % SLOTS] = record;
    atomic_store_explicit(&shared->head, head + 1, memory_order_release);
  }
  pthread_mutex_unlock(&writing);
  self.is_writing = false;
  return fits;
}

void append(struct record record) {
  if (!try_write(record)) shared->dropped++;
}

// Records name things by a hash. The text is sent once in each window, or again if another has taken its place here.
uint64_t name_id(const char *text) {
  if (!text) return 0;
  uint64_t id = hash_of(text), in_this_window = id + (shared->command + 1) / 2;
  _Atomic uint64_t *sent = &sent_names[(id >> 1) % NAMES_REMEMBERED];
  if (*sent == in_this_window) return id;
  size_t length = strnlen(text, LONGEST_TEXT), size = sizeof((struct record){0}.text);
  bool is_whole = true;
  for (size_t at = 0; is_whole && at <= length; at += size) {  // The last piece holds a NUL.
    struct record piece = {.kind = TEXT, .detail = at / size, .name = id, .text = {0}};
    memcpy(piece.text, text + at, length - at < size ? length - at : size);
    is_whole = try_write(piece);
  }
  if (is_whole) *sent = in_this_window;
  return id;
}

static uint32_t thread_id(void) { return self.id ? self.id : (self.id = syscall(SYS_gettid)); }

// A thread usually names itself long before a window, so the name must last.
void name_thread(uint32_t id, const char *name) {
  if (id == thread_id() || id == (uint32_t)pthread_self()) self.name = name, self.named_in = 0;
}

void append_from_thread(struct record record) {
  record.thread = thread_id();
  if (self.named_in != shared->command) {
    char own[17] = "";
    if (!self.name) prctl(PR_GET_NAME, own);
    self.named_in = shared->command;
    append((struct record){.kind = THREAD, .thread = record.thread, .name = name_id(self.name ? self.name : own)});
  }
  record.flags |= self.has_lost ? AFTER_LOSS : 0;  // The reader can no longer pair this thread's pushes and pops.
  if ((self.has_lost = !try_write(record))) shared->dropped++;
}
