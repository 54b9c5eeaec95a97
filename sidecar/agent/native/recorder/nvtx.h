// Declare what the parts that record NVTX ranges share.
#include "recorder.h"

#include <stddef.h>

// NVTX lets a tool choose the handles of domains and registered strings. The program only gives them back. 0 is none.
typedef uint64_t handle;

// A piece of NVTX's payload extension, which is nvtxPayloadData_t there.
struct payload {
  uint64_t schema;
  size_t size;
  const char *bytes;
};

// nvtx_handles.c
const char *keep_text(const char *text);
handle handle_of(const char *text);
uint64_t name_id_of_handle(handle given);

// nvtx_payloads.c
struct schema;
uint64_t register_schema(handle domain, const struct schema *schema);
uint64_t name_id_in_payloads(handle domain, const struct payload *payloads, size_t count, uint64_t otherwise);
uint64_t name_id_of_unread_payloads(handle domain, const struct payload *payloads, size_t count);
