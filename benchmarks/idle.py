"""Measure what waiting costs: the processor time of sampling, and the collector's memory. It needs no GPU.

python -m benchmarks.idle [SECONDS]      on a Jetson, or with SIDECAR_BOARD, the board's sensors are included
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.start import SIDECAR
from sidecar.agent.process.facts import family_of


def busy_ns(pid: int) -> int:
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))


def measure(title: str, command: list[str], seconds: float) -> None:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        time.sleep(8)
        names = {pid: Path(f"/proc/{pid}/comm").read_text().strip() for pid in family_of(process.pid)}
        own = {pid: busy_ns(pid) for pid, name in names.items() if name in ("sidecar-agent", "tegrastats")}
        before = own | {process.pid: busy_ns(process.pid)}
        time.sleep(seconds)
        shares = {pid: (busy_ns(pid) - then) / seconds / 1e9 for pid, then in before.items()}
        pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
        process.terminate()
    parts = ", ".join(f"{names[pid]} {share:.2%}" for pid, share in shares.items())
    size = pages * os.sysconf("SC_PAGE_SIZE") / 1e6
    print(f"{title}: {sum(shares.values()):.2%} of a core ({parts}); the collector has {size:.0f} MB")


def main() -> None:
    seconds = float(sys.argv[1]) if sys.argv[1:] else 30
    with tempfile.TemporaryDirectory() as folder:
        measure("run", [*SIDECAR, "run", "--out", folder, "--", "sleep", "3600"], seconds)
        measure("collect", [*SIDECAR, "collect", "--root", folder, "--out", folder, "a:1:always"], seconds)


if __name__ == "__main__":
    main()
