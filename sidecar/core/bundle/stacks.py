"""Read and write stacks.jsonl, which holds samples of the workload's Python stacks, with one chunk to a line.

`frames` holds files, functions and lines, and each of `stacks` indexes those, innermost first. Each of `samples` has
its microseconds after `t` (nanoseconds since 1970), a process, a thread and a stack.
"""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from sidecar.core import input_limits
from sidecar.protocol.messages import StackChunk

STACKS = "stacks.jsonl"
MARGIN_S = 1  # A chunk that began this long before a window may reach into it.
_DECODER = msgspec.json.Decoder(StackChunk)


def _decoded(lines: Iterable[str]) -> Iterator[StackChunk]:
    """Leave out a line that a kill cut short, or that is malformed."""
    for line in lines:
        with contextlib.suppress(ValueError, RecursionError):
            chunk = _DECODER.decode(line)
            if (
                0 <= chunk["t"] < 2**62
                and all(0 <= frame < len(chunk["frames"]) for stack in chunk["stacks"] for frame in stack)
                and all(
                    min(row) >= 0 and max(row) < 2**31 and row[3] < len(chunk["stacks"]) for row in chunk["samples"]
                )
            ):
                yield chunk


def write(bundle: Path, logs: Iterable[str], started: float, ended: float | None) -> None:
    """Keep the chunks of this time from an agent's logs."""
    first, last = (started - MARGIN_S) * 1e9, (ended or float("inf")) * 1e9
    chunks = _decoded(line for log in logs for line in log.splitlines())
    if lines := [msgspec.json.encode(chunk) + b"\n" for chunk in chunks if first <= chunk["t"] <= last]:
        (bundle / STACKS).write_bytes(b"".join(lines))


def read(bundle: Path) -> Iterator[StackChunk]:
    input_limits.BUNDLE_DATA.check_file(bundle / STACKS)
    with (bundle / STACKS).open(encoding="utf-8-sig", errors="replace") as file:
        yield from _decoded(file)
