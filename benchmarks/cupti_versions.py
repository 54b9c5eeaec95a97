"""Try versions of CUPTI side by side under the recorder, and count crashes, hangs and lost kernels. It needs a GPU.

python -m benchmarks.cupti_versions [--seconds N] [--limit N] [--only REGEX] FOLDER...

Each FOLDER holds a libcupti.so.N, and fast_windows, busy_threads and checked_server from tests/workloads, built with a
CUDA of the same major version. A file named stays-on there keeps recording on between windows. A version must pass
before it gets a row in sidecar/protocol/cupti_versions.py.
"""

import argparse
import contextlib
import math
import os
import re
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.lost_kernels import Tally
from sidecar.agent.backends.cupti.profiler import SOCKET_VARIABLE
from sidecar.agent.backends.cupti.recording import Recording
from sidecar.agent.backends.cupti.ring import Ring
from sidecar.agent.tasks import Task, until
from sidecar.core.kit import agent
from sidecar.protocol import cupti_versions
from sidecar.protocol.records import Outcome

# fast_windows.cu describes each kind of work and of round.
STRESSES = (
    *((work, "windows") for work in ("launches", "graphs", "streams", "modules", "long-loads")),
    ("graphs", "subscriptions"),
    ("graphs", "forced-flushes"),
    ("waits", "windows"),
)
SERVER_WINDOWS = 200
WINDOW_S = 0.01
PROMPTS = 10**6  # The server is never done with these.
START_LIMIT_S = 60
EXIT_LIMIT_S = 2
STAYS_ON = "stays-on"


def cupti_in(folder: Path) -> Path:
    return next(folder.glob("libcupti.so.*"))


def environment_for(folder: Path) -> dict[str, str]:
    return os.environ | {"LD_LIBRARY_PATH": f"{folder}:{os.environ.get('LD_LIBRARY_PATH', '')}"}


def stress(folder: Path, work: str, rounds: str, seconds: float) -> None:
    command = [str(each) for each in (folder / "fast_windows", work, seconds, cupti_in(folder), rounds)]
    command += [STAYS_ON] if (folder / STAYS_ON).exists() else []
    result = subprocess.run(command, env=environment_for(folder), capture_output=True, text=True, check=False)
    said = f"{result.stdout.strip()} rounds, exit {result.returncode}\n{result.stderr}".strip()
    print(f"{folder.name} {work} {rounds}: {said}", flush=True)


def join(listener: socket.socket, pid: int, folder: Path) -> Ring:
    """Do the agent's part, but accept any version."""
    cupti_versions.ACCEPTED = (cupti_versions.Release((), 1, 2**32 - 1, (folder / STAYS_ON).exists()),)
    listener.settimeout(START_LIMIT_S)
    with listener.accept()[0] as connection:
        return Ring(pid, socket.recv_fds(connection, 1, 1)[1][0], str(cupti_in(folder)))


def record(ring: Ring, path: Path) -> None:
    recording = Recording(str(path), [ring])

    def steps() -> Task:
        yield from recording.opened()
        yield from until(lambda: False, WINDOW_S)
        yield from recording.close()

    for _ in steps():
        recording.drain()
        time.sleep(0.005)
    recording.release()


def take_windows(folder: Path, words: list[str], count: float, limit_s: float) -> None:
    tally = Tally()
    deadline = time.monotonic() + limit_s
    with tempfile.TemporaryDirectory() as scratch, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{scratch}/recorder")
        listener.listen()
        ours = {"CUDA_INJECTION64_PATH": agent.native("recorder.so"), SOCKET_VARIABLE.decode(): listener.getsockname()}
        prompts = Path(scratch, "prompts")
        prompts.write_text("\n" * PROMPTS)
        with prompts.open() as lines:
            command = [str(folder / words[0]), *words[1:]]
            environment = environment_for(folder) | ours
            workload = subprocess.Popen(command, env=environment, stdin=lines, stdout=subprocess.DEVNULL)
        try:
            ring = join(listener, workload.pid, folder)
            while tally.windows - tally.empty < count and time.monotonic() < deadline and workload.poll() is None:
                record(ring, Path(scratch, "report.live"))
                tally.add_recording(Path(scratch, "report.live"))
                outcome = Outcome(ring.note()["outcome"])
                tally.codes[outcome.name] += 1
                if outcome != Outcome.RECORDED:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        workload.wait(EXIT_LIMIT_S)
                    break
            fate = "it lives" if workload.poll() is None else f"it exited with code {workload.returncode}"
        finally:
            workload.kill()
            workload.wait()
    if words[1:]:  # Its graphs have all sizes.
        tally.graph_sizes.clear()
    print(f"{folder.name} {' '.join(words[:2])}: {fate}; " + str(tally).replace("\n", "; "), flush=True)


def try_server(folder: Path, options: argparse.Namespace) -> None:
    if re.search(options.only, "checked_server"):
        take_windows(folder, ["checked_server"], SERVER_WINDOWS, options.limit)


def try_stresses(folder: Path, options: argparse.Namespace) -> None:
    for work, rounds in STRESSES:
        if re.search(options.only, f"{work} {rounds}"):
            stress(folder, work, rounds, options.seconds)
    for work in ("launches", "graphs", "streams"):
        if re.search(options.only, f"busy_threads {work}"):
            take_windows(folder, ["busy_threads", work, str(options.seconds)], math.inf, options.limit)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=lambda name: Path(name).absolute())
    parser.add_argument("--seconds", type=float, default=15, help="Run each stress for this long.")
    parser.add_argument("--limit", type=float, default=120, help="Take windows of one program for at most this long.")
    parser.add_argument("--only", default="", help="Run only the trials whose names match this.")
    options = parser.parse_args()
    with ProcessPoolExecutor(2 * len(options.folders)) as pool:
        trials = [
            pool.submit(each, folder, options) for each in (try_server, try_stresses) for folder in options.folders
        ]
    for trial in trials:
        trial.result()


if __name__ == "__main__":
    main()
