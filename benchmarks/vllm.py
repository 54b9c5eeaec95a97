"""Measure what mode live costs vLLM while it waits, in a window, and after one. It needs a GPU.

python -m benchmarks.vllm [--seconds N] [--cupti LIBRARY] -- vllm serve MODEL --gpu-memory-utilization 0.15 ...

Several copies of the server share the GPU, and are asked in turn, so that all meet the same machine noise. With
--cupti, one more copy runs under mode live with that CUPTI in place of PyTorch's.
"""

import argparse
import contextlib
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import requests

from benchmarks import chats
from benchmarks.lost_kernels import Tally
from benchmarks.start import SIDECAR
from sidecar.capture.collect import workspace

COPIES = 2
CLIENTS = 4
QUESTION = {"prompt": "word " * 200, "max_tokens": 100, "ignore_eos": True, "temperature": 0}
START_LIMIT_S = 240
WARM_UP = 3
SPARE_S = 3  # This much of a window is kept for opening the others.
LETTING_GO_S = 3  # The recorder unsubscribes from CUPTI 2 s after a window.
UNPROFILED = "unprofiled"


class Server:
    def __init__(self, way: str, command: list[str]) -> None:
        self.way = way
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self._address = f"http://127.0.0.1:{port}"
        self.process = subprocess.Popen([*command, "--host=127.0.0.1", f"--port={port}"], stdout=sys.stderr)

    def await_start(self) -> None:
        deadline = time.monotonic() + START_LIMIT_S
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(requests.RequestException):
                requests.get(f"{self._address}/health", timeout=5).raise_for_status()
                return
            time.sleep(0.5)
        sys.exit(f"The server did not start {self.way}.")

    def _ask(self, _client: int) -> int:
        answer = requests.post(f"{self._address}/v1/completions", json=QUESTION, timeout=60)
        return int(answer.json()["usage"]["completion_tokens"])

    def tokens_a_second(self) -> float:
        with ThreadPoolExecutor(CLIENTS) as clients:
            began = time.perf_counter()
            return sum(clients.map(self._ask, range(CLIENTS))) / (time.perf_counter() - began)


def compare(title: str, servers: list[Server], seconds: float) -> None:
    speeds = defaultdict[Server, list[float]](list)
    deadline = time.monotonic() + seconds
    order = list(servers)
    while time.monotonic() < deadline:
        for server in order:
            speeds[server].append(server.tokens_a_second())
        order.reverse()
    by_way = defaultdict[str, list[float]](list)
    for server in servers:
        by_way[server.way].append(statistics.median(speeds[server]))
    print(f"{title} (tokens/s; each copy's median of {len(speeds[servers[0]])} rounds)")
    for way, copies in by_way.items():
        share = statistics.mean(copies) / statistics.mean(by_way[UNPROFILED])
        print(f"  {way}: {' '.join(f'{speed:.0f}' for speed in copies)}; {share:.3f} of unprofiled", flush=True)


def measure(servers: list[Server], seconds: float, out: str) -> None:
    for server in servers:
        server.await_start()
    for server in servers * WARM_UP:
        server.tokens_a_second()
    compare("Waiting", servers, seconds)
    captures = []
    for run in (each for each in workspace.active() if each.out == out):
        command = [*SIDECAR, "capture", run.id, f"--duration={seconds + SPARE_S}"]
        captures.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
    for capture in captures:
        chats.wait_for("Recording for", capture.stderr)
    compare("In a window", servers, seconds)
    for capture in captures:
        print(capture.communicate()[1])
    time.sleep(LETTING_GO_S)
    compare("After a window", servers, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=12, help="Measure each state for this long.")
    parser.add_argument("--cupti", help="Also try this libcupti.so.")
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as out:
        live = [*SIDECAR, "run", "--mode=live", f"--out={out}", "--"]
        commands = [(UNPROFILED, options.command), ("live", [*live, *options.command])] * COPIES
        if options.cupti:
            commands.append(
                (f"live with {options.cupti}", [*live, "env", f"LD_PRELOAD={options.cupti}", *options.command])
            )
        servers = [Server(way, command) for way, command in commands]
        try:
            measure(servers, options.seconds, out)
        finally:
            for server in servers:
                server.process.terminate()
            print("Exit codes:", *(server.process.wait() for server in servers))
        tally = Tally()
        for recording in Path(out).glob("*/report.live"):
            tally.add(recording.parent)
        print(tally)


if __name__ == "__main__":
    main()
