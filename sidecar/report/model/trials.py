"""Define what `sidecar try` found. It is a bundle's trials.json, and the key `tried` of its summary."""

from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from sidecar.core import input_limits
from sidecar.core.errors import SidecarError

TRIALS = "trials.json"
NOISY = 0.1  # More noise than this can hide a gain that is worth an edit.
Results = Literal["same", "close", "different", "unchecked"]
Outcome = Literal["faster", "within-noise", "slower", "differs", "failed", "out-of-memory", "hung"]


class Edit(Struct):
    """This makes a switch permanent. `where` is the user's line, if the edit belongs at one."""

    where: str | None
    text: str


class Baseline(Struct, kw_only=True):
    """This is the program as it is. `noise` is the share of a step by which a trial must differ from it to count.

    `step` says what was timed. startup_ns is all the time before the steady steps, beyond what those steps would take.
    gpu_memory_bytes is the most that PyTorch reserved. With is_traced, the steps were timed under the profiler.
    """

    step_ns: float
    runs_ns: list[float]
    noise: float
    step: str
    is_traced: bool
    startup_ns: float | None = None
    gpu_memory_bytes: int | None = None


class Trial(Struct, kw_only=True):
    """This is one switch, or one variable of the user's, on top of the accepted ones in `on_top_of`.

    `speedup` compares it with the baseline, so it includes those. `reason` says how the results differed, or what
    went wrong.
    """

    name: str
    on_top_of: list[str] = []
    step_ns: float | None = None
    speedup: float | None = None
    results: Results = "unchecked"
    accepted: bool = False
    outcome: Outcome
    reason: str | None = None
    startup_ns: float | None = None
    gpu_memory_bytes: int | None = None
    edits: list[Edit] = []


class Tried(Struct, kw_only=True):
    """`untried` names the candidates that were left when the budget ran out, or the user interrupted."""

    baseline: Baseline
    trials: list[Trial] = []
    untried: list[str] = []
    notes: list[str] = []

    @property
    def accepted(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.accepted]


def read(bundle: Path) -> Tried:
    path = bundle / TRIALS
    try:
        input_limits.BUNDLE_DATA.check_file(path)
        return msgspec.json.decode(path.read_bytes(), type=Tried)
    except (OSError, ValueError) as error:
        raise SidecarError(f"Cannot read {path}: {error}.", "Copy the bundle again.") from error
