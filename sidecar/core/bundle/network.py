"""Read and write network.jsonl, which holds the counters of network interfaces with one reading to a line.

`bytes` holds what each interface has received and sent. About once a second, `links` holds its kind, its speed and its
counters of congestion.
"""

import contextlib
from collections.abc import Iterable
from pathlib import Path

import msgspec

from sidecar.core import input_limits
from sidecar.protocol.messages import NetworkReading

NETWORK = "network.jsonl"
MARGIN_S = 0.1  # The agent reads the counters just after a window has closed.
_DECODER = msgspec.json.Decoder(NetworkReading)


def _decoded(logs: Iterable[str]) -> list[NetworkReading]:
    """Leave out a line that a kill cut short, or that is malformed."""
    found = []
    for line in (line for log in logs for line in log.splitlines()):
        with contextlib.suppress(ValueError, RecursionError):
            reading = _DECODER.decode(line)
            if 0 <= reading["t"] < 2**62 and all(0 <= n < 2**64 for pair in reading["bytes"].values() for n in pair):
                found.append(reading)
    return sorted(found, key=lambda reading: reading["t"])


def write(bundle: Path, logs: Iterable[str], started: float | None = None, ended: float | None = None) -> None:
    first, last = (started or 0) * 1e9, ((ended or float("inf")) + MARGIN_S) * 1e9
    if readings := [each for each in _decoded(logs) if first <= each["t"] <= last]:
        (bundle / NETWORK).write_bytes(msgspec.json.Encoder().encode_lines(readings))


def read(bundle: Path) -> list[NetworkReading]:
    input_limits.BUNDLE_DATA.check_file(bundle / NETWORK)
    return _decoded([(bundle / NETWORK).read_text(encoding="utf-8-sig", errors="replace")])
