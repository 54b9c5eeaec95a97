"""`sidecar collect` runs the collector as a Compose service."""

import argparse
import threading
from pathlib import Path

from sidecar.capture.collect.workspace import Workspace
from sidecar.capture.run import collector, staging
from sidecar.capture.targets.injection import Expected
from sidecar.cli import Parser, command_parser, options, stopping
from sidecar.core.bundle.folder import check_writable
from sidecar.core.console import say
from sidecar.core.errors import SidecarError
from sidecar.core.host import person
from sidecar.protocol import layout


def workload(text: str) -> Expected:
    try:
        return Expected.parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def parser() -> Parser:
    made = command_parser("collect", "  sidecar collect --stage --out /profiles train llm:2:always")
    about = "NAME[:REPLICAS[:no|on-failure|always[:shared-pids]]]"
    made.add_argument("expected", nargs="+", type=workload, metavar="WORKLOAD", help=about)
    made.add_argument("--stage", action="store_true", help="First copy the kit, and arm the workloads.")
    made.add_argument("--stay", action="store_true", help="Do not end when the workloads have.")
    made.add_argument("--stay-on-error", action="store_true", help="After a failure, stay healthy until stopped.")
    made.add_argument("--root", type=Path, default=Path(layout.CONTAINER_ROOT), help="Holds kit/ and scratch/NAME/.")
    made.add_argument("--out-as", metavar="NAME", help="What to call --out in messages.")
    options.add_keys(made.add_argument, ("out",))
    return made


def main(arguments: list[str]) -> int:
    parsed, stop = parser().parse_args(arguments), stopping.event()
    Path(layout.READY).unlink(missing_ok=True)
    try:
        _collect(parsed, stop)
    except (SidecarError, OSError) as error:
        if not parsed.stay_on_error:
            raise
        say(f"error: {error} {getattr(error, 'remedy', '')}\nNothing is collected until this service is restarted.")
        Path(layout.READY).touch()
        stop.wait()
    return 0


def _collect(parsed: argparse.Namespace, stop: threading.Event) -> None:
    profile = options.profile_of(parsed, inside=True)
    check_writable(Path(profile.out))
    person.act_for_owner_of(Path(profile.out))
    if parsed.stage:
        staging.stage(parsed.root, profile, parsed.expected)
    manifests = [collector.manifest_of(each.name, profile) for each in parsed.expected]
    with collector.workspaces(parsed.root, profile, manifests, out_as=parsed.out_as) as runs:
        _serve(parsed, runs, stop)


def _serve(parsed: argparse.Namespace, runs: list[Workspace], stop: threading.Event) -> None:
    working = collector.Collector(runs, parsed.expected, stays=parsed.stay)
    Path(layout.READY).touch()
    names = ", ".join(each.name for each in parsed.expected)
    for lack in runs[0].manifest.findings:
        say(f"error: {lack.message} {lack.fix}")
    say(f"Ready for {names}, with {runs[0].manifest.tool or 'no profiler'}. Bundles go to {runs[0].destination}.")
    if runs[0].profile.takes_requests:
        say(f"To record: docker compose exec gpu-sidecar sidecar capture {parsed.expected[0].name} --duration 10s")
    try:
        working.run(stop)
    finally:
        Path(layout.READY).unlink(missing_ok=True)
