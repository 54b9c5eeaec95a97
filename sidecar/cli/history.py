"""`sidecar history` shows step times from capture to capture, in a folder or in a cluster's store."""

import argparse
import io
from collections.abc import Iterator, Sequence
from pathlib import Path

from sidecar.capture.collect import bundle_index
from sidecar.capture.collect.bundle_index import Entry
from sidecar.capture.collect.selection import Selection
from sidecar.cli import Parser, command_parser, histories, options, printing, store
from sidecar.core.bundle import manifest as manifests
from sidecar.core.console import say
from sidecar.core.errors import SidecarError
from sidecar.core.units import rate_text, time_text
from sidecar.report.analysis import history
from sidecar.report.render import history_text

EXAMPLES = """\
  sidecar history profiles
  sidecar history -n ml deploy/llm
  sidecar history -A --parquet fleet.parquet"""


def parser() -> Parser:
    made = command_parser("history", EXAMPLES)
    about = "A folder of bundles (default ./profiles). With -n, one workload, such as deploy/NAME."
    made.add_argument("where", nargs="?", metavar="DIR|WORKLOAD", help=about)
    made.add_argument("--json", action="store_true", help="Print the captures and the changes as JSON.")
    made.add_argument("--parquet", type=Path, metavar="FILE", help="Write the captures as a table too.")
    options.add_last(made.add_argument)
    options.add_cluster(made.add_argument)
    options.add_all_namespaces(made.add_argument)
    options.add_store(made.add_argument)
    return made


def main(arguments: list[str]) -> int:
    parsed = parser().parse_args(arguments)
    if in_cluster := store.named_by(parsed):
        wanted = Selection(namespace=parsed.namespace, workload=parsed.where, last=parsed.last, with_expired=True)
        entries: Sequence[Entry] = in_cluster.entries(wanted)
    else:
        folder = parsed.where or options.profile_of(argparse.Namespace()).out
        entries = sorted(_in_folder(Path(folder).expanduser()), key=lambda entry: entry.started or "")
    found = histories.of(Selection(last=parsed.last).among(entries))
    if parsed.parquet:
        _export(found, parsed.parquet)
    if parsed.json:
        printing.as_json(found)
    elif found.captures:
        _show(found)
    else:
        say("There are no bundles there.")
    return 0


def _in_folder(folder: Path) -> Iterator[Entry]:
    if not folder.is_dir():
        raise SidecarError(f"There is no folder {folder}.", "Name the one that was given to --out.")
    for bundle in (path.parent for path in sorted(folder.glob(f"[!.]*/{manifests.MANIFEST}"))):
        try:
            manifest = manifests.read(bundle)
            summary = bundle_index.summary_in(bundle, manifest)
        except SidecarError as error:
            say(f"{error.problem} It is left out.")
        else:
            entry = Entry.of(str(bundle), manifest, summary)
            entry.id = bundle.name
            yield entry


def _show(found: history.History) -> None:
    marks = {change.id: f"{change.percent:+.0f}%" for change in found.changes}
    rows: list[Sequence[str | None]] = [
        ("STARTED (UTC)", "WORKLOAD", "IMAGE", "MODE", "STEP", "CHANGE", "FIRST CAUSE", "DRAM", "BUNDLE")
    ]
    for each in found.captures:
        started, step = (each.started or "")[:19].replace("T", " "), time_text(each.step_ns) if each.step_ns else None
        rate = rate_text(each.dram_bytes_per_s) if each.dram_bytes_per_s else None
        cause = "capture failed" if each.failed else each.cause
        workload = ", ".join(filter(None, (each.workload, history_text.of_batch(each.series))))
        rows.append((started, workload, each.image, each.mode, step, marks.get(each.id), cause, rate, each.id))
    printing.table(rows)
    printing.lines(
        ["", *(map(history_text.of_change, found.changes) if found.changes else [history_text.of_no_change(found)])]
    )


def _export(found: history.History, path: Path) -> None:
    from arro3.core import Array, DataType, Table
    from arro3.io import write_parquet

    kinds = dict.fromkeys(history.Capture.__struct_fields__, DataType.string())
    kinds |= dict.fromkeys(("step_ns", "dram_bytes_per_s", "items_per_step"), DataType.float64())
    kinds["failed"] = DataType.bool()
    columns = [Array([getattr(each, name) for each in found.captures], kind) for name, kind in kinds.items()]
    packed = io.BytesIO()
    write_parquet(Table.from_arrays(columns, names=list(kinds)), packed, compression="snappy")
    try:
        path.write_bytes(packed.getvalue())
    except OSError as error:
        raise SidecarError(f"Cannot write {path}: {error.strerror}.", "Choose a writable place.") from error
    say(f"Wrote {path}.")
