"""Check that there is enough free disk and memory to record. Running out of either can kill the workload."""

import contextlib
import math
import os
import time

from sidecar.agent.capture import Capture
from sidecar.agent.files import size_of
from sidecar.agent.memory import Memory
from sidecar.agent.tasks import ProfilerError
from sidecar.protocol import codes, layout
from sidecar.protocol.ledger import NO_LIMIT
from sidecar.protocol.messages import Plan

LOOK_EVERY_S = 0.25
MOST_SCRATCH_BYTES = 2 * 10**9  # This holds unless the user has said how much to record.
OF_FREE = 0.25  # The workload may need the rest of the free disk and memory, as for a checkpoint.
SAVED_PART = 10  # The saved stream has measured a twelfth of scratch, or less.
SCRATCH_SHARE = 0.8  # Saving takes the rest.
MEMORY_SHARE = 0.25  # An open window closes when less than this share of its memory need is left.
LEAST_MEMORY_BYTES = 64_000_000  # nsys takes up to this much to save its report.
LEAST_SPARE_BYTES = 4_000_000  # Events that come slowly take no memory, so these may always come between two looks.
# nsys writes 500 bytes for an event, and first queues as many in the workload's memory, with no bound of its own. The
# spare copy takes the rest.
EVENT_DISK_BYTES, EVENT_MEMORY_BYTES = 600, 600


class Headroom:
    def __init__(self, scratch: str, plan: Plan, memory: Memory) -> None:
        self._scratch, self._limits, self._memory = scratch, plan["limits"], memory
        self._most_bytes = MOST_SCRATCH_BYTES if plan["is_bounded"] else math.inf
        self._looked = 0.0
        self._allowed_bytes = math.inf
        self._memory_left, self._by_memory, self._counted = math.inf, math.inf, 0.0
        self.tightest = ""  # This says what gave the latest `most_events`.
        self.lack: ProfilerError | None = None

    def check(self) -> None:
        """Check the headroom before anything is recorded."""
        self.lack, self._counted = None, 0.0
        if lack := self._find_lack(1):
            raise ProfilerError(f"{lack}, so nothing was recorded.", lack.cause)

    def is_short(self) -> bool:
        """Say whether a recording must stop. The answer stays true until the next check."""
        if not self.lack and time.monotonic() - self._looked > LOOK_EVERY_S:
            self._looked, self.lack = time.monotonic(), self._find_lack(MEMORY_SHARE)
        return bool(self.lack)

    def most_events(self, so_far: int) -> int:
        """Give the number of events that a recording can reach without harm, even if they all come at once."""
        self.is_short()
        by_disk = self._allowed_bytes * SCRATCH_SHARE / EVENT_DISK_BYTES
        by_memory = self._most_by_memory(so_far)
        if by_disk < by_memory:
            self.tightest = (
                f"The records would have outgrown the {self._allowed_bytes / 10**6:.0f} MB allowed in scratch"
            )
        else:
            self.tightest = f"Records came too fast for the {self._memory_left / 10**6:.0f} MB of memory that were left"
        return int(min(by_disk, by_memory, NO_LIMIT))

    def _most_by_memory(self, so_far: int) -> float:
        if time.monotonic() - self._counted > LOOK_EVERY_S and (left := self._memory.left()) is not None:
            held = self._memory.profilers_heap()
            spare = max(LEAST_SPARE_BYTES, (left + held) * OF_FREE - held) if held < left else 0
            self._counted, self._memory_left = time.monotonic(), left
            self._by_memory = so_far + spare / EVENT_MEMORY_BYTES
        return self._by_memory

    def is_disarmed(self) -> bool:
        return os.path.exists(os.path.join(self._scratch, layout.DISARMED))

    def is_all_but_full(self) -> bool:
        """Say whether the disk is well past the point at which a recording stops."""
        with contextlib.suppress(OSError):
            return self._free() < layout.LEAST_FREE_BYTES / 5
        return False

    def _free(self) -> int:
        disk = os.statvfs(self._scratch)
        return disk.f_bavail * disk.f_frsize

    def report_cut_short(self, capture: Capture) -> None:
        if self.lack:
            capture.report(codes.WINDOW_CUT_SHORT, f"{self.lack}, so the recording stopped early.")

    def _find_lack(self, share: float) -> ProfilerError | None:
        if self.is_disarmed():
            return ProfilerError("The pod was disarmed", codes.DISARMED)
        return self._lack_of_disk(share) or self._lack_of_memory(share)

    def _lack_of_disk(self, share: float) -> ProfilerError | None:
        free, used = self._free(), size_of(self._scratch)
        if free < layout.LEAST_FREE_BYTES * max(share, 0.5) + used / SAVED_PART:
            return ProfilerError(f"Scratch had only {free // 10**6} MB free", codes.DISK_FULL)
        own_limit = self._limits["scratch_bytes"] if self._limits else math.inf
        allowed = self._allowed_bytes = min(self._most_bytes, own_limit, (free + used) * OF_FREE)
        if used > allowed * SCRATCH_SHARE:
            message = f"Scratch held {used // 10**6} MB of the {allowed / 10**6:.0f} MB allowed"
            return ProfilerError(message, codes.DISK_FULL)
        return None

    def _lack_of_memory(self, share: float) -> ProfilerError | None:
        if (left := self._memory.left()) is None:
            return None
        needed = self._limits["memory_bytes"] if self._limits else LEAST_MEMORY_BYTES
        if left < needed * (share if self._limits else max(share, 0.5)):
            words = f"The workload had {left // 10**6} MB of memory left, and recording may take {needed // 10**6} MB"
            return ProfilerError(words, codes.LOW_MEMORY)
        return None
