"""Give the compiled C parts for a processor. An installation from source has only those for its own."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from sidecar.core.console import progress, say
from sidecar.core.errors import CannotProfile
from sidecar.core.kit import cache, compiler, wheels

COMPILER_DOWNLOAD = "80 MB"


def for_arch(arch: str) -> Path:
    installed = compiler.BUILT / arch
    return installed if installed.exists() else as_part(arch)


def as_part(arch: str) -> Path:
    """Give them as a part of the kit, which can be exported to an installation that lacks them."""

    def build(folder: Path) -> None:
        installed = compiler.BUILT / arch
        if installed.exists():
            shutil.copytree(installed, folder, dirs_exist_ok=True)
        else:
            _compile(arch, folder)

    return cache.part(f"native-{compiler.fingerprint()}", build, arch)


def _compile(arch: str, folder: Path) -> None:
    remedy = (
        f"Check free disk, the network and pip's settings. `sidecar kit export FILE --arch {arch} --portable` on a "
        "connected machine packs these parts, and `sidecar kit import FILE` installs them here."
    )
    say(f"Building sidecar's C parts for {arch}, once. This fetches a compiler with pip ({COMPILER_DOWNLOAD}).")
    with tempfile.TemporaryDirectory(dir=folder) as tools:
        wheels.install([compiler.REQUIREMENT], Path(tools), remedy=remedy)
        try:
            with progress("Compiling"):
                compiler.build(Path(tools, "ziglang"), arch, folder)
        except subprocess.CalledProcessError as error:
            raise CannotProfile(
                f"The compiler failed for {arch}, with exit code {error.returncode}.", remedy
            ) from error
