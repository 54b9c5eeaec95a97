"""Read and write counters.jsonl, which holds the samples of the GPUs' counters in a window, one batch to a line.

`start` and `end` are nanoseconds after `t`, and each of `series` holds shares of the peak.
"""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from sidecar.core import input_limits
from sidecar.core.findings import cupti_errors

COUNTERS = "counters.jsonl"
LOGS = "counters-*.jsonl"  # A run's folder has one for each stretch of sampling, until its windows are delivered.
MARGIN_S = 0.5  # A batch that began this long before a window may reach into it.
Nanoseconds = Annotated[int, Meta(ge=0, lt=2**62)]


class Batch(Struct, kw_only=True, omit_defaults=True):
    """These are consecutive samples of one GPU, or else the reason why there are none."""

    t: Nanoseconds  # This is the wall clock at the first sample's start. `start` and `end` count from it.
    uuid: str = ""
    name: str = ""
    peak_bytes_per_s: float = 0
    is_on_time: bool = True  # Otherwise `t` is an estimate, which is too coarse to match samples with kernels.
    start: list[Nanoseconds] = []
    end: list[Nanoseconds] = []
    series: dict[str, list[Annotated[float, Meta(ge=0, le=2)]]] = {}  # These are shares of the peak.
    code: str | None = None
    problem: str | None = None

    def __post_init__(self) -> None:
        if {len(self.end), *map(len, self.series.values())} != {len(self.start)}:
            raise ValueError("its columns differ in length")
        if self.problem and not self.code:
            self.code = cupti_errors.cause_in(self.problem).code


def decoded(paths: Iterable[Path]) -> Iterator[Batch]:
    """Leave out a line that is still being written, or is malformed."""
    for path in paths:
        with contextlib.suppress(FileNotFoundError), path.open(encoding="utf-8-sig", errors="replace") as file:
            for line in file:
                with contextlib.suppress(ValueError, RecursionError):
                    yield msgspec.json.decode(line, type=Batch)


def write(bundle: Path, run_folder: Path, started: float, ended: float | None) -> None:
    """Keep the batches of this time, as far as a reader would accept them."""
    first, last = (started - MARGIN_S) * 1e9, (ended or float("inf")) * 1e9
    kept = bytearray()
    for batch in decoded(sorted(run_folder.glob(LOGS))):
        if first <= batch.t <= last:
            if len(kept) + len(line := msgspec.json.encode(batch) + b"\n") > input_limits.BUNDLE_DATA.most:
                break
            kept += line
    if kept:
        (bundle / COUNTERS).write_bytes(kept)


def read(bundle: Path) -> list[Batch]:
    input_limits.BUNDLE_DATA.check_file(bundle / COUNTERS)
    return list(decoded([bundle / COUNTERS]))
