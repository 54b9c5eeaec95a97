"""Manage a run's private folder, which holds its scratch and a record from which any process can finish collecting."""

import contextlib
import fcntl
import os
import re
import shutil
import subprocess
import time
from pathlib import Path
from typing import IO

from msgspec import Struct, field

from sidecar.capture.collect import records
from sidecar.capture.samplers.base import SampledRun
from sidecar.capture.targets.docker import helper_container
from sidecar.capture.targets.docker.connecting import connect
from sidecar.capture.targets.engine import Engine
from sidecar.capture.targets.injection import LINKS
from sidecar.core.bundle.manifest import Manifest
from sidecar.core.bundle.scratch import Capture, arm, captures
from sidecar.core.errors import SidecarError
from sidecar.core.host import exchange
from sidecar.core.kit import cache
from sidecar.core.settings.profile import Profile
from sidecar.protocol import layout
from sidecar.protocol.messages import Plan

RECORD = "run.json"
DORMANT = "dormant"
CLAIM = "collector"  # Whoever will deliver the run holds a flock on this file.
LOG = "collector.log"
LONGEST_NAME_IN_ID = 40


class Workspace(Struct, kw_only=True, dict=True):
    manifest: Manifest  # Every bundle of this run starts from this.
    profile: Profile
    out: str  # This is an absolute folder. With a volume, bundles only pass through it.
    engine: Engine | None
    engine_id: str | None = None  # The same client reaches another engine under another DOCKER_HOST or context.
    host: str = field(default_factory=lambda: os.uname().nodename)
    label: str | None = None  # The run's containers carry this label.
    # The user knows `out` by this name, where we see it under another.
    out_as: str | None = field(default_factory=lambda: exchange.terms().destination)
    import_limit: int | None = None  # The collector has the memory for a raw stream up to this size.
    is_raw: bool = field(default_factory=lambda: exchange.terms().is_raw)  # Another machine imports and analyses.
    program: str | None = None  # This is the profiler's path on this host.
    gpus: list[str] = []  # These are the UUIDs of the GPUs whose counters the run needs.
    how_to_get_gpu: str | None = None  # This is the remedy in case the workload sees none.
    counters_are_held: bool = False  # Another sidecar has them, so a watch uses a sampler that needs none.
    trace: str | None = None  # This run's counters are to be joined to this report.

    @property
    def id(self) -> str:
        return self.manifest.id

    @property
    def folder(self) -> Path:
        return runs_folder() / self.id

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

    def create(self, scratch: Path | None = None) -> None:
        """Create a workspace. `scratch` names a folder that is mounted already."""
        if self.profile.volume and self.engine:
            helper_container.check_volume(self.engine, self.profile.volume)
        with cache.writing():
            runs_folder().mkdir(parents=True, exist_ok=True)
            self.folder.mkdir(mode=0o700)
            if scratch:
                self.scratch.symlink_to(scratch)
            else:
                self.scratch.mkdir()
                open_to_all(self.scratch)
            self.claim()
            records.write(self.folder / RECORD, self)

    def claim(self) -> bool:
        """Become its collector, unless a living process is. The claim lasts until all who inherit it have ended."""
        descriptor = os.open(self.folder / CLAIM, os.O_CREAT | os.O_WRONLY, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:  # This also happens where the filesystem has no locks.
            os.close(descriptor)
            return False
        self.__dict__[CLAIM] = descriptor
        return True

    def release_claim(self) -> None:
        for descriptor in self.claimed():
            os.close(descriptor)
        self.__dict__.pop(CLAIM, None)

    def claimed(self) -> list[int]:
        return [self.__dict__[CLAIM]] if CLAIM in self.__dict__ else []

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

    def agents(self) -> list[Capture]:
        return captures(self.scratch)

    def living_agents(self) -> list[Capture]:
        return [agent for agent in self.agents() if agent.is_alive()]

    def keep_exit_code(self, code: int) -> None:
        """Note the launch command's code for a later delivery. Compose's is not any one service's."""
        self.manifest.exit_code = None if self.manifest.service else code
        self._save()

    def _save(self) -> None:
        with contextlib.suppress(OSError):
            records.write(self.folder / RECORD, self)

    def is_open(self) -> bool:
        return (self.folder / RECORD).exists() and not (self.folder / DORMANT).exists()

    def disarm(self) -> None:
        (self.scratch / layout.HOOK_SETTINGS).unlink(missing_ok=True)

    def containers(self, *, running: bool) -> list[str] | None:
        """List this run's containers, or give None if the engine cannot say."""
        if not (self.engine and self.label):
            return []
        found = connect(self.engine).containers(self.label, running=running)
        if found and self.engine_id is None:
            self.engine_id = self.engine.identity()
            self._save()
        return None if found == [] and self.engine_id and self.engine_id != self.engine.identity() else found

    def discard(self, folder: Path) -> None:
        """Delete a part of this workspace, even what a killed container's root left in it."""
        _remove(folder)
        if folder.exists() and self.engine:
            with contextlib.suppress(SidecarError):
                helper_container.reclaim(self.engine, self.folder)
            _remove(folder)

    def close(self, *, mounted: bool = True) -> None:
        """A stopped container cannot start again without its mounts, so its empty scratch stays until it goes.

        One that records only on request stays armed, and `sidecar capture` finds it again if it is started.
        """
        is_kept = mounted and self.containers(running=False) != []
        if not (is_kept and self.profile.takes_requests and not self.profile.trigger):
            self.disarm()
        if (self.folder / LINKS).is_symlink():
            shutil.rmtree((self.folder / LINKS).readlink(), ignore_errors=True)
        if is_kept:
            (self.folder / DORMANT).touch()
        else:
            self.discard(self.folder)


def _remove(folder: Path) -> None:
    try:
        shutil.rmtree(folder, ignore_errors=True)
    except RecursionError:  # The workload can nest folders to any depth.
        subprocess.run(["rm", "-rf", "--", folder], stderr=subprocess.DEVNULL, check=False)


def open_to_all(scratch: Path) -> None:
    """Open a folder to whichever user the container runs as."""
    with contextlib.suppress(PermissionError):  # Kubernetes has already done so, as root.
        scratch.chmod(0o1777)


def runs_folder() -> Path:
    return cache.root() / "runs"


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


def wake_restarted() -> None:
    """Open again the dormant runs whose container has been started again."""
    for marker in runs_folder().glob(f"*/{DORMANT}"):
        with contextlib.suppress(OSError):
            if any(agent.is_alive() for agent in captures(marker.parent / layout.SCRATCH)):
                marker.unlink()


def clear_dormant(engine: Engine) -> None:
    """Remove the workspaces whose containers have since been removed from this engine."""
    for marker in runs_folder().glob(f"*/{DORMANT}"):
        with contextlib.suppress(OSError, ValueError):  # Another run may be clearing it.
            workspace = Workspace.load(marker.parent)
            if workspace.engine == engine and workspace.containers(running=False) == []:
                workspace.discard(workspace.folder)
