"""Make sure that nobody else is loading the GPU, since their work would be in our times."""

import time

from sidecar.capture.run import devices
from sidecar.capture.targets.base import Target
from sidecar.core.errors import SidecarError
from sidecar.core.host import driver, gpus
from sidecar.core.host.gpus import Gpu

QUIET = 0.1  # A desktop may keep a GPU this busy.
LOOKS = 3
LOOK_EVERY_S = 0.1
PATIENCE_S = 3  # The driver's figure still shows our own last trial for about a second.


def check(target: Target, *, may_share: bool) -> list[str]:
    """Give what the answer must say about it. A program that may use several GPUs usually takes only the first."""
    own = devices.settle(target, None) if driver.cuda_version() else []
    loaded = _loaded(own) if own else {}
    if own and own[0] in loaded and not may_share:
        raise SidecarError(
            f"GPU {own[0].number} is {loaded[own[0]]:.0%} busy with other work, which would spoil the times.",
            "Wait for it, give the command another GPU, or give --share-gpu to measure anyway.",
        )
    return [f"Others were loading GPU {gpu.number}, so the times may be wrong." for gpu in loaded]


def _loaded(own: list[Gpu]) -> dict[Gpu, float]:
    deadline = time.monotonic() + PATIENCE_S
    while True:
        loaded: dict[Gpu, float] = {}
        for _ in range(LOOKS):
            loaded |= {gpu: busy for gpu, (busy, _) in gpus.utilization(own).items() if busy > QUIET}
            time.sleep(LOOK_EVERY_S)
        if not loaded or time.monotonic() >= deadline:
            return loaded
