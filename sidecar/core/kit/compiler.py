"""Compile the C parts with Zig, which needs no system compiler and builds for either processor.

The build hook imports this before any dependency is installed, so it uses only the standard library.
"""

import hashlib
import os
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sidecar.core.kit import musl

REQUIREMENT = "ziglang==0.14.1"  # pyproject.toml names the same one for the build.
SOURCES = Path(__file__).parents[2] / "agent/native"
BUILT = SOURCES / "built"  # An installation has a folder here for each processor that it was built for.
STATIC_PROGRAMS = ("helper", "placeholder", "spare_shell")
STRICT = ("-Wall", "-Werror", "-fno-sanitize=all")


def fingerprint() -> str:
    """Give a name that changes whenever the result would."""
    inputs = (Path(__file__), Path(musl.__file__), *sorted(SOURCES.rglob("*.[ch]")))
    return hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()[:16]


def build(ziglang: Path, arch: str, out: Path) -> None:
    """Fill the folder `out`. `ziglang` is the folder of that package. A failure raises CalledProcessError."""
    with tempfile.TemporaryDirectory(prefix="sidecar-") as work, ThreadPoolExecutor() as pool:
        zig = _Zig(ziglang, arch, Path(work))
        jobs = [pool.submit(step, zig, out) for step in (_hook, _libraries, _static_programs)]
        for job in jobs:
            job.result()


class _Zig:
    def __init__(self, ziglang: Path, arch: str, work: Path) -> None:
        self.arch = arch
        self.glibc_target = f"--target={arch}-linux-gnu.2.17"
        self.libc = ziglang / "lib/libc"
        self._program = ziglang / "zig"
        self.work = work

    def run(self, *arguments: str | Path) -> None:
        """Zig's cache would otherwise stay behind in the user's home."""
        caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(self.work / "cache"))
        subprocess.run([self._program, *arguments], env=os.environ | caches, stdin=subprocess.DEVNULL, check=True)

    def objects(self, command: Sequence[str], sources: Sequence[Path]) -> list[Path]:
        """Compile each of the sources with this command of Zig's, side by side."""
        folder = Path(tempfile.mkdtemp(dir=self.work))
        objects = [folder / f"{number}.o" for number in range(len(sources))]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(lambda source, made: self.run(*command, "-c", source, "-o", made), sources, objects))
        return objects


def _hook(zig: _Zig, out: Path) -> None:
    bare = ("-fPIC", "-ffreestanding", "-fno-builtin", "-fno-stack-protector")
    objects = zig.objects(("cc", zig.glibc_target, "-Os", *STRICT, *bare), [SOURCES / "hook.c"])
    # Without initfirst, other libraries' constructors run once before the agent and again after it.
    zig.run("ld.lld", "-shared", "-s", "--no-undefined", "-z", "initfirst", *objects, "-o", out / "hook.so")


def _libraries(zig: _Zig, out: Path) -> None:
    """Every link has the same options, because Zig compiles its own support libraries again for each new set."""
    cc = ("cc", zig.glibc_target, *STRICT, "-s", "-fPIC")
    link = (*cc, "-O2", "-shared", "-ldl")

    objects = zig.objects((*cc, "-Os"), [SOURCES / "environment_filter.c", SOURCES / "common/command_line.c"])
    zig.run(*link, *objects, "-o", out / "environment_filter.so")

    fast_and_private = (*cc, "-O2", "-fvisibility=hidden")
    common = zig.objects(fast_and_private, sorted(SOURCES.glob("common/*.c")))
    for name in ("recorder", "escort"):
        own = zig.objects(fast_and_private, sorted(SOURCES.glob(f"{name}/*.c")))
        # NVTX closes a library that declines, and ours must stay, because it has handlers for fork and exit.
        zig.run(*link, "-Wl,-z,nodelete", "-lpthread", *common, *own, "-o", out / f"{name}.so")


def _static_programs(zig: _Zig, out: Path) -> None:
    target = f"--target={zig.arch}-linux-musl"
    # `zig clang` is the bare compiler, which starts in a fraction of the time of `zig cc`.
    clang = ("clang", target, "-Os", "-nostdinc", "-fno-stack-protector", "-ffunction-sections", "-fdata-sections")

    for_musl = (*clang, *musl.OPTIONS, *(f"-I{folder}" for folder in musl.own_headers(zig.libc, zig.arch)))
    start = zig.objects((*for_musl, "-DCRT"), [musl.start_file(zig.libc)])
    library = zig.work / "libc.a"
    zig.run("ar", "rcs", library, *zig.objects(for_musl, musl.sources(zig.libc, zig.arch)))

    for_ours = (*clang, *STRICT, *(f"-isystem{folder}" for folder in musl.public_headers(zig.libc, zig.arch)))
    for name in STATIC_PROGRAMS:
        own = zig.objects(for_ours, [SOURCES / f"{name}.c"])
        zig.run("cc", target, "-Os", "-s", "-static", "-nostdlib", *start, *own, library, "-o", out / name)
