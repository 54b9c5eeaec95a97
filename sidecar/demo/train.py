"""Imitate a training loop that reads its results back one at a time. With --fixed it reads them all at once.

This needs only the NVIDIA driver, so its "layers" are one simple kernel.
"""

import ctypes
import sys

from sidecar.demo.ranges import Ranges
from sidecar.demo.three_models import Gpu

STEPS, LAYERS, BATCH = 30, 40, 512


def main() -> None:
    gpu, cuda = Gpu(), ctypes.CDLL("libcuda.so.1")
    model, size = gpu.model(floats=1 << 25), ctypes.c_size_t
    on_gpu, scores = gpu.allocate(4 * BATCH), (ctypes.c_float * BATCH)()
    ranges = Ranges()
    for _ in range(STEPS):
        with ranges.named("step"):
            model(LAYERS)
            if "--fixed" in sys.argv:
                cuda.cuMemcpyDtoH_v2(scores, on_gpu, size(4 * BATCH))
            else:
                for _ in range(BATCH):
                    cuda.cuMemcpyDtoH_v2(scores, on_gpu, size(4))  # This is what PyTorch's .item() does.


if __name__ == "__main__":
    main()
