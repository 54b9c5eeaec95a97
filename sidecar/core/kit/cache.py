"""Cache the kit's parts. A part appears whole, by a rename, and never changes afterwards."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

import msgspec

from sidecar.core.console import say
from sidecar.core.errors import CannotProfile, SidecarError

T = TypeVar("T")
ABANDONED_AFTER_S = 24 * 3600
ARCH = os.uname().machine.replace("arm64", "aarch64")  # A Mac calls it arm64.
MADE_HERE = "agent-"  # The parts with such names are small, and made from this installation's own files.
_IS_DRY_RUN = ContextVar("is_dry_run", default=False)


class NotFetched(SidecarError):
    """A dry run has met something that a real run would download or copy."""

    def __init__(self, what: str) -> None:
        super().__init__(f"The kit lacks {what}, and a dry run fetches nothing.", "A real run fetches it.")


@contextlib.contextmanager
def for_run(*, dry_run: bool) -> Iterator[None]:
    """In a dry run the cache is only read. A part that we would make ourselves is named, and not made."""
    token = _IS_DRY_RUN.set(dry_run)
    try:
        yield
    finally:
        _IS_DRY_RUN.reset(token)


def is_dry_run() -> bool:
    return _IS_DRY_RUN.get()


def before_fetching(what: str) -> None:
    if is_dry_run():
        raise NotFetched(what)


def root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gpu-sidecar")
    return Path(os.environ.get("SIDECAR_CACHE") or default).resolve()


def kit_folder() -> Path:
    """Give the kit's folder. It is apart from the rest of the cache where it is read-only, as in our image."""
    return Path(os.environ.get("SIDECAR_KIT") or root() / "kit").resolve()


def parts_folder(arch: str = ARCH) -> Path:
    return kit_folder() / arch


def parts(pattern: str = "*", arch: str = ARCH) -> list[Path]:
    return sorted(path for path in parts_folder(arch).glob(pattern) if not path.name.startswith("."))


def digest(*pieces: object) -> str:
    parts = (piece if isinstance(piece, bytes) else ascii(piece).encode() for piece in pieces)
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


@contextlib.contextmanager
def writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CannotProfile(
            f"Cannot write to the cache in {root()}: {error.strerror or error}.",
            "Free some space, or set SIDECAR_CACHE to a writable folder on disk.",
        ) from error


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[Path]:
    """Yield a working folder of our own.

    The lock only saves work, since a shared filesystem may have none, or none that reaches other machines.
    """
    work = folder.with_name(f".{folder.name}.{os.urandom(4).hex()}.part")
    with writing():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with folder.with_name(f".{folder.name}.lock").open("w") as lock:
            with contextlib.suppress(OSError):
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    say(f"Waiting for another sidecar, which is preparing {folder.name}.")
                    fcntl.flock(lock, fcntl.LOCK_EX)
            for left in folder.parent.glob(".*.part"):
                with contextlib.suppress(OSError):
                    if left.stat().st_mtime < time.time() - ABANDONED_AFTER_S:
                        shutil.rmtree(left)
            try:
                yield work
            finally:
                shutil.rmtree(work, ignore_errors=True)


def part(name: str, build: Callable[[Path], object], arch: str = ARCH) -> Path:
    """Give the part's folder. If it is missing, `build` fills an empty one."""
    folder = parts_folder(arch) / name
    if is_dry_run() and name.startswith(MADE_HERE):
        return folder
    return made_once(folder, build)


def made_once(folder: Path, build: Callable[[Path], object]) -> Path:
    if not folder.exists():
        before_fetching(folder.name)
        with _locked(folder) as work:
            if not folder.exists():
                work.mkdir()
                build(work)
                for path in (work, *work.rglob("*")):  # Containers run as any user, whatever our umask is.
                    if not path.is_symlink():
                        path.chmod(0o755 if path.is_dir() or path.stat().st_mode & 0o100 else 0o644)
                try:
                    work.rename(folder)
                except OSError:
                    if not folder.exists():  # Otherwise another machine finished first.
                        raise
    return folder


def remove(folder: Path) -> None:
    with _locked(folder) as work:
        folder.rename(work)


def remembered(key: tuple[object, ...], kind: type[T], ask: Callable[[], T]) -> T:
    """Cache an answer that is slow to get, and that holds for as long as its key does."""
    path = root() / "answers" / f"{digest(*key)}.json"
    for known in dict.fromkeys((path, kit_folder().parent / "answers" / path.name)):
        with contextlib.suppress(OSError, ValueError):
            return msgspec.json.decode(known.read_bytes(), type=kind)
    answer = ask()
    if is_dry_run():
        return answer
    with writing():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.urandom(4).hex()}")
        draft.write_bytes(msgspec.json.encode(answer))
        draft.rename(path)
    return answer
