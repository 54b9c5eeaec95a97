"""Fetch bundles from the far side's outboxes, and analyse them here. The far copy goes only after that."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, TypeVar

from sidecar.capture.collect import bundle_index, deliver, records
from sidecar.capture.remote import parcels
from sidecar.capture.remote.machine import Machine
from sidecar.capture.remote.messages import ToolCall, ToolResult, Waiting
from sidecar.core.bundle import folder as bundles
from sidecar.core.bundle import manifest as manifests
from sidecar.core.bundle import packing
from sidecar.core.console import progress, say
from sidecar.core.errors import SidecarError
from sidecar.core.kit import cache, importer
from sidecar.core.kit.nsight_export import NsightExport
from sidecar.core.kit.tools import Name, Tool

T = TypeVar("T")


def outbox_for(out: Path) -> str:
    """Name the far side's outbox for a folder here. Only we know which folder that is, so no host can choose one."""
    name = cache.digest(os.uname().nodename, os.getuid(), out)
    with cache.writing():
        _record(name).parent.mkdir(parents=True, exist_ok=True)
        bundles.write_whole(_record(name), os.fsencode(out))
    return name


def is_ours(waiting: Waiting) -> bool:
    return waiting.outbox.isalnum() and _record(waiting.outbox).is_file()


def _record(outbox: str) -> Path:
    return cache.root() / "destinations" / outbox


def fetch(machine: Machine, waiting: Waiting) -> bundle_index.Entry | None:
    """Give None if another sidecar here has fetched it meanwhile."""
    out = Path(os.fsdecode(_record(waiting.outbox).read_bytes()))
    with records.in_turn(_record(waiting.outbox).with_suffix(".lock")):
        with (
            progress("Fetching the bundle"),
            machine.link.opened(machine.line("send", waiting.outbox, waiting.id)) as far,
        ):
            assert far.stdout
            arrived = packing.unpack(far.stdout, out)
        if not arrived:
            return None
        entry = _complete(arrived[0], waiting, EitherSide(machine, waiting.program))
        machine.link.call(machine.line("remove", waiting.outbox, waiting.id))
    return entry


def _complete(bundle: Path, waiting: Waiting, nsight: NsightExport) -> bundle_index.Entry:
    manifest = manifests.read(bundle)
    if manifest.id != bundle.name:
        raise SidecarError(f"What arrived as {bundle} is not that bundle.", "Record it again.")
    for stream in [bundle / file.name for file in manifest.files if file.name.endswith(".qdstrm")]:
        try:
            with tempfile.TemporaryDirectory(dir=bundle, prefix=".") as work, progress("Importing the trace"):
                report = nsight.imported(stream, Path(work)).rename(stream.with_suffix(".nsys-rep"))
        except SidecarError as error:
            manifest.findings.insert(0, importer.failure(error))
            bundles.write_whole(bundle / manifests.MANIFEST, manifests.as_json(manifest))
        else:
            manifest.files = [manifests.File.of(report) if f.name == stream.name else f for f in manifest.files]
            bundles.write_whole(bundle / manifests.MANIFEST, manifests.as_json(manifest))
            stream.unlink()
    for path in bundle.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())  # The only other copy is about to be deleted.
    delivery = deliver.Delivery(run=Path(waiting.run or manifest.id).name, out=str(bundle.parent), keep=waiting.keep)
    return deliver.complete(delivery, manifest, nsight=nsight).entry


class EitherSide(NsightExport):
    """A Mac can run none of NVIDIA's tools, and a Jetson's version may not be had here. The far side's then serves."""

    def __init__(self, machine: Machine, program: str | None = None) -> None:
        super().__init__()
        self._machine, self._program, self._has_said = machine, program, False

    def with_any(self, name: Name, path: Path, read: Callable[[Tool], T], *, same_version: bool = False) -> T:
        with contextlib.suppress(SidecarError):
            return super().with_any(name, path, read, same_version=same_version)
        if not self._has_said:
            say(f"No {name} here can read this recording, so {self._machine.host} converts it.")
        self._has_said = True
        return read(FarTool(Path(name), self._machine, self._program))


class FarTool(Tool, frozen=True):
    """`program` is only the tool's name."""

    machine: Machine
    far_program: str | None

    @property
    def title(self) -> str:
        return f"{self.program} on {self.machine.host}"

    @property
    def importer(self) -> Path:
        return self.program

    def run(
        self, arguments: Sequence[str], limit: float, links: Mapping[str, Path], *, importer: bool = False
    ) -> subprocess.CompletedProcess[str]:
        def feed(stream: IO[bytes]) -> None:
            parcels.write_line(stream, ToolCall(self.program.name, self.far_program, list(arguments), limit, importer))
            parcels.write_files(stream, {name: path for name, path in links.items() if name != "out"})

        with self.machine.link.opened(self.machine.line("convert"), feed) as far:
            assert far.stdout
            result = parcels.message_in(far.stdout.readline(), ToolResult)
            if "out" in links:
                parcels.read_files(far.stdout, links["out"])
        return subprocess.CompletedProcess(arguments, result.code, result.stdout, result.stderr)
