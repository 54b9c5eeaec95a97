"""Inject into `apptainer exec`, `run` or `shell`, and into Singularity's commands of the same names."""

import os
import re
from pathlib import Path

from sidecar.capture.targets import option_tables
from sidecar.capture.targets.base import Target
from sidecar.capture.targets.docker.command import reads_a_stream, split_prefix, take_options, values_of, words_of
from sidecar.capture.targets.engine import bind
from sidecar.capture.targets.unprivileged import Line, Unprivileged

PROGRAMS, VERBS = ("apptainer", "singularity"), ("exec", "run", "shell")
NOT_FOR_EXEC = {"-s", "--shell", "--runscript-timeout", "--sharens"}


def recognise(command: list[str], services: tuple[str, ...]) -> list[Target]:
    prefix, words = split_prefix(command)
    if not words or os.path.basename(words[0]) not in PROGRAMS or "sudo" in map(os.path.basename, prefix):
        return []
    program = [*prefix, words[0]]
    global_options, after = take_options(words[1:], option_tables.APPTAINER, program)
    if not after or after[0] not in VERBS:
        return []
    options, rest = take_options(after[1:], option_tables.APPTAINER_VERBS, [*program, after[0]])
    if rest in ([], ["--"]):
        return []
    line = Line([*program, *words_of(global_options)], after[0], options, rest)
    return [] if line.image.startswith("instance://") else [Apptainer(line)]  # An instance takes no more mounts.


class Apptainer(Unprivileged):
    first_mount_wins = True

    def mount(self, source: Path, target: str, *, writable: bool = False) -> list[str]:
        if re.search(r"[,:\\]", str(source)):  # Only --mount can hold these, and Singularity before 3.9 lacks it.
            return bind(source, target, writable=writable)
        return ["--bind", f"{source}:{target}:{'rw' if writable else 'ro'}"]

    def exposing(self, uuids: str) -> list[str]:
        return [] if self._asks_for_gpu() else ["--nv"]

    def what_gpu_access_lacks(self) -> str | None:
        return None if self._asks_for_gpu() or self._added else "Add `--nv` to the command."

    def _asks_for_gpu(self) -> bool:
        return bool(values_of(self._line.options, "--nv", "--nvccli"))

    def running_only(self, added: list[str], program: list[str]) -> list[str]:
        options = [option for option in self._line.options if not option.values.keys() & NOT_FOR_EXEC]
        options = [option for option in options if not reads_a_stream(option)]
        return Line(self._line.start, "exec", options, [self._line.image, *program]).words(added)
