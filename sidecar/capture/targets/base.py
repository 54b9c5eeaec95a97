"""Define what a run needs from a target."""

import os
import shutil
import signal
from abc import ABC, abstractmethod
from pathlib import Path

from sidecar.agent.files import text_of
from sidecar.agent.probes.preflight import Preflight
from sidecar.agent.process.launch import CATCHABLE, Launch, parse_environment
from sidecar.capture.targets.engine import RUN_LABEL, Engine
from sidecar.capture.targets.injection import Injection
from sidecar.capture.targets.running import RunningWorkload
from sidecar.core.errors import SidecarError
from sidecar.core.host import driver, jetson
from sidecar.core.host.gpus import Gpu
from sidecar.core.host.jetson import Board
from sidecar.core.kit.tools import Name, Tool
from sidecar.core.kit.versions import Version

PASS_SIGNALS_ON = ("sh", "dash", "bash", "zsh", "ksh", "systemd")
NO_DRIVER = "Run it on a machine with an NVIDIA GPU and driver, and check `nvidia-smi`."
ON_A_JETSON = "Check that a container has `--runtime nvidia`, and that the workload's user is in the group video."
ASKED_IN_VAIN = "Check that `nvidia-smi` works where the workload runs, and that CUDA_VISIBLE_DEVICES leaves it a GPU."


class Target(ABC):
    engine: Engine | None = None
    image: str | None = None
    name: str | None = None  # The user knows the running workload by this name.
    service: str | None = None  # This is its Compose service.
    copies = 1  # This many copies run at once.
    is_privileged = False
    own_pids = False  # This says whether the workload has a PID namespace to itself.
    is_alone = False  # Nothing but the workload can start in its container, as `docker exec` could.
    loads_hook = True  # This is False when it is known beforehand that the hook cannot run.
    unseen: str | None = None  # This says why its image was not looked into, where `examine` was to change nothing.

    @abstractmethod
    def examine(self, *, needs_gpu: bool, changing: bool = True, injecting: bool = True) -> None:
        """Check that it can be launched, and learn what the other methods need. Call this first.

        Unless `changing`, it pulls, builds and converts no image. Unless `injecting`, it serves only `untouched` and
        the choice of GPUs.
        """

    @abstractmethod
    def allowed_gpus(self) -> list[Gpu] | None:
        """List the GPUs that its command lets it use, or give None if the command asks for none."""

    @abstractmethod
    def gpu_request(self) -> str:
        """Give the words with which its command chooses GPUs."""

    @abstractmethod
    def give_gpus(self, chosen: list[Gpu]) -> None:
        """Make every way of naming its GPUs mean these."""

    def how_to_get_gpu(self) -> str:
        """Give the remedy in case the workload sees no GPU. It advises nothing that the command does already."""
        if jetson.board():
            return ON_A_JETSON
        if not driver.cuda_version():
            return NO_DRIVER
        return self.what_gpu_access_lacks() or ASKED_IN_VAIN

    def what_gpu_access_lacks(self) -> str | None:
        """Say what to add, if it is known beforehand that the workload gets none of this machine's GPUs."""
        return None

    @abstractmethod
    def grant_counters(self) -> list[str]:
        """Give it the least that a restricting driver accepts, and return what was added and why."""

    @abstractmethod
    def grant_tracing(self, board: Board) -> list[str]:
        """Give it the least with which a Jetson lets it be traced, and return what was added and why."""

    @abstractmethod
    def preflight(self) -> Preflight:
        """Run the preflight checks in the workload's own place."""

    @abstractmethod
    def interpreter(self) -> Path:
        """Give the kit's part that runs the agent there."""

    @abstractmethod
    def cuda_version(self, tool: Name) -> Version | None:
        """Give the driver's version, as the tool will meet it."""

    @abstractmethod
    def own_tools(self, tool: Name) -> list[Tool]:
        """List the profilers that it brings along, made usable on this host."""

    @abstractmethod
    def own_cuptis(self) -> list[Version]:
        """List the CUDA versions of the CUPTI libraries that its programs bring along, as PyTorch does."""

    @abstractmethod
    def environment(self) -> dict[str, str]:
        """Give the workload's variables."""

    def secrets(self) -> dict[str, str]:
        """Give the variables whose values are masked in its command line."""
        return self.environment()

    @abstractmethod
    def describe(self, injection: Injection) -> list[str]:
        """Give the command that `apply` would run."""

    @abstractmethod
    def untouched(self, run_id: str) -> Launch:
        """Give the process to start when the profiler stays outside."""

    def label(self, run_id: str, *, injected: bool) -> str:
        """Give the label by which the engine finds this run's containers."""
        return f"{RUN_LABEL}={run_id}"

    def stage(self, injection: Injection, *, dry_run: bool) -> None:  # noqa: B027
        """Take note of the injection.

        Where one command starts several targets, all are staged before any is applied.
        """

    def refuse_unless_repeatable(self) -> None:  # noqa: B027
        """Refuse a command that cannot be run twice, each time to its end."""

    @abstractmethod
    def apply(self, injection: Injection) -> Launch:
        """Give the process that starts the workload with the injection applied."""

    def start(self, launch: Launch, label: str | None) -> RunningWorkload:
        """Start what `apply` or `untouched` gave. `label` is the one that its containers carry."""
        return RunningWorkload(launch)


class NotExecutable(SidecarError):
    def __init__(self, name: str) -> None:
        exists = "/" in name and os.path.exists(name)
        self.exit_code = 126 if exists else 127  # A shell uses the same codes.
        super().__init__(
            f"{name} is not an executable program." if exists else f"The command {name} was not found.",
            "Check its spelling and its permissions. A program in this folder is written ./NAME.",
        )


def _ignored_by_parent() -> set[int]:
    """A shell and systemd pass on the signals that they ignore. Other parents, such as Python, restore them first."""
    status = dict(line.partition(":\t")[::2] for line in text_of(f"/proc/{os.getppid()}/status").splitlines())
    mask = int(status["SigIgn"], 16) if status.get("Name") in PASS_SIGNALS_ON else 0
    return {number for number in CATCHABLE if mask >> (number - 1) & 1}


def plain_launch(command: list[str]) -> Launch:
    """Give the command as our own parent would have started it."""
    path = shutil.which(command[0])
    if path is None:
        raise NotExecutable(command[0])
    # Python may add a locale to os.environ, and always ignores these two signals.
    environment = parse_environment(Path("/proc/self/environ").read_bytes().split(b"\0"))
    ours = {signal.SIGPIPE, signal.SIGXFSZ} - _ignored_by_parent()
    return Launch(
        path=os.fsencode(path),
        argv=[os.fsencode(word) for word in command],
        environment=environment,
        blocked=[int(number) for number in signal.pthread_sigmask(signal.SIG_BLOCK, ())],
        ignored=[int(number) for number in CATCHABLE - ours if signal.getsignal(number) == signal.SIG_IGN],
    )
