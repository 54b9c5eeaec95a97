"""Inject into a container that `docker run` or `podman run` is about to create."""

import contextlib
import os
import re
import shlex
from pathlib import Path

import msgspec

from sidecar.agent.probes.image_probe import gpu_visible
from sidecar.agent.probes.preflight import Preflight
from sidecar.agent.process.launch import Launch
from sidecar.capture.targets.base import Target, plain_launch
from sidecar.capture.targets.docker import gpu_options, mounts
from sidecar.capture.targets.docker.address import remote_engine_of
from sidecar.capture.targets.docker.command import RunCommand, assignments, is_on, reads_a_stream, values_of
from sidecar.capture.targets.docker.image import Image
from sidecar.capture.targets.docker.running import RunningContainer
from sidecar.capture.targets.engine import Engine, bind, gist
from sidecar.capture.targets.injection import Injection, audit_variables
from sidecar.capture.targets.probed import PRELOAD_FILE, Probed
from sidecar.core.console import say
from sidecar.core.errors import CannotProfile, UsageError
from sidecar.core.host import driver, jetson, jetson_rights
from sidecar.core.host.gpus import CUDA_DEVICES, Gpu
from sidecar.core.kit import cache, fetch
from sidecar.core.kit.tools import Name, Tool
from sidecar.core.kit.versions import Version
from sidecar.protocol import layout

SOC_COUNTERS = "/dev/tegra-soc-hwpm"
AFFECTS_PREFLIGHT = {
    *("--gpus", "--runtime", "--device", "--user", "-u", "--userns", "--cap-add", "--cap-drop", "--privileged"),
    *("--env", "-e", "--env-file"),
}
STOP_TIMEOUT_S = 60  # The engines' default of 10 s must cover the workload's own ending, and saving takes 5 s or more.
LACKS_TOOLKIT = re.compile(r"could not select device driver|unresolvable CDI devices|invalid runtime name: nvidia")
INSTALL_TOOLKIT = (
    "The engine has no GPU to give. Check that `nvidia-smi` works, and install NVIDIA's Container Toolkit."
)


def recognise(command: list[str], services: tuple[str, ...]) -> list[Target]:
    parsed = RunCommand.parse(command)
    return [Container(parsed)] if parsed else []


class Container(Target):
    engine: Engine
    _was_refused_gpus = False

    def __init__(self, command: RunCommand) -> None:
        self._command = command
        self.engine = Engine(os.path.basename(command.program), command.engine_words)
        self.is_privileged = is_on(command.options, "--privileged")
        self.image, self.name = command.image, command.last("--name")
        self.own_pids = command.last("--pid") in (None, "", "private") and command.last("--pod") is None

    def examine(self, *, needs_gpu: bool, changing: bool = True, injecting: bool = True) -> None:
        command = self._command
        self._refuse_if_remote()
        if is_on(command.options, "--rootfs"):
            raise CannotProfile("sidecar needs an image, not --rootfs.", "Make one with `podman import`.")
        image = self._image = Image(self.engine, command, changing=changing)
        if not injecting:
            return
        if image.arch != cache.ARCH:
            problem = f"{image.name} is built for {image.arch}, and a profiler cannot run under emulation."
            raise CannotProfile(problem, f"Use an image for {cache.ARCH}.")
        self._probed = self._look_inside(image)
        self.loads_hook = self._probed.loads_hook()
        if image.is_here and not needs_gpu and not (gpu_visible() and driver.cuda_version()) and not jetson.board():
            self._drop_refused_gpus(aloud=changing)
        self._add_driver_libraries()

    def _look_inside(self, image: Image) -> Probed:
        if not image.is_here:
            self.unseen = f"The image {image.name} is not here."
            return Probed.assumed(image.name)
        try:
            return image.probe()
        except cache.NotFetched:
            self.unseen = f"A dry run does not start {image.name}."
            return Probed.assumed(image.name)

    def allowed_gpus(self) -> list[Gpu] | None:
        return gpu_options.allowed(self._command, self.environment())

    def gpu_request(self) -> str:
        words = [word for option in self._command.options if gpu_options.asks_for_gpu(option) for word in option.words]
        variables = (CUDA_DEVICES, gpu_options.TOOLKIT_DEVICES)[: 1 if self._command.last("--gpus") else 2]
        return " ".join(
            [*words, *(f"{name}={value}" for name, value in self.environment().items() if name in variables)]
        )

    def give_gpus(self, chosen: list[Gpu]) -> None:
        podman, snap = self.engine.name == "podman", self.engine.is_snap
        self._command = gpu_options.narrowed(self._command, chosen, podman=podman, by_number=snap)
        self._add_driver_libraries()

    def what_gpu_access_lacks(self) -> str | None:
        if self._was_refused_gpus:
            return INSTALL_TOOLKIT
        if any(map(gpu_options.asks_for_gpu, self._command.options)):
            return None
        if self.service:
            return "Give the service `gpus: all`."
        request = f"--device {gpu_options.CDI_PREFIX}all" if self.engine.name == "podman" else "--gpus all"
        return f"Add `{request}` to the command."

    def grant_counters(self) -> list[str]:
        options, (restricted, code, remedy) = self._command.options, driver.restriction()

        def listed(name: str) -> set[str]:
            return {
                each.upper().removeprefix("CAP_") for value in values_of(options, name) for each in value.split(",")
            }

        if user := self._user_unless_root():
            problem = f"{restricted}, and the container runs as user {user} [{code}]."
            raise CannotProfile(problem, f"Give the container `--user 0`. {remedy}")
        if is_on(options, "--privileged"):
            return []
        added = self._add_soc_counters()
        if listed("--cap-add") & {"SYS_ADMIN", "ALL"}:
            return added
        if "SYS_ADMIN" in listed("--cap-drop"):
            problem = f"{restricted}, and the command drops SYS_ADMIN by name [{code}]."
            raise CannotProfile(problem, f"Leave out `--cap-drop SYS_ADMIN`. {remedy}")
        self._add_option("--cap-add", "SYS_ADMIN")
        return [*added, f"{restricted}, so the container gets `--cap-add SYS_ADMIN`."]

    def grant_tracing(self, board: jetson.Board) -> list[str]:
        user = self._user_unless_root()
        needed = jetson_rights.groups_needed(board, user, "Give the container `--user 0`.") if user else {}
        given = values_of(self._command.options, "--group-add")
        lacking = {group: node for group, node in needed.items() if str(group) not in given}
        for group in lacking:
            self._add_option("--group-add", str(group))
        return [
            f"Tracing needs {node}, so the container gets `--group-add {group}`." for group, node in lacking.items()
        ]

    def _user_unless_root(self) -> str | None:
        user = self._command.last("-u", "--user") or self._image.user
        return None if user.partition(":")[0] in ("", "0", "root") else user

    def _add_soc_counters(self) -> list[str]:
        board, given = jetson.board(), values_of(self._command.options, "--device")
        if not board or not (board.root / SOC_COUNTERS.lstrip("/")).exists() or SOC_COUNTERS in " ".join(given):
            return []
        self._add_option("--device", SOC_COUNTERS)
        return [f"The container gets {SOC_COUNTERS}, through which the board's counters are read."]

    def _add_option(self, name: str, value: str) -> None:
        self._command = self._command._replace(options=[*self._command.options, gpu_options.option(name, value)])

    def preflight(self) -> Preflight:
        options = (option for option in self._command.options if not reads_a_stream(option))
        words = [
            f"{name}={value}"
            for option in options
            for name, value in option.values.items()
            if name in AFFECTS_PREFLIGHT
        ]
        result = self._image.try_out(["--user", self._image.user or "0", *words], "probes.preflight")
        if result.returncode != 0:
            failure = self.engine.failure(f"start {self.image} with these options", result.stderr)
            raise CannotProfile(failure.problem, INSTALL_TOOLKIT) if LACKS_TOOLKIT.search(result.stderr) else failure
        return msgspec.json.decode(result.stdout.splitlines()[-1], type=Preflight)

    def _add_driver_libraries(self) -> None:
        if any(map(reads_a_stream, self._command.options)):
            return  # It may set the variable that we would replace.
        self._command, added = gpu_options.with_driver_libraries(self._command, self.environment())
        if added:
            say(f"The container gets the driver's {' and '.join(added)} libraries too, which the profilers need.")

    def interpreter(self) -> Path:
        return fetch.python()

    def cuda_version(self, tool: Name) -> Version | None:
        return self._probed.cuda_version(tool, self.environment())

    def own_tools(self, tool: Name) -> list[Tool]:
        return self._probed.tools(tool, self.cuda_version(tool))

    def own_cuptis(self) -> list[Version]:
        return self._probed.own_cuptis()

    def environment(self) -> dict[str, str]:
        outer = os.environ | assignments(self._command.prefix)  # A bare name takes the client's value, if it has one.
        entries = list(self._image.variables)
        if is_on(self._command.options, "--env-host"):
            entries += outer
        for path in values_of(self._command.options, "--env-file"):
            with contextlib.suppress(OSError):  # The engine will say what is wrong with the file.
                if os.path.isfile(path):  # Reading a pipe would take its lines from the engine.
                    entries += Path(path).read_text(encoding="utf-8-sig", errors="replace").splitlines()
        entries += values_of(self._command.options, "-e", "--env")
        entries = [each for entry in entries for each in self._expanded(entry.lstrip(), outer)]
        pairs = (entry.partition("=") for entry in entries)
        return {name: value if equals else outer[name] for name, equals, value in pairs if equals or name in outer}

    def _expanded(self, entry: str, outer: dict[str, str]) -> list[str]:
        """Podman reads `-e NVIDIA_*` as all of the client's variables that begin so."""
        is_pattern = self.engine.name == "podman" and entry.endswith("*") and "=" not in entry
        return [name for name in outer if name.startswith(entry[:-1])] if is_pattern else [entry]

    def secrets(self) -> dict[str, str]:
        return assignments(self._command.prefix) | self.environment()

    def describe(self, injection: Injection) -> list[str]:
        added = ["--label", self.label(injection.run_id, injected=True)]
        if self.loads_hook:
            for mount in injection.mounts:
                added += bind(mount.source, f"{layout.CONTAINER_ROOT}/{mount.target}", writable=mount.writable)
            if variables := self._hook_variables():
                added += [word for name, value in variables.items() for word in ("--env", f"{name}={value}")]
            else:
                added += bind(self._probed.preload_file(), PRELOAD_FILE)
            if self._stops_too_soon(self._command.last("--stop-timeout")):
                added += ["--stop-timeout", str(STOP_TIMEOUT_S)]
        return self._words(added)

    def _hook_variables(self) -> dict[str, str]:
        """Give the variables that load the hook where our preload file would hide the command's own, or land in it."""
        is_taken = not {PRELOAD_FILE, os.path.dirname(PRELOAD_FILE)}.isdisjoint(mounts.targets_of(self._command))
        return audit_variables(self.environment()) if is_taken else {}

    def _stops_too_soon(self, given: str | None) -> bool:
        if given is None:
            return self.engine.default_stop_timeout() < STOP_TIMEOUT_S
        return given.isdecimal() and int(given) < STOP_TIMEOUT_S  # -1 waits for ever.

    def untouched(self, run_id: str) -> Launch:
        return plain_launch(self._words(["--label", self.label(run_id, injected=False)]))

    def refuse_unless_repeatable(self) -> None:
        options = self._command.options
        if is_on(options, "-d", "--detach") or self._command.last("--restart") not in (None, "no"):
            raise UsageError("This mode must see the container end.", "Drop -d and --restart from the command.")
        if self._command.last("--cidfile") or (self.name and not is_on(options, "--rm")):
            problem = "This mode runs the command twice, and the second would find its name or its --cidfile taken."
            raise UsageError(problem, "Add --rm or drop --name, and drop --cidfile.")

    def apply(self, injection: Injection) -> Launch:
        return plain_launch(self.describe(injection))

    def start(self, launch: Launch, label: str | None) -> RunningContainer:
        assert label
        return RunningContainer(launch, self.engine, label)

    def _words(self, added: list[str]) -> list[str]:
        return self._command.words(added)

    def _refuse_if_remote(self) -> None:
        command, name = self._command, self.engine.name
        if address := remote_engine_of(command):
            there = command._replace(prefix=[], program=name, global_options=[]).words([])
            host = re.sub(r"^\w+://|[:/][^@]*$", "", re.sub(r"^\w+://", "", address))
            raise CannotProfile(
                f"The engine at {address} is remote, so it cannot mount the profiler from this machine.",
                f"Reach that machine over SSH:\n  sidecar --host {host} run -- {shlex.join(there)}",
            )

    def _drop_refused_gpus(self, *, aloud: bool) -> None:
        """A trace is of use without a GPU, but an engine that has none to give would not start the container."""
        asked = [option for option in self._command.options if gpu_options.asks_for_gpu(option)]
        words = [word for option in asked for word in option.words]
        if asked and cache.is_dry_run():
            say(f"This machine shows no GPU. If the engine refuses `{shlex.join(words)}`, a real run leaves that out.")
            return
        trial = self._image.try_out(words) if asked else None
        if not trial or trial.returncode == 0 or not re.search(r"nvidia|gpu|cdi", trial.stderr, re.IGNORECASE):
            return
        self._was_refused_gpus = True
        self._command = self._command._replace(options=[o for o in self._command.options if o not in asked])
        if aloud:
            say(f"This machine has no GPU to give ({gist(trial.stderr)})")
            say(f"Running without `{shlex.join(words)}`: the trace will hold NVTX ranges only.")
