"""Open a bundle or a file of any readable kind, and analyse it. Nothing is ever written beside the input."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from sidecar.core import findings
from sidecar.core.bundle import counters, gpu_failure, network, sensors, stacks, standstill
from sidecar.core.bundle import manifest as manifests
from sidecar.core.bundle.manifest import Manifest
from sidecar.core.console import printable, progress, say
from sidecar.core.errors import SidecarError, UsageError
from sidecar.core.kit.nsight_export import NsightExport
from sidecar.core.kit.tools import Name
from sidecar.core.settings import modes
from sidecar.core.units import size_text
from sidecar.protocol.layout import RECORDING_SUFFIX
from sidecar.protocol.messages import Reading
from sidecar.report import readers
from sidecar.report.analysis import coverage, idle_part, inputs, manifest_facts, passes, wanted_steps
from sidecar.report.analysis.gpu_memory import refusal
from sidecar.report.analysis.part import Part, cut
from sidecar.report.analysis.passes import jetson
from sidecar.report.analysis.result import Analysis, Timeline
from sidecar.report.model import trials
from sidecar.report.model.contents import Contents
from sidecar.report.model.revision import revision
from sidecar.report.model.summary import Summary
from sidecar.report.model.trace import Trace
from sidecar.report.readers import counter_samples, python_stacks, saved_summary, workload_facts
from sidecar.report.readers.base import Request
from sidecar.report.readers.board_readings import log_of
from sidecar.report.steps.carrying import carried_over
from sidecar.report.timeline import models
from sidecar.report.timeline.tables import Tables
from sidecar.report.timeline.tensorrt import with_engines_named
from sidecar.report.timeline.traffic import Traffic

TOOL_OF: dict[str, Name] = {".nsys-rep": "nsys", ".ncu-rep": "ncu"}


class Opener:
    def __init__(
        self,
        nsight: NsightExport | None = None,
        split: models.Split | None = None,
        part: Part | None = None,
        items_per_step: float | None = None,
    ) -> None:
        self._nsight = nsight or NsightExport()
        self._split = split
        self._part = part
        self._items = items_per_step
        self.takes_stored = False  # The caller needs only the summary, and no timeline.

    def summary(self, path: Path) -> Summary:
        """Also accept a summary that was saved earlier."""
        with inputs.unwrapped(path) as found:
            return saved_summary.read(found) or self.open(found).summary

    def open(self, path: Path) -> Analysis:
        with inputs.unwrapped(path) as found:
            return self._open(found.parent if found.name == manifests.MANIFEST else found)

    def _open(self, path: Path) -> Analysis:
        if not path.is_dir():
            return self.file(path)
        if not (path / manifests.MANIFEST).exists():
            return self.open(inputs.capture_in(path))
        manifest = manifests.verified(path, manifests.read(path))
        stored = self._stored(path, manifest)
        if stored and stored.revision == revision():
            return Analysis(stored)
        analysis = self.bundle(path, manifest)
        if stored and not analysis.summary.source.kind:  # The profiler that reads it could not be fetched.
            return Analysis(_marked_outdated(stored))
        return analysis

    def _stored(self, bundle: Path, manifest: Manifest) -> Summary | None:
        """Give the bundle's own summary if that would do, and making it again would need a download."""
        if not self.takes_stored or self._split or self._part or self._items:
            return None
        suffixes = {Path(file.name).suffix for file in manifest.files}
        if all(self._nsight.is_at_hand(tool) for suffix, tool in TOOL_OF.items() if suffix in suffixes):
            return None
        with contextlib.suppress(SidecarError):
            summary = saved_summary.read(bundle / manifests.SUMMARY)
            if summary and summary.source.kind:
                return summary
        return None

    def file(self, path: Path, *, symbols: bool = False) -> Analysis:
        with progress(f"Reading {path.name}"), contextlib.ExitStack() as resources:
            analysis = self._analyse(_read(path, Request(self._nsight, resources, symbols=symbols)), Manifest(), ())
        analysis.summary.source.name = printable(path.name)
        return analysis

    def bundle(self, path: Path, manifest: Manifest) -> Analysis:
        """A report that cannot be read becomes a finding, because the manifest and the sensors are still of use."""
        names = {file.name for file in manifest.files}
        readings = sensors.read(path) if sensors.SENSORS in names else []
        stood_still = standstill.read(path) if standstill.STANDSTILL in names else None
        peak = jetson.memory_peak(log_of(readings), manifest.board) if manifest.board else None
        try:
            with progress(f"Reading {path.name}"), contextlib.ExitStack() as resources:
                contents = _read_bundle(path, manifest, Request(self._nsight, resources, peak))
                contents.workload = workload_facts.read(path, manifest)
                contents.standstill = stood_still
                if gpu_failure.GPU_FAILURE in names:
                    contents.gpu_failure = gpu_failure.read(path)
                if stacks.STACKS in names:
                    contents.stacks = python_stacks.table_of(stacks.read(path))
                if network.NETWORK in names:
                    contents.network = network.read(path)
                if counters.COUNTERS in names:
                    counter_samples.add_to(contents, counters.read(path))
                analysis = self._analyse(contents, manifest, readings)
        except UsageError:
            raise
        except SidecarError as error:
            is_known = findings.has_error(each for each in manifest.findings if each.code == "import-failed")
            found = [] if is_known else [findings.error("report-unreadable", error.problem, error.remedy)]
            analysis = self._analyse(Contents(findings=found, standstill=stood_still), manifest, readings)
        analysis.summary.versions = analysis.contents.workload.versions
        analysis.summary.switches = analysis.contents.workload.switches
        if trials.TRIALS in names:
            analysis.summary.tried = trials.read(path)
        manifest_facts.add(analysis.summary, manifest, path, saw_gpu=analysis.contents.saw_gpu)
        return analysis

    def _analyse(self, contents: Contents, manifest: Manifest, readings: Sequence[Reading]) -> Analysis:
        summary = Summary(revision=revision(), source=contents.source)
        analysis = Analysis(summary, contents, manifest=manifest, readings=readings, part=self._part)
        analysis.items_per_step = self._items or manifest.items_per_step
        if self._part and not contents.trace and not contents.findings:
            raise UsageError("--from, --to and --steps work only on a trace, and this is none.", "Drop them.")
        contents.coverage = coverage.joined(contents.coverage, manifest.coverage)
        contents.gpu_failure = refusal.failure_of(contents, manifest.exit_code)
        if contents.trace and self._part and idle_part.is_idle(contents.trace, self._part):
            analysis.contents = idle_part.narrowed(contents, contents.trace, self._part)
        elif contents.trace:
            analysis.timeline = self._timeline(contents.trace, contents)
        passes.run_all(analysis)
        analysis.summary.findings = findings.worst_first(analysis.summary.findings)
        return analysis

    def _timeline(self, trace: Trace, contents: Contents) -> Timeline:
        covered = contents.coverage
        if covered:
            contents.findings += coverage.abrupt_ends(trace, covered)
            trace = coverage.complete_part(trace, covered)
        tables = Tables(with_engines_named(trace))
        tables.operators = carried_over(tables)

        part = self._part
        steps = covered["steps"] if covered else None
        if steps and part:
            part = part._replace(steps_before=steps["skipped"])
        elif steps:
            part, missed = wanted_steps.part_for(tables, steps)
            contents.findings += missed
        given = None
        if part:
            tables, given = cut(tables, part)
        lanes = models.lanes(tables, self._split)
        return Timeline(tables, lanes, Traffic(tables, lanes), given)


def _marked_outdated(summary: Summary) -> Summary:
    message = "Another version of sidecar made this summary, and the profiler's report cannot be read here to renew it."
    outdated = findings.warning("summary-outdated", message)
    return replace(summary, findings=findings.worst_first([*summary.findings, outdated]))


def _read(path: Path, request: Request) -> Contents:
    reader = readers.reader_of(path)
    size = path.stat().st_size
    if size > reader.slow_bytes:
        say(f"Reading {path.name} ({size_text(size)}). This takes a while.")
    return reader.read(path, request)


def _read_bundle(path: Path, manifest: Manifest, request: Request) -> Contents:
    names = [file.name for file in manifest.files]
    mode = modes.row_of(manifest.mode)
    if manifests.SAMPLES in names:
        return _read(path / manifests.SAMPLES, request)
    reports = {Path(name).suffix: path / name for name in names if name.endswith(manifests.READABLE_SUFFIXES)}
    if RECORDING_SUFFIX in reports:  # It stands in for a raw stream that nsys could not import.
        reports.pop(".qdstrm", None)
    if mode.first and ".nsys-rep" in reports:  # The other report is the second run's.
        request.symbols = True
        contents = _read(reports.pop(".nsys-rep"), request)
        contents.launches = [each for other in reports.values() for each in _read(other, request).launches or ()]
        return contents
    request.load_only = bool(mode.load_samplers)  # This is a window that was recorded inside a container.
    return _read(next(iter(reports.values())), request) if reports else Contents()
