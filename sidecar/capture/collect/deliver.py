"""Seal a bundle, and only then analyse it, so that the profiler's files are safe whatever the analysis does."""

import contextlib
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sidecar.capture import backends, reporting
from sidecar.capture.backends import plan
from sidecar.capture.collect import bundle_index
from sidecar.capture.collect.workspace import Workspace
from sidecar.capture.targets.docker import helper_container
from sidecar.capture.targets.engine import Engine
from sidecar.core import findings
from sidecar.core.bundle import folder as bundles
from sidecar.core.bundle.manifest import PAGE, SUMMARY, Manifest, as_json
from sidecar.core.console import say
from sidecar.core.errors import SidecarError
from sidecar.core.kit.nsight import TOOLS
from sidecar.core.settings.profile import Profile
from sidecar.protocol import layout
from sidecar.report.model.summary import Summary

if TYPE_CHECKING:
    from sidecar.core.kit.nsight_export import NsightExport


class Delivery(NamedTuple):
    """This says where a sealed bundle goes, and how it is read. A bundle from another machine has no workspace."""

    run: str
    out: str
    keep: int | None = None
    volume: str | None = None
    engine: Engine | None = None  # This has the volume.
    program: str | None = None  # This profiler recorded it.
    profile: Profile | None = None  # This says which kind of tool that is, and may name another.
    skips_analysis: bool = False

    @classmethod
    def of(cls, workspace: Workspace) -> "Delivery":
        profile = workspace.profile
        return cls(
            run=workspace.id,
            out=workspace.out,
            keep=profile.keep,
            volume=profile.volume,
            engine=workspace.engine if profile.volume else None,
            program=workspace.program,
            profile=profile,
            skips_analysis=workspace.is_raw or workspace.import_limit == 0,
        )


class Delivered(NamedTuple):
    entry: bundle_index.Entry
    summary: Summary


@contextlib.contextmanager
def sealing(workspace: Workspace, manifest: Manifest) -> Iterator[Path]:
    try:
        with bundles.sealing(Path(workspace.out), manifest) as draft:
            yield draft
    except OSError as error:
        problem = f"Cannot write the bundle to {workspace.out}: {error.strerror or error}."
        raise SidecarError(problem, f"The profiler's raw files are kept in {workspace.scratch}.") from error


def complete(
    delivery: Delivery, manifest: Manifest, request: str | None = None, nsight: "NsightExport | None" = None
) -> Delivered:
    """Add the summary and the page to a sealed bundle, and make it known. The run's own tools read it, or `nsight`."""
    bundle = Path(delivery.out, manifest.id)
    volume = delivery.volume
    _copy_to_volume(delivery, bundle)
    summary, page = _analyse(delivery, bundle, manifest, nsight)
    try:
        if page:
            bundles.write_whole(bundle / PAGE, page.encode())
        bundles.write_whole(bundle / SUMMARY, as_json(summary))
    except OSError as error:
        say(f"Cannot add the summary to {bundle}: {error.strerror}. The profiler's own files are whole.")
    _copy_to_volume(delivery, bundle)
    if volume:
        shutil.rmtree(bundle, ignore_errors=True)

    entry = bundle_index.Entry.of(f"volume:{volume}/{manifest.id}" if volume else str(bundle), manifest, summary)
    entry.run = delivery.run
    entry.request = request
    entry.delivered_ns = time.time_ns()
    entry.engine = delivery.engine
    entry.program = delivery.program
    entry.keep = delivery.keep
    if delivery.keep:
        _prune(bundle_index.entries(delivery.run), delivery.keep - 1)
    entry.note()
    return Delivered(entry, summary)


def _prune(earlier: list[bundle_index.Entry], keep: int) -> None:
    for entry in earlier[: max(0, len(earlier) - keep)]:
        try:
            entry.remove()
        except (OSError, SidecarError) as error:
            say(f"Cannot remove {entry.place} for --keep: {error}")


def _analyse(
    delivery: Delivery, bundle: Path, manifest: Manifest, nsight: "NsightExport | None"
) -> tuple[Summary, str | None]:
    is_empty = all(file.name == layout.LOG for file in manifest.files) and findings.has_error(manifest.findings)
    if any(finding.code == "not-imported" for finding in manifest.findings) or (is_empty and manifest.service):
        return Summary(findings=manifest.findings), None  # A long-lived collector does not load the analysis for this.
    if delivery.skips_analysis:
        return bundle_index.summary_in(bundle, manifest), None
    try:
        from sidecar.core.kit.nsight_export import NsightExport

        profile = delivery.profile or Profile()
        readers = [TOOLS[backends.of(profile).tool](Path(delivery.program))] if delivery.program else []
        readers += plan.tools_of_first_run(profile) if profile.mode_row.first else []
        return reporting.summarise(bundle, manifest, nsight or NsightExport(readers))
    except Exception as error:  # The bundle is delivered, and the user must still get the workload's exit code.
        failure = findings.error("report-unreadable", f"The analysis failed: {error!r}.")
        return Summary(findings=[failure, *manifest.findings]), None


def _copy_to_volume(delivery: Delivery, bundle: Path) -> None:
    if delivery.volume and delivery.engine:
        try:
            helper_container.deliver(delivery.engine, bundle, delivery.volume)
        except SidecarError as error:
            raise SidecarError(error.problem, f"The bundle is kept in {bundle}.") from error
