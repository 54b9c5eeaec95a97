"""Hold the GPUs' counters for a capture, by taking our turn in the queue and, if asked, pausing DCGM."""

import os

from sidecar.core.console import say
from sidecar.core.host import dcgm, locks, ranks
from sidecar.core.host.gpus import Gpu
from sidecar.core.settings.profile import Profile


class Hold:
    def __init__(self) -> None:
        self._locks: list[int] = []
        self._pause: dcgm.Pause | None = None

    def take(self, gpus: list[Gpu], profile: Profile) -> None:
        rank = ranks.current()
        self._locks = locks.acquire(gpus, profile.queue_timeout, rank.job if rank else None)
        way = dcgm.running()
        in_the_way = any(gpu.generation < dcgm.SHARES_COUNTERS for gpu in gpus)
        if way == "embedded" and (in_the_way or profile.pause_dcgm):
            say(f"dcgm-exporter runs here with its own engine, which cannot be paused. {dcgm.ASK_ADMINISTRATOR}")
        elif profile.pause_dcgm and way:
            self._pause = dcgm.Pause()
            say(
                "DCGM's profiling is paused for this capture."
                if self._pause.took_effect
                else "DCGM needs no pause here."
            )
        elif way and in_the_way:
            say("DCGM runs here, and may hold the counters. --pause-dcgm pauses it for the capture.")

    def descriptors(self) -> list[int]:
        """List the descriptors with which a child process keeps the hold after we have gone."""
        return self._locks + ([self._pause.pipe.fileno()] if self._pause else [])

    def release(self) -> None:
        if self._pause:
            self._pause.end()
        while self._locks:
            os.close(self._locks.pop())
        self._pause = None

    def hand_over(self) -> None:
        """Close our copies, and leave the ending to whoever inherited them."""
        if self._pause:
            self._pause.pipe.close()
        self._pause = None
        self.release()


class Holds:
    """This keeps one hold for each workload of a command."""

    def __init__(self) -> None:
        self._holds: list[Hold] = []

    def add(self) -> Hold:
        self._holds.append(Hold())
        return self._holds[-1]

    def release(self) -> None:
        for hold in self._holds:
            hold.release()

    def __enter__(self) -> "Holds":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
