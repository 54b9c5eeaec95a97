"""Load several copies of the chat model and prompt them in turn, so that all meet the same machine noise."""

import contextlib
import os
import re
import statistics
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sidecar.agent.probes.gpu_probe import visible_gpus
from sidecar.agent.process.facts import family_of

MODEL = Path(__file__).parents[1] / "tests/workloads/chat_model.py"
TOKENS = "8"  # Short replies allow many turns.
MODELS = {MODEL.name: TOKENS, "graph_server.py": "64"}
WARM_UP = 2


def in_docker(options: list[str], image: str, *wrapper: str, tokens: str = TOKENS) -> list[str]:
    run = ["docker", "run", "--rm", "-i", "--network", "none", *(["--gpus", "all"] if visible_gpus() else [])]
    return [*run, "-v", f"{MODEL}:/chat_model.py:ro", *options, image, *wrapper, "python3", "/chat_model.py", tokens]


class Chat:
    def __init__(self, way: str, command: list[str]) -> None:
        self.way, pipe = way, subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)

    def reply(self) -> float:
        assert self.process.stdin and self.process.stdout
        print(file=self.process.stdin, flush=True)
        for line in self.process.stdout:
            if speed := re.search(r"([0-9.]+) tokens/s", line):
                return float(speed[1])
        sys.exit(f"The model ended early under {self.way}.")


@contextlib.contextmanager
def loaded(commands: list[tuple[str, list[str]]]) -> Iterator[list[Chat]]:
    chats = [Chat(way, command) for way, command in commands]
    try:
        for chat in chats * WARM_UP:
            chat.reply()
        yield chats
    finally:
        for chat in chats:
            assert chat.process.stdin
            chat.process.stdin.close()
        for chat in chats:
            chat.process.wait()


def share_one_core(chats: list[Chat]) -> None:
    """Cores differ in speed by more than the costs that we measure. Only each model's main thread is moved."""
    for pid in (pid for chat in chats for pid in family_of(chat.process.pid)):
        with contextlib.suppress(OSError):
            if "libtorch" in Path(f"/proc/{pid}/maps").read_text():
                os.sched_setaffinity(pid, {max(os.sched_getaffinity(0))})


@contextlib.contextmanager
def prompted(command: list[str]) -> Iterator[Chat]:
    """Keep one model answering. Leaving the block ends it, and raises if it had stopped answering."""
    is_over = threading.Event()

    def prompt(chat: Chat) -> None:
        while not is_over.is_set():
            chat.reply()

    with loaded([("the profiler", command)]) as (chat,), ThreadPoolExecutor() as pool:
        prompting = pool.submit(prompt, chat)
        try:
            yield chat
        finally:
            is_over.set()
        prompting.result()


def replies(chats: list[Chat], seconds: float) -> dict[Chat, list[float]]:
    """Give the tokens a second of each reply that ended in time."""
    speeds, deadline, order = defaultdict[Chat, list[float]](list), time.monotonic() + seconds, list(chats)
    while True:
        for chat in order:
            speed = chat.reply()
            if time.monotonic() > deadline:
                return speeds
            speeds[chat].append(speed)
        order.reverse()


def compare(title: str, chats: list[Chat], seconds: float) -> None:
    speeds, by_way = replies(chats, seconds), defaultdict(list)
    for chat in chats:
        by_way[chat.way].append(statistics.median(speeds[chat]))
    print(f"{title} (tokens/s; each copy's median of {min(map(len, speeds.values()))} or more replies)")
    means = {way: statistics.mean(copies) for way, copies in by_way.items()}
    for way, copies in by_way.items():
        bases = (base for base in ("by hand", "unprofiled") if base in means)
        ratios = ", ".join(f"{means[way] / means[base]:.3f} of {base}" for base in bases)
        print(f"  {way}: {' '.join(f'{speed:.2f}' for speed in copies)}; {ratios}", flush=True)


def wait_for(text: str, lines: Iterable[str] | None) -> None:
    said = ""
    for line in lines or ():
        if text in line:
            return
        said += line
    sys.exit(f"Expected {text!r}, and got:\n{said}")
