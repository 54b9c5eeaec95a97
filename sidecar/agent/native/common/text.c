// Turn a program's text into a name: UTF-8 that fits a recording, and that differs wherever the texts differ.
#include "records.h"

#include <stdio.h>
#include <string.h>

// A text that is too long keeps its start, and ends in a hash of the whole.
#define HASH_SUFFIX "... %016llx"
enum { SUFFIX_BYTES = sizeof "... 0123456789abcdef", LONGEST_CHARACTER = 4 };
enum { HIGH_SURROGATE = 0xd800, LOW_SURROGATE = 0xdc00, SURROGATE_BITS = 10 };
static const uint64_t FNV_START = 0xcbf29ce484222325, FNV_PRIME = 0x100000001b3;

// This is 64-bit FNV-1a. It is never 0, which stands for no name.
uint64_t hash_of(const char *text) {
  uint64_t hash = FNV_START;
  for (int at = 0; at < LONGEST_TEXT && text[at]; at++) hash = (hash ^ (unsigned char)text[at]) * FNV_PRIME;
  return hash | 1;
}

// A packed payload may hold its text at any address, so this copies.
static uint32_t unit_at(const char *units, size_t unit_size, size_t index) {
  uint32_t unit = 0;
  memcpy(&unit, units + index * unit_size, unit_size);
  return unit;
}

static bool is_surrogate(uint32_t unit, uint32_t kind) { return unit >> SURROGATE_BITS == kind >> SURROGATE_BITS; }

// The C library would convert by the workload's locale, which is often plain C.
static int encode(uint32_t character, unsigned char bytes[static LONGEST_CHARACTER]) {
  static const unsigned char leading_bits[] = {0x00, 0xc0, 0xe0, 0xf0};
  int following = (character > 0x7f) + (character > 0x7ff) + (character > 0xffff);
  for (int at = following; at > 0; at--) {
    bytes[at] = 0x80 | (character & 0x3f);
    character >>= 6;
  }
  bytes[0] = leading_bits[following] | character;
  return following + 1;
}

// The text ends at a zero, or after `most_units`. The result is either `units` itself or lies in `room`.
const char *as_name(const void *units, size_t unit_size, size_t most_units, struct text *room) {
  if (!units) {
    return NULL;
  }
  size_t fitting = most_units < sizeof room->bytes ? most_units : sizeof room->bytes;
  if (unit_size == UTF8 && strnlen(units, fitting) < fitting) {
    return units;
  }
  size_t length = 0;
  uint64_t hash = FNV_START;
  for (size_t at = 0; at < most_units; at++) {
    uint32_t character = unit_at(units, unit_size, at);
    if (!character) {
      break;
    }
    if (unit_size == UTF16 && is_surrogate(character, HIGH_SURROGATE) && at + 1 < most_units) {
      uint32_t low = unit_at(units, unit_size, at + 1);
      if (is_surrogate(low, LOW_SURROGATE)) {
        character = 0x10000 + ((character - HIGH_SURROGATE) << SURROGATE_BITS) + (low - LOW_SURROGATE);
        at++;
      }
    }
    unsigned char bytes[LONGEST_CHARACTER] = {character};
    int count = unit_size == UTF8 ? 1 : encode(character, bytes);
    for (int each = 0; each < count; each++) {
      hash = (hash ^ bytes[each]) * FNV_PRIME;
      if (length < sizeof room->bytes) {
        room->bytes[length++] = bytes[each];
      }
    }
  }
  if (length < sizeof room->bytes) {
    room->bytes[length] = 0;
  } else {
    snprintf(room->bytes + length - SUFFIX_BYTES, SUFFIX_BYTES, HASH_SUFFIX, (unsigned long long)hash);
  }
  return room->bytes;
}
