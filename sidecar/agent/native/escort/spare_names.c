// Give the spare copy the texts to which its records refer, each once.
#include "spare.h"

#include <string.h>

enum { NAMES_REMEMBERED = 8192 };
static const uint64_t GOLDEN_RATIO = 0x9e3779b97f4a7c15;

static uint64_t mixed(uint64_t number) {
  uint64_t product = number * GOLDEN_RATIO;
  return product ^ product >> 32;
}

// Ids are odd, as the recorder's are. Nothing, which is 0, has none.
uint64_t id_of(enum source source, uint64_t identity) {
  if (!identity) return 0;
  uint64_t origin = (uint64_t)own->pid << 8 | source;
  return mixed(mixed(origin) ^ mixed(identity)) | 1;
}

// An id counts as new again once another has taken its place here, and its text is then repeated.
bool is_new_to_copy(uint64_t id) {
  static _Atomic uint64_t seen[NAMES_REMEMBERED];
  _Atomic uint64_t *place = &seen[(id >> 1) % NAMES_REMEMBERED];
  uint64_t in_this_copy = id + ledger->spare_number;
  if (*place == in_this_copy) return false;
  *place = in_this_copy;
  return true;
}

void keep_text(uint64_t id, const char *text, void (*keeping)(struct record)) {
  if (!id || !text) return;
  size_t length = strnlen(text, LONGEST_TEXT);
  size_t size = sizeof((struct record){0}.text);
  for (size_t at = 0; at <= length; at += size) {  // The last piece holds a NUL.
    struct record piece = {.kind = TEXT, .detail = at / size, .name = id, .text = {0}};
    memcpy(piece.text, text + at, length - at < size ? length - at : size);
    keeping(piece);
  }
}

uint64_t keep_name(const char *text) {
  if (!text) return 0;
  uint64_t id = hash_of(text);
  if (is_new_to_copy(id)) keep_text(id, text, keep);
  return id;
}
