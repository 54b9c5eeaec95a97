"""Describe a run: its private folder, and the record there from which any process can finish collecting.

`lifetime.py` creates and removes the folder, and `claim.py` decides who collects.
"""

import contextlib
import os
import re
import time
from pathlib import Path
from typing import IO

from msgspec import Struct, field
from msgspec.structs import replace

from sidecar.capture.collect import records
from sidecar.capture.samplers.base import SampledRun
from sidecar.capture.targets.engine import Engine
from sidecar.core.bundle.manifest import Manifest
from sidecar.core.bundle.scratch import Capture, arm, captures
from sidecar.core.findings import Finding
from sidecar.core.kit import cache
from sidecar.core.settings.profile import Profile
from sidecar.protocol import layout
from sidecar.protocol.messages import Plan

RECORD = "run.json"
DORMANT = "dormant"
LOG = "collector.log"
LONGEST_NAME_IN_ID = 40


class FirstRun(Struct, frozen=True):
    """This is what the second run of mode hot takes over from the first."""

    trace: str  # The second run's counters are joined to the report at this path.
    launches_each: int
    exit_code: int | None
    findings: list[Finding]


class Workspace(Struct, kw_only=True, frozen=True):
    manifest: Manifest  # Every bundle of this run starts from this.
    profile: Profile
    out: str  # This is an absolute folder. With a volume, bundles only pass through it.
    engine: Engine | None
    engine_id: str | None = None  # The same client reaches another engine under another DOCKER_HOST or context.
    host: str = field(default_factory=lambda: os.uname().nodename)
    label: str | None = None  # The run's containers carry this label.
    # The user knows `out` by this name, where we see it under another.
    out_as: str | None = None
    import_limit: int | None = None  # The collector has the memory for a raw stream up to this size.
    is_raw: bool = False  # Another machine imports and analyses.
    program: str | None = None  # This is the profiler's path on this host.
    gpus: list[str] = []  # These are the UUIDs of the GPUs whose counters the run needs.
    how_to_get_gpu: str | None = None  # This is the remedy in case the workload sees none.
    first_run: FirstRun | None = None  # Only the second run of mode hot has one.

    @property
    def id(self) -> str:
        return self.manifest.id

    @property
    def folder(self) -> Path:
        return folder_of(self.id)

    @property
    def scratch(self) -> Path:
        return self.folder / layout.SCRATCH

    @property
    def sampled_run(self) -> SampledRun:
        return SampledRun(self.folder, self.profile, self.gpus)

    @property
    def destination(self) -> str:
        return f"the volume {self.profile.volume}" if self.profile.volume else self.out_as or self.out

    @property
    def is_contained(self) -> bool:
        return bool(self.label or self.manifest.service)

    def shown(self, place: str) -> str:
        return os.path.join(self.out_as, os.path.basename(place)) if self.out_as else place

    @classmethod
    def load(cls, folder: Path) -> "Workspace":
        return records.read(folder / RECORD, cls)

    def as_recorded(self) -> "Workspace":
        """The engine's id and the command's exit code are learnt later, and only the record on disk gains them."""
        with contextlib.suppress(OSError, ValueError):
            return self.load(self.folder)
        return self

    def record_engine(self, engine_id: str) -> None:
        _save(replace(self.as_recorded(), engine_id=engine_id))

    def record_exit_code(self, code: int) -> None:
        """Note the launch command's code for a later delivery. Compose's is not any one service's."""
        manifest = replace(self.manifest, exit_code=None if self.manifest.service else code)
        _save(replace(self.as_recorded(), manifest=manifest))

    def is_open(self) -> bool:
        return (self.folder / RECORD).exists() and not (self.folder / DORMANT).exists()

    def log(self) -> IO[bytes]:
        return (self.folder / LOG).open("ab")

    def log_since(self, offset: int) -> tuple[str, int]:
        """Give what our detached processes have logged, and the offset at which their log will go on."""
        with contextlib.suppress(OSError), (self.folder / LOG).open("rb") as log:
            log.seek(offset)
            return log.read().decode(errors="replace"), log.tell()
        return "", offset

    def arm(self, plan: Plan, *, own_pids: bool, is_alone: bool = False) -> None:
        # The empty text matches any first process. That needs no lock, which a network filesystem may refuse.
        match = self.profile.match or ("",) * is_alone
        with cache.writing():
            arm(self.scratch, plan, layout.hook_settings(own_pids=own_pids, match=match))

    def disarm(self) -> None:
        (self.scratch / layout.HOOK_SETTINGS).unlink(missing_ok=True)

    def agents(self) -> list[Capture]:
        return captures(self.scratch)

    def living_agents(self) -> list[Capture]:
        return [agent for agent in self.agents() if agent.is_alive()]


def _save(workspace: Workspace) -> None:
    with contextlib.suppress(OSError):
        records.write(workspace.folder / RECORD, workspace)


def runs_folder() -> Path:
    return cache.root() / "runs"


def folder_of(run_id: str) -> Path:
    return runs_folder() / run_id


def new_id(subject: str, when: float | None = None, salt: str | None = None, *, start: str | None = None) -> str:
    """An id starts with the time, unless `start` is given."""
    name = re.sub(r"[^A-Za-z0-9_.]+", "-", subject)[:LONGEST_NAME_IN_ID].strip("-.")
    start = start or time.strftime("%Y%m%d-%H%M%S", time.localtime(when))
    return "-".join(filter(None, (start, name, salt or os.urandom(3).hex())))


def recorded() -> list[Workspace]:
    """List the runs in the cache, dormant ones included, oldest first."""
    found = []
    for record in sorted(runs_folder().glob(f"*/{RECORD}")):
        with contextlib.suppress(OSError, ValueError):  # The run may be closing.
            found.append(Workspace.load(record.parent))
    return found


def active() -> list[Workspace]:
    """List the runs that have not been closed, oldest first."""
    return [workspace for workspace in recorded() if workspace.is_open()]
