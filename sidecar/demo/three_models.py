"""Run three models on three threads and streams, all launching the same kernel. This needs only the NVIDIA driver.

With --no-gpu they only open their NVTX ranges.
"""

import ctypes
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from sidecar.demo.ranges import Ranges

LAYERS = {"detector": 7, "segmenter": 11, "tracker": 3}
ROUNDS = 20
FLOATS, BLOCK = 1 << 22, 256

# This PTX computes out[i] = in[i] * 1.5 + 1. The driver compiles it for whichever GPU is there.
LAYER = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry layer(.param .u64 source, .param .u64 result) {
    .reg .b32 %block, %width, %lane, %index;
    .reg .b64 %from, %to, %offset;
    .reg .f32 %value;
    mov.u32 %block, %ctaid.x;
    mov.u32 %width, %ntid.x;
    mov.u32 %lane, %tid.x;
    mad.lo.u32 %index, %block, %width, %lane;
    mul.wide.u32 %offset, %index, 4;
    ld.param.u64 %from, [source];
    ld.param.u64 %to, [result];
    add.u64 %from, %from, %offset;
    add.u64 %to, %to, %offset;
    ld.global.f32 %value, [%from];
    fma.rn.f32 %value, %value, 0f3FC00000, 0f3F800000;
    st.global.f32 [%to], %value;
    ret;
}
"""


class Gpu:
    def __init__(self) -> None:
        self._cuda = ctypes.CDLL("libcuda.so.1")
        self._call("cuInit", 0)
        self._context = self._make("cuDevicePrimaryCtxRetain", 0)
        self._call("cuCtxSetCurrent", self._context)
        self._layer = self._make("cuModuleGetFunction", self._make("cuModuleLoadData", LAYER), b"layer")

    def allocate(self, size: int) -> ctypes.c_void_p:
        return self._make("cuMemAlloc_v2", ctypes.c_size_t(size))

    def model(self, floats: int = FLOATS) -> Callable[[int], None]:
        """Make a function that runs some layers, on a stream and buffers of its own."""
        self._call("cuCtxSetCurrent", self._context)
        stream = self._make("cuStreamCreate", 1)
        buffers = [self.allocate(floats * 4) for _ in range(2)]

        def run(layers: int) -> None:
            arguments = (ctypes.c_void_p * 2)(*map(ctypes.addressof, buffers))
            for _ in range(layers):
                self._call(
                    "cuLaunchKernel", self._layer, floats // BLOCK, 1, 1, BLOCK, 1, 1, 0, stream, arguments, None
                )
            self._call("cuStreamSynchronize", stream)

        return run

    def _make(self, name: str, *arguments: object) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        self._call(name, ctypes.byref(handle), *arguments)
        return handle

    def _call(self, name: str, *arguments: object) -> None:
        if code := getattr(self._cuda, name)(*arguments):
            sys.exit(f"{name} failed with CUDA error {code}")


def main() -> None:
    gpu = None if "--no-gpu" in sys.argv else Gpu()
    ranges = Ranges()

    def serve(name: str) -> None:
        run = gpu.model() if gpu else lambda layers: time.sleep(layers / 1000)
        for _ in range(ROUNDS):
            with ranges.named(name):
                run(LAYERS[name])

    with ThreadPoolExecutor(len(LAYERS)) as pool:
        list(pool.map(serve, LAYERS))
    for name, layers in LAYERS.items():
        print(f"{name}: {ROUNDS} rounds, {layers * ROUNDS if gpu else 0} kernels")


if __name__ == "__main__":
    main()
