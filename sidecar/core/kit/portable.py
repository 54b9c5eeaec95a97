"""Build the parts with which sidecar itself runs on a machine, or in a container, where nothing is installed."""

import importlib.metadata
import re
import shutil
from pathlib import Path
from typing import NamedTuple

from sidecar.core.console import say
from sidecar.core.kit import cache, native_parts, wheels
from sidecar.core.kit.agent import PACKAGE
from sidecar.core.kit.versions import OLDEST_GLIBC
from sidecar.core.units import size_text

PYTHON_VERSION = "3.12"
INTERPRETER = f"bin/python{PYTHON_VERSION}"
UNUSED_PACKAGES = re.compile(r"tk|ncurses|readline|tzdata|zstd|libpython|libgomp|ca-certificates|ld_impl.*")
PYTHON_FILES = re.compile(
    rf"{INTERPRETER}|lib/lib(?!python|[a-z]*san|gomp|itm|quadmath)[^/]*\.so[^/]*"
    r"|lib/python3\.12/(?!test/|idlelib/|tkinter/|turtledemo/|ensurepip/|lib2to3/|pydoc_data/|config-).*\.(py|so)"
)
LIBRARIES = ("docker", "msgspec", "nvidia-ml-py", "pyyaml", "requests", "rich")
# A watch needs these too.
FOR_ANALYSIS = ("adbc-driver-sqlite", "arro3-compute", "arro3-core", "jinja2", "numpy")
MAIN = """\
import os
import sys

sys.path[1:1] = [os.path.join(os.path.dirname(sys.path[0]), name) for name in {libraries!r}]
from sidecar.cli import main

sys.exit(main())
"""


class Portable(NamedTuple):
    """These parts lie side by side in one folder. `python/INTERPRETER -I code` is then the command `sidecar`."""

    python: Path
    code: Path
    libraries: list[Path]

    @property
    def parts(self) -> list[Path]:
        return [self.python, *self.libraries, self.code]

    def command(self, folder: str) -> list[str]:
        return [f"{folder}/{self.python.name}/{INTERPRETER}", "-I", f"{folder}/{self.code.name}"]


def for_arch(arch: str, *, analyses: bool) -> Portable:
    groups = (LIBRARIES, FOR_ANALYSIS) if analyses else (LIBRARIES,)
    return Portable(_python(arch), _code(arch), [_libraries(group, arch) for group in groups])


def _python(arch: str) -> Path:
    def build(folder: Path) -> None:
        from sidecar.core.kit import conda

        found = conda.search(f"python {PYTHON_VERSION}.*", arch, with_needs=True)
        packages = [package for package in found if not UNUSED_PACKAGES.fullmatch(package.name)]
        say(f"Fetching Python for {arch} from conda-forge, once ({size_text(sum(each.size for each in packages))}).")
        for package in packages:
            conda.unpack(package, folder, lambda name: name if PYTHON_FILES.fullmatch(name) else None)

    return cache.part(f"portable-python-{PYTHON_VERSION}", build, arch)


def _requirements(names: tuple[str, ...]) -> list[str]:
    declared = (each for each in importlib.metadata.requires("gpu-sidecar") or () if ";" not in each)
    return [each for each in declared if re.split(r"[<>=!~ ]", each)[0] in names]


def _name_of(names: tuple[str, ...]) -> str:
    return f"portable-libraries-{cache.digest(PYTHON_VERSION, _requirements(names))[:8]}"


def _libraries(names: tuple[str, ...], arch: str) -> Path:
    def build(folder: Path) -> None:
        say(f"Fetching {', '.join(names)} for {arch} with pip, once.")
        systems = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, OLDEST_GLIBC[1] + 1))]
        for_that_python = [
            f"--python-version={PYTHON_VERSION}",
            "--implementation=cp",
            *(f"--platform={system}_{arch}" for system in systems),
        ]
        remedy = (
            f"Check the network and pip's settings. `sidecar kit export FILE --arch {arch} --portable` on a "
            "connected machine packs them, and `sidecar kit import FILE` installs them here."
        )
        wheels.install(_requirements(names), folder, remedy=remedy, options=for_that_python)
        for unused in (*folder.glob("*/**/tests"), *folder.glob("*/include"), folder / "bin"):
            shutil.rmtree(unused, ignore_errors=True)

    return cache.part(_name_of(names), build, arch)


def _code(arch: str) -> Path:
    """Copy this installation, so that both sides always run the same version."""
    patterns = ("**/*.py", "report/render/page/templates/*")
    files = {path.relative_to(PACKAGE): path for pattern in patterns for path in sorted(PACKAGE.glob(pattern))}
    for path in sorted(native_parts.for_arch(arch).iterdir()):
        files[Path("agent/native/built", arch, path.name)] = path
    main = MAIN.format(libraries=[_name_of(LIBRARIES), _name_of(FOR_ANALYSIS)])

    def build(folder: Path) -> None:
        (folder / "__main__.py").write_text(main)
        for name, source in files.items():
            copy = folder / PACKAGE.name / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, copy)

    digest = cache.digest(main, *(path.read_bytes() for path in files.values()))
    return cache.part(f"agent-portable-{digest}", build, arch)
