"""Decide who delivers a run: whoever holds the lock on one file in its folder."""

import fcntl
import os
from pathlib import Path

CLAIM = "collector"


class Claim:
    """A claim lasts until it is released, or until all the processes that inherit its descriptor have ended."""

    def __init__(self, folder: Path) -> None:
        """Try to take it. That fails if a living process has it, or if the filesystem has no locks."""
        descriptor = os.open(folder / CLAIM, os.O_CREAT | os.O_WRONLY, 0o600)
        self.descriptors = [descriptor]
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            self.release()

    @property
    def is_ours(self) -> bool:
        return bool(self.descriptors)

    def release(self) -> None:
        while self.descriptors:
            os.close(self.descriptors.pop())

    def __enter__(self) -> "Claim":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
