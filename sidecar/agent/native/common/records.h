// Define the records of report.live, which the recorder writes and the escort keeps as a spare copy.
// protocol/records.py describes them, and repeats them for the agent and the reader.
#pragma once
#include "common.h"

enum { LONGEST_TEXT = 4096 };
enum kind {
  TEXT = 1, NOTE, KERNEL, COPY, MEMSET, CALL, PUSH, POP, START, END, THREAD, DEVICE, DELIVERED, EVENT, GRID, SM_COUNT,
  CLOCK, GRAPH, STREAM
};
enum flag { AFTER_LOSS = 1, PAGEABLE = 2, OF_DRIVER = 4 };

struct record {
  uint8_t kind, flags;
  uint16_t detail;
  uint32_t pid;
  uint64_t name;
  union {
    struct { uint32_t thread, correlation; uint64_t start, end, value; };
    char text[32];
  };
};

// text.c
struct text {
  char bytes[LONGEST_TEXT];
};
enum { UTF8 = 1, UTF16 = 2, UTF32 = 4 };  // Each is the size of its code unit.
const char *as_name(const void *units, size_t unit_size, size_t most_units, struct text *room);
uint64_t hash_of(const char *text);
