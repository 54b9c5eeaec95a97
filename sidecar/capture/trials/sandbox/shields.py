"""Give each of a container's mounts a stand-in, which shows the same files and keeps the trial's changes to itself.

a folder or a volume   an overlay, whose upper layer is a volume of ours
a file                 a copy
a socket               nothing, since a service such as Docker's own would act for the trial
a device               nothing, unless it is a GPU or a camera
anything read-only     itself
"""

import contextlib
import functools
import io
import itertools
import os
import re
import shutil
import stat
import tarfile
from pathlib import Path

import msgspec
from msgspec import Struct

from sidecar.agent.files import text_of
from sidecar.capture.targets.engine import Engine
from sidecar.capture.trials.orders import Permissions
from sidecar.capture.trials.sandbox.base import HARMLESS_DEVICE, CannotShield
from sidecar.capture.trials.sandbox.mounts import Mount
from sidecar.capture.trials.sandbox.premises import Premises

LARGEST_COPY = 256 << 20  # A larger file is surely data, and is mounted read-only.
KERNELS_FOLDERS = ("/proc", "/sys")
SERVICES_FOLDERS = ("/run", "/tmp/.X11-unix")
ENTRIES_LOOKED_AT = 1000
HOLD_NO_FILES = ("proc", "sysfs", "devtmpfs", "devpts", "mqueue", "nsfs", "overlay", "autofs", "cgroup", "cgroup2")


class _Volume(Struct, rename="pascal"):
    driver: str = "local"
    mountpoint: str = ""
    options: dict[str, str] | None = None

    @property
    def folder(self) -> str | None:
        """A volume on a server, or a plugin's, has no folder until a container uses it."""
        options = self.options or {}
        if self.driver != "local":
            return None
        if "bind" in options.get("o", ""):
            return options.get("device")
        return None if "device" in options else self.mountpoint


class Shields:
    def __init__(self, engine: Engine, image: str, permissions: Permissions, premises: Premises) -> None:
        self._engine = engine
        self._image = image
        self._permissions = permissions
        self._premises = premises
        self._layers = ""  # This is the folder of the volume that has every overlay's upper layer.
        self._overlays: dict[str, str] = {}  # A folder that is mounted twice has one overlay.
        self._copies = 0

    def for_all(self, mounts: list[Mount]) -> list[Mount]:
        if self._permissions.in_place:
            return mounts
        own_targets = {os.path.normpath(mount.target) for mount in mounts}
        inner = [each for mount in mounts for each in _mounted_inside(mount) if each.target not in own_targets]
        made = [self._for_path(each) if each.kind == "bind" else self._for_volume(each) for each in (*mounts, *inner)]
        return list(filter(None, made))

    def _for_volume(self, mount: Mount) -> Mount:
        volume = self._inspect(mount.source) if mount.source else None
        if volume is None:  # A real run would make it, empty.
            return Mount("volume", "", mount.target, is_filled=mount.is_filled)
        if volume.folder:
            return self._overlay(os.path.join(volume.folder, mount.subpath), mount)
        if mount.is_read_only:
            return mount._replace(is_filled=self._engine.name == "podman")
        raise CannotShield(f"the volume {mount.source}, which is not on this machine's disk", "Mount it read-only.")

    def _for_path(self, mount: Mount) -> Mount | None:
        source = os.path.realpath(mount.source)
        if any(Path(source).is_relative_to(folder) for folder in KERNELS_FOLDERS):
            return mount._replace(is_read_only=True)
        if Path(source).is_relative_to("/dev") and not Path(source).is_relative_to("/dev/shm"):
            return mount if self._permissions.devices or HARMLESS_DEVICE.match(source) else None
        try:
            facts = os.stat(source)
        except FileNotFoundError:  # A real run would make a folder there.
            return Mount("volume", "", mount.target, is_filled=self._engine.name == "podman")
        except PermissionError:  # The engine can look, and refuses to put an overlay on anything but a folder.
            return mount if mount.is_read_only else self._overlay(source, mount)
        if stat.S_ISDIR(facts.st_mode):
            return self._for_folder(source, mount)
        if not stat.S_ISREG(facts.st_mode):
            return mount if self._permissions.network else None
        if mount.is_read_only or facts.st_size > LARGEST_COPY or not os.access(source, os.R_OK):
            return mount._replace(is_read_only=True)
        return mount._replace(source=self._copy(source, facts))

    def _for_folder(self, source: str, mount: Mount) -> Mount:
        """A socket can be used even where it is read-only, but not through an overlay."""
        is_for_services = any(Path(source).is_relative_to(each) for each in SERVICES_FOLDERS)
        if is_for_services and self._permissions.network:
            return mount._replace(is_read_only=True)
        if mount.is_read_only and not is_for_services and not _has_sockets(source):
            return mount
        return self._overlay(source, mount)

    def _copy(self, source: str, facts: os.stat_result) -> str:
        self._copies += 1
        copy = self._premises.folder / f"file-{self._copies}"
        shutil.copy2(source, copy)
        copy.chmod(stat.S_IMODE(facts.st_mode) | 0o666)  # It has another owner now. Nobody else can enter its folder.
        return str(copy)

    def _overlay(self, folder: str, mount: Mount) -> Mount:
        folder = os.path.normpath(folder)
        if self._engine.name == "podman":
            if ":" in folder + mount.target:
                raise CannotShield(f"{folder}, because Podman takes no colon in an overlay's path")
            return Mount("overlay", folder, mount.target)
        if folder not in self._overlays:
            self._overlays[folder] = self._make_overlay(folder, f"{self._premises.name}-{len(self._overlays)}")
        is_filled = mount.kind == "volume" and mount.is_filled and not mount.is_read_only
        return Mount("volume", self._overlays[folder], mount.target, mount.is_read_only, is_filled)

    def _make_overlay(self, folder: str, name: str) -> str:
        """The upper layer lies on the engine's own disk, where overlays work, and where the engine can delete it."""
        layers = f"{self._premises.name}-layers"
        if not self._layers:
            self._create(layers)
            volume = self._inspect(layers)
            assert volume
            self._layers = volume.mountpoint
        holder = self._engine.must(
            "prepare a trial's mounts",
            *("create", "--label", self._premises.label, "--network", "none", "--entrypoint", "/none"),
            *Mount("volume", layers, "/.layers").as_option(),
            self._image,
        )
        empty_layers = _layers_like(folder, name, keeps_owner=not self._is_rootless)
        self._engine.must("prepare a trial's mounts", "cp", "-", f"{holder}:/.layers", feed=empty_layers)
        paths = {"lowerdir": folder, "upperdir": f"{self._layers}/{name}", "workdir": f"{self._layers}/{name}-work"}
        options = ",".join(f"{key}={_escaped(path)}" for key, path in paths.items())
        if self._is_rootless:
            options += ",userxattr"  # Otherwise only root can note that a folder was removed, and `rm -r` fails.
        self._create(name, "--opt", "type=overlay", "--opt", "device=overlay", "--opt", f"o={options}")
        return name

    @functools.cached_property
    def _is_rootless(self) -> bool:
        return "name=rootless" in self._engine.must("describe itself", "info", "--format={{.SecurityOptions}}")

    def _create(self, name: str, *options: str) -> None:
        self._engine.must("make a volume", "volume", "create", "--label", self._premises.label, *options, name)

    def _inspect(self, name: str) -> _Volume | None:
        answer = self._engine.ask("volume", "inspect", "--", name)
        if answer.returncode == 0:
            return msgspec.json.decode(answer.stdout, type=list[_Volume])[0]
        if "no such volume" in answer.stderr.lower():
            return None
        raise self._engine.failure(f"look at the volume {name}", answer.stderr)


def _layers_like(folder: str, name: str, *, keeps_owner: bool) -> bytes:
    """An overlay's top folder has its upper layer's owner and mode, and the container's user writes there."""
    upper = tarfile.TarInfo(name)
    upper.mode = 0o777  # We may be unable to see the owner, and a rootless engine numbers its users differently.
    if keeps_owner:
        with contextlib.suppress(OSError):
            facts = os.stat(folder)
            upper.uid = facts.st_uid
            upper.gid = facts.st_gid
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for entry in (upper, tarfile.TarInfo(f"{name}-work")):
            entry.type = tarfile.DIRTYPE
            entry.mode |= 0o700
            tar.addfile(entry)
    return archive.getvalue()


def _escaped(path: str) -> str:
    return re.sub(r"[\\,:]", r"\\\g<0>", path)


def _has_sockets(folder: str) -> bool:
    """Look only at its first entries, since a folder of data may hold millions of files."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return any(Path(entry).is_socket() for entry in itertools.islice(entries, ENTRIES_LOOKED_AT))
    return False


def _mounted_inside(mount: Mount) -> list[Mount]:
    """An overlay does not show other disks that are mounted in its folder, and `ro` may not reach them."""
    if mount.kind != "bind" or any(Path(mount.source).is_relative_to(each) for each in (*KERNELS_FOLDERS, "/dev")):
        return []
    source = Path(os.path.realpath(mount.source))
    found = {}
    for line in text_of("/proc/self/mounts").splitlines():
        _, place, kind, *_ = line.split()
        path = Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), place))
        is_kernels = any(path.is_relative_to(each) for each in (*KERNELS_FOLDERS, "/dev"))
        if path != source and path.is_relative_to(source) and kind not in HOLD_NO_FILES and not is_kernels:
            target = os.path.normpath(Path(mount.target, path.relative_to(source)))
            found[target] = mount._replace(source=str(path), target=target)
    return list(found.values())
