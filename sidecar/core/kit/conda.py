"""Look up, download and check packages from conda-forge, and unpack the files that we use."""

import hashlib
import http.client
import json
import re
import subprocess
import sysconfig
import tempfile
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from conda_package_streaming.package_streaming import stream_conda_component

from sidecar.core.console import progress, say
from sidecar.core.errors import CannotProfile
from sidecar.core.host.detached import start_detached
from sidecar.core.kit import cache, wheels
from sidecar.core.kit.unpack import extract
from sidecar.core.kit.versions import OLDEST_GLIBC, Version, dotted, numbers

SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
INDEX_READER = "py-rattler==0.30.0"  # Its interface changes with each minor version.
INDEX_READER_DOWNLOAD = "27 MB"
NETWORK_LIMIT_S = 60
OFFLINE_REMEDY = (
    "Check free disk, the network, any proxy and its CA (SSL_CERT_FILE). With no network, run "
    "`sidecar kit export kit.tar` on a connected machine and `sidecar kit import kit.tar` here."
)


class Package(NamedTuple):
    name: str
    version: Version
    url: str
    size: int
    sha256: str
    depends: tuple[str, ...]

    def requirement(self, name: str) -> str:
        return next((spec for spec in self.depends if spec.split()[0] == name), name)

    def lowest(self, name: str) -> Version:
        """Give the lowest version of a dependency that this package accepts."""
        bound = re.search(r">=([0-9.]+)", self.requirement(name))
        return numbers(bound[1]) if bound else ()


def search(spec: str, arch: str, *, with_needs: bool = False, may_lack: bool = False) -> list[Package]:
    """List the matching packages, oldest first. With `with_needs`, list the best one and all that it depends on."""
    cache.before_fetching(spec.split()[0])
    glibc = dotted(OLDEST_GLIBC) if with_needs else ""
    arguments = [str(_index_reader(spec.split()[0])), spec, SUBDIRS[arch], str(cache.root() / "index"), glibc]
    index = start_detached("sidecar.core.kit.index", arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    try:
        answer, complaint = index.communicate()
    finally:
        index.kill()
    if index.returncode:
        cause = (answer or complaint).decode(errors="replace").strip().rpartition("\n")[2].strip()
        problem = f"The kit lacks {spec.split()[0]}, and conda-forge cannot be reached ({cause or 'no answer'})."
        raise CannotProfile(problem, OFFLINE_REMEDY)
    found = [
        Package(name, numbers(version), url, size, sha256, tuple(depends))
        for name, version, url, size, sha256, depends in json.loads(answer)
    ]
    if not found and not may_lack:
        raise CannotProfile(
            f"conda-forge offers no {spec} for {arch}.",
            "Install it on this machine. Name a profiler that is not on PATH with --nsys or --ncu.",
        )
    return found


def _index_reader(wanted: str) -> Path:
    """Fetch the library that reads the index. It is large, and a machine with a whole kit never needs it."""

    def build(folder: Path) -> None:
        say(f"Fetching py-rattler with pip, once ({INDEX_READER_DOWNLOAD}), to look for {wanted} on conda-forge.")
        try:
            wheels.install([INDEX_READER], folder, remedy=OFFLINE_REMEDY)
        except CannotProfile as error:
            raise CannotProfile(f"The kit lacks {wanted}, and {error.problem}", error.remedy) from error

    # Machines of several kinds may share one home folder.
    name = f"reader-{cache.digest(INDEX_READER, sysconfig.get_platform(), sysconfig.get_config_var('SOABI'))}"
    return cache.made_once(cache.root() / "index" / name, build)


def with_libraries(spec: str, libraries: tuple[str, ...], arch: str) -> list[Package]:
    """Find the newest package that runs on old glibc, and the versions of these libraries that it asks for."""

    def newest(wanted: str) -> Package:
        found = search(wanted, arch)
        return ([package for package in found if package.lowest("__glibc") <= OLDEST_GLIBC] or found)[-1]

    main = newest(spec)
    return [main, *(newest(main.requirement(name)) for name in libraries)]


def unpack(package: Package, into: Path, place: Callable[[str], str | None]) -> None:
    """`place` gives each file's path under `into`, or None to leave it out."""
    with tempfile.TemporaryDirectory(dir=into) as folder:
        archive = Path(folder, package.url.rsplit("/", 1)[-1])
        _download(package, archive)
        with progress(f"Unpacking {package.name}"):
            for tar, member in stream_conda_component(archive):
                extract(tar, member, into, place)


def _download(package: Package, path: Path) -> None:
    """urllib trusts the system's certificates and SSL_CERT_FILE, as the index's client does."""
    checksum, request = hashlib.sha256(), urllib.request.Request(package.url, headers={"User-Agent": "gpu-sidecar"})
    opener = urllib.request.build_opener()  # urlopen's own keeps the certificates and the proxy of its first use.
    try:
        with (
            opener.open(request, timeout=NETWORK_LIMIT_S) as response,
            progress(f"Fetching {package.name}", package.size) as advance,
            path.open("wb") as file,
        ):
            while block := response.read(1 << 20):
                file.write(block)
                checksum.update(block)
                advance(len(block))
    except (OSError, http.client.HTTPException) as error:
        raise CannotProfile(f"The download of {path.name} failed: {error}.", OFFLINE_REMEDY) from error
    if checksum.hexdigest() != package.sha256:
        raise CannotProfile(
            f"{path.name} does not have the checksum that conda-forge lists, so it was thrown away.",
            "Run the command again. If it recurs, a proxy or mirror is altering downloads.",
        )
