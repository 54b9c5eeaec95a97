"""Inject through dusty-nv/jetson-containers, whose launcher hands its arguments to `docker run` after its own."""

import grp
import os
import shutil
import time
from pathlib import Path

from sidecar.agent.process.launch import Launch
from sidecar.capture.targets.base import NotExecutable, Target
from sidecar.capture.targets.docker.command import RunCommand, assignments, split_prefix, words_of
from sidecar.capture.targets.docker.connecting import connect
from sidecar.capture.targets.docker.container import Container
from sidecar.capture.targets.docker.running import RunningContainer
from sidecar.capture.targets.engine import Engine
from sidecar.core.errors import UsageError
from sidecar.core.host import jetson
from sidecar.protocol.messages import SIDECAR_FAILED

OWN_OPTIONS = ("--csi2webcam", "--csi-capture-res=", "--csi-output-res=")


def launcher_words(command: list[str]) -> list[str] | None:
    """Give the words before those that reach Docker, if this is `jetson-containers run` or its run.sh."""
    prefix, words = split_prefix(command)
    shell = words[:1] if words and os.path.basename(words[0]) == "bash" else []
    name, *rest = words[len(shell) :] or [""]
    if os.path.basename(name) == "jetson-containers" and rest[:1] in (["run"], ["run.sh"]):
        return [*prefix, *shell, name, rest[0]]
    if os.path.basename(name) == "run.sh":  # Many other projects have a run.sh too.
        folder = Path(shutil.which(name) or name).resolve().parent
        if (folder / "jetson-containers").exists() or (folder / "jetson_containers").exists():
            return [*prefix, *shell, name]
    return None


def recognise(command: list[str], services: tuple[str, ...]) -> list[Target]:
    launcher = launcher_words(command)
    return [JetsonContainer(launcher, command[len(launcher) :])] if launcher else []


class _Running(RunningContainer):
    def __init__(self, launch: Launch, engine: Engine, label: str) -> None:
        self._started_ns = time.time_ns()
        super().__init__(launch, engine, label)

    def exit_code(self) -> int:
        """Ask the engine, because the launcher exits 0 whatever became of the container."""
        if (code := super().exit_code()) or self.is_alive():
            return code
        death = connect(self.engine).death(self.label, self._started_ns)
        return death.exit_code if death and death.exit_code is not None else SIDECAR_FAILED


class JetsonContainer(Container):
    def __init__(self, launcher: list[str], arguments: list[str]) -> None:
        prefix, (program, *_) = split_prefix(launcher)
        if not shutil.which(program):
            raise NotExecutable(program)
        variables = os.environ | assignments(prefix)
        self._launcher = [*launcher, *(word for word in arguments if word.startswith(OWN_OPTIONS))]
        is_tegra = variables.get("SYSTEM_ARCH", "tegra" * bool(jetson.board())).startswith("tegra")
        # run.sh adds these, as far as they bear on profiling. It has no --privileged and no --user.
        implied = ["--rm", "--runtime=nvidia" if is_tegra else "--gpus=all"]
        implied += ["--env=NVIDIA_DRIVER_CAPABILITIES=compute,utility"]
        engine = [*prefix, *([] if _may_use_docker() or "sudo" in prefix else ["sudo"]), "docker", "run"]
        try:
            command = RunCommand.parse([*engine, *implied, *(w for w in arguments if not w.startswith(OWN_OPTIONS))])
        except UsageError:
            remedy = "Put it after the options. `$(autotag NAME)` prints nothing when it finds none."
            raise UsageError("This jetson-containers command names no image.", remedy) from None
        assert command
        super().__init__(command)
        self._implied = command.options[: len(implied)]

    def secrets(self) -> dict[str, str]:
        return dict(os.environ) | super().secrets()  # The launcher passes some of our variables on, such as a token.

    def start(self, launch: Launch, label: str | None) -> RunningContainer:
        assert label
        return _Running(launch, self.engine, label)

    def _words(self, added: list[str]) -> list[str]:
        options = [each for each in self._command.options if not any(each is own for own in self._implied)]
        return [*self._launcher, *words_of(options), *added, *self._command.rest]

    def _drop_refused_gpus(self, *, aloud: bool) -> None:
        """The launcher's own request cannot be taken back."""


def _may_use_docker() -> bool:
    """Decide as run.sh does whether Docker can be used without sudo."""
    return os.geteuid() == 0 or any(g.gr_name == "docker" and _is_member(g) for g in grp.getgrall())


def _is_member(group: grp.struct_group) -> bool:
    return os.environ.get("USER") in group.gr_mem or group.gr_gid in os.getgroups()
