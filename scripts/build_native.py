"""This build hook compiles the C parts for this processor, and packs the copy of pip that sidecar carries.

SIDECAR_BUILD_FOR names other processors, as a release does. Otherwise sidecar compiles for one when it first needs to.
"""

import importlib.metadata
import io
import os
import platform
import shutil
import sys
import zipfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

sys.path.insert(0, str(Path(__file__).parents[1]))
from sidecar.core.kit import compiler

THIS_PROCESSOR = platform.machine().replace("arm64", "aarch64")  # A Mac calls it arm64.
CARRIED_PIP = "sidecar/pip.zip"


def compile_for(architectures: list[str]) -> None:
    """What was built from the same sources is kept. What was built from others must not get into the wheel."""
    stamp = f"from-{compiler.fingerprint()}"
    for folder in compiler.BUILT.glob("*"):
        if not (folder / stamp).exists():
            shutil.rmtree(folder)

    ziglang = Path(str(importlib.metadata.distribution("ziglang").locate_file("ziglang")))
    for arch in architectures:
        folder = compiler.BUILT / arch
        if not folder.exists():
            print(f"Compiling sidecar's C parts for {arch}.", file=sys.stderr, flush=True)
            folder.mkdir(parents=True)
            compiler.build(ziglang, arch, folder)
            (folder / stamp).touch()


def pack_pip(packed: Path) -> None:
    """The same pip gives the same bytes, and the file is then left alone, since this checkout may be running it."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for file in sorted(importlib.metadata.files("pip") or ()):
            is_code = file.parts[0] == "pip" and file.suffix not in (".pyc", ".exe")
            is_licence = file.parts[0].endswith(".dist-info") and "licenses" in file.parts
            if is_code or is_licence:
                archive.writestr(zipfile.ZipInfo(str(file)), file.read_binary(), zipfile.ZIP_DEFLATED)
    if not packed.exists() or packed.read_bytes() != content.getvalue():
        packed.write_bytes(content.getvalue())


class NativeBuild(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        compile_for(os.environ.get("SIDECAR_BUILD_FOR", "").split() or [THIS_PROCESSOR])
        pack_pip(Path(self.root, CARRIED_PIP))
