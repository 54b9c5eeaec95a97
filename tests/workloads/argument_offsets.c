// Check the recorder's own offsets of streams and events against NVIDIA's structures. Print each call that differs.
#include "../../sidecar/agent/native/recorder/arguments.c"

#include <cupti.h>
#include <stdio.h>

static const CUstream GIVEN_STREAM = (CUstream)0x7000;
static const CUevent HANDLE = (CUevent)0x9000;
static uint32_t last_id;

static struct named ask(const char *name, const void *arguments, uint32_t context) {
  learn_arguments(++last_id, name);
  return named_by(last_id, arguments, context);
}

static void expect(const char *name, const void *arguments, uint16_t stream, CUevent event) {
  struct named found = ask(name, arguments, 1);
  if (found.stream != stream || found.event != (uintptr_t)event) puts(name);
}

#define EXPECT(name, stream, event, ...) expect(#name, &(name##_params){__VA_ARGS__}, stream, event)

int main(void) {
  uint16_t own = number_of((uintptr_t)GIVEN_STREAM);
  EXPECT(cuLaunchKernel, own, NULL, .hStream = GIVEN_STREAM);
  EXPECT(cuLaunchKernel_ptsz, own, NULL, .hStream = GIVEN_STREAM);
  EXPECT(cuLaunchCooperativeKernel, own, NULL, .hStream = GIVEN_STREAM);
  EXPECT(cuLaunchKernelEx, own, NULL, .config = &(CUlaunchConfig){.hStream = GIVEN_STREAM});
  EXPECT(cuGraphLaunch, own, NULL, .hStream = GIVEN_STREAM);
  EXPECT(cuMemcpyAsync, own, NULL, .hStream = GIVEN_STREAM);
  EXPECT(cuMemcpyHtoDAsync_v2, own, NULL, .hStream = GIVEN_STREAM);
  EXPECT(cuMemcpyDtoHAsync_v2_ptsz, own, NULL, .hStream = GIVEN_STREAM);
  EXPECT(cuMemcpyDtoDAsync_v2, own, NULL, .hStream = GIVEN_STREAM);
  EXPECT(cuMemsetD8Async, own, NULL, .hStream = GIVEN_STREAM);
  EXPECT(cuMemsetD32Async, own, NULL, .hStream = GIVEN_STREAM);
  EXPECT(cuStreamSynchronize, own, NULL, .hStream = GIVEN_STREAM);
  EXPECT(cuStreamWaitEvent, own, HANDLE, .hStream = GIVEN_STREAM, .hEvent = HANDLE);
  EXPECT(cuEventRecord, own, HANDLE, .hStream = GIVEN_STREAM, .hEvent = HANDLE);
  EXPECT(cuEventRecordWithFlags, own, HANDLE, .hStream = GIVEN_STREAM, .hEvent = HANDLE);
  EXPECT(cuEventSynchronize, 0, HANDLE, .hEvent = HANDLE);
  EXPECT(cuMemcpyPeerAsync, 0, NULL, .hStream = GIVEN_STREAM);

  uint16_t legacy = ask("cuStreamSynchronize", &(CUstream){CU_STREAM_LEGACY}, 1).stream;
  uint16_t per_thread = ask("cuStreamSynchronize", &(CUstream){CU_STREAM_PER_THREAD}, 1).stream;
  EXPECT(cuStreamSynchronize, legacy, NULL, .hStream = NULL);
  EXPECT(cuStreamSynchronize_ptsz, per_thread, NULL, .hStream = NULL);
  if (legacy == per_thread) puts("the two default streams have one number");
  if (legacy == ask("cuStreamSynchronize", &(CUstream){NULL}, 2).stream) puts("two contexts share a default stream");

  for (uint64_t each = 1; each <= 100 * STREAMS; each++) number_of(each << 20);
  if (number_of(0x8000) || number_of((uintptr_t)GIVEN_STREAM) != own) puts("a full table gives wrong numbers");
}
