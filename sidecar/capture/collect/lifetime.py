"""Create a run's folder, and remove it once nothing needs it.

created -> open -> closed -> removed
            ^         |
            |         v   if a stopped container still mounts it
            +----- dormant
"""

import contextlib
import shutil
import subprocess
from pathlib import Path

from sidecar.capture.collect import containers, records
from sidecar.capture.collect.claim import Claim
from sidecar.capture.collect.workspace import DORMANT, RECORD, Workspace, runs_folder
from sidecar.capture.targets.docker import helper_container
from sidecar.capture.targets.engine import Engine
from sidecar.capture.targets.injection import LINKS
from sidecar.core.bundle.scratch import captures
from sidecar.core.errors import SidecarError
from sidecar.core.kit import cache
from sidecar.protocol import layout


def create(workspace: Workspace, scratch: Path | None = None) -> Claim:
    """Create the folder, with ourselves as its collector. `scratch` names a folder that is mounted already."""
    if workspace.profile.volume and workspace.engine:
        helper_container.check_volume(workspace.engine, workspace.profile.volume)
    with cache.writing():
        runs_folder().mkdir(parents=True, exist_ok=True)
        workspace.folder.mkdir(mode=0o700)
        if scratch:
            workspace.scratch.symlink_to(scratch)
        else:
            workspace.scratch.mkdir()
            open_to_all(workspace.scratch)
        claim = Claim(workspace.folder)
        records.write(workspace.folder / RECORD, workspace)
    return claim


def open_to_all(scratch: Path) -> None:
    """Open a folder to whichever user the container runs as."""
    with contextlib.suppress(PermissionError):  # Kubernetes has already done so, as root.
        scratch.chmod(0o1777)


def close(workspace: Workspace, *, mounted: bool = True) -> None:
    """A stopped container cannot start again without its mounts, so its empty scratch stays until it goes.

    One that records only on request stays armed, and `sidecar capture` finds it again if it is started.
    """
    is_kept = mounted and containers.of(workspace, running=False) != []
    stays_armed = is_kept and workspace.profile.takes_requests and not workspace.profile.trigger
    if not stays_armed:
        workspace.disarm()
    links = workspace.folder / LINKS
    if links.is_symlink():
        shutil.rmtree(links.readlink(), ignore_errors=True)
    if is_kept:
        (workspace.folder / DORMANT).touch()
    else:
        discard(workspace, workspace.folder)


def discard(workspace: Workspace, folder: Path) -> None:
    """Delete a part of a workspace, even what a killed container's root left in it."""
    _remove(folder)
    if folder.exists() and workspace.engine:
        with contextlib.suppress(SidecarError):
            helper_container.reclaim(workspace.engine, workspace.folder)
        _remove(folder)


def _remove(folder: Path) -> None:
    try:
        shutil.rmtree(folder, ignore_errors=True)
    except RecursionError:  # The workload can nest folders to any depth.
        subprocess.run(["rm", "-rf", "--", folder], stderr=subprocess.DEVNULL, check=False)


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
            if workspace.engine == engine and containers.of(workspace, running=False) == []:
                discard(workspace, workspace.folder)
