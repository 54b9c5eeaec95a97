"""Inject into `enroot start`. Under pyxis, Slurm starts the container, so remote/job.py takes another way."""

import os
import re
from pathlib import Path

from sidecar.capture.targets import option_tables
from sidecar.capture.targets.base import Target
from sidecar.capture.targets.docker.command import split_prefix, take_options
from sidecar.capture.targets.docker.gpu_options import TOOLKIT_DEVICES
from sidecar.capture.targets.unprivileged import Line, Unprivileged
from sidecar.core.errors import CannotProfile
from sidecar.core.kit import cache

ONLY_THE_ARGUMENTS = 'exec "$@"\n'


def recognise(command: list[str], services: tuple[str, ...]) -> list[Target]:
    prefix, words = split_prefix(command)
    if words[1:2] != ["start"] or os.path.basename(words[0]) != "enroot" or "sudo" in map(os.path.basename, prefix):
        return []
    options, rest = take_options(words[2:], option_tables.ENROOT_START, [*prefix, *words[:2]])
    return [] if rest in ([], ["--"]) else [Enroot(Line([*prefix, words[0]], "start", options, rest))]


class Enroot(Unprivileged):
    has_container_toolkit = True

    def mount(self, source: Path, target: str, *, writable: bool = False) -> list[str]:
        """The value is a line of fstab, with colons between its fields."""
        if re.search(r"[\s:\\$]", str(source)):
            problem = f"enroot cannot mount {source}, whose name has a space, a colon or a dollar sign."
            raise CannotProfile(problem, "Set SIDECAR_CACHE to a plainer path.")
        return ["--mount", f"{source}:{target}:none:x-create=auto,bind,{'rw' if writable else 'ro'}"]

    def exposing(self, uuids: str) -> list[str]:
        return ["--env", f"{TOOLKIT_DEVICES}={uuids}"]

    def what_gpu_access_lacks(self) -> str | None:
        asks_for_gpu = self._environment.get(TOOLKIT_DEVICES, "") not in ("", "void", "none")
        return None if asks_for_gpu or self._added else f"Add `--env {TOOLKIT_DEVICES}=all` to the command."

    def running_only(self, added: list[str], program: list[str]) -> list[str]:
        """The image's /etc/rc holds its entrypoint, which must not run twice."""
        script = cache.part("agent-enroot-rc", lambda into: (into / "rc").write_text(ONLY_THE_ARGUMENTS)) / "rc"
        return self._line._replace(rest=["--", self._line.image, *program]).words([*added, "--rc", str(script)])
