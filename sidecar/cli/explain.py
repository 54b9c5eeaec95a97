"""`sidecar explain` finds the cause in the log of a profiler, or of a program that ran out of GPU memory."""

import io
import sys
from collections.abc import Iterator
from pathlib import Path

from sidecar.cli import Parser, command_parser, printing
from sidecar.core.bundle import archives
from sidecar.core.errors import SidecarError, UsageError
from sidecar.core.findings.meanings import MEANINGS
from sidecar.core.findings.messages import explain
from sidecar.core.findings.remedies import REMEDIES
from sidecar.protocol.layout import LOG, REPORT_SUFFIXES

BLOCK, OVERLAP = 1 << 20, 1024  # These count characters. A message may straddle two blocks.


def _blocks(name: str) -> Iterator[str]:
    path = Path(name, LOG) if Path(name).is_dir() else Path(name)
    if path.suffix in (*REPORT_SUFFIXES, ".sqlite"):
        raise UsageError(f"{path} is a report, not a log.", "`sidecar report` checks it.")
    try:
        raw = sys.stdin.buffer if name == "-" else archives.opened(path)
        with io.TextIOWrapper(raw, encoding="utf-8-sig", errors="replace") as file:
            tail = ""
            while block := file.read(BLOCK):
                yield tail + block
                tail = block[-OVERLAP:]
    except archives.DAMAGE as error:
        reason = getattr(error, "strerror", None) or error
        raise SidecarError(f"Cannot read {path}: {reason}.", "Name a log, a bundle, or - for input.") from error


def _meaning_of(code: str) -> list[str] | None:
    from sidecar.report.diagnosis.advice.table import CODES  # This is too slow to load for every log.

    if code in REMEDIES:
        return [f"[{code}] {MEANINGS[code]}", f"  {REMEDIES[code]}"]
    if code in CODES:
        return [f"[{code}] This is a cause of a step's time. The manual describes it in docs/causes.md."]
    return None


def parser() -> Parser:
    made = command_parser("explain", "  sidecar explain ncu.log\n  kubectl logs POD | sidecar explain -")
    made.add_argument(
        "log", metavar="LOG", help="A file, a bundle, - for standard input, or a code that sidecar printed."
    )
    made.add_argument("--json", action="store_true", help="Print the findings as JSON.")
    return made


def main(arguments: list[str]) -> int:
    options = parser().parse_args(arguments)
    is_log = options.json or options.log == "-" or Path(options.log).exists()
    meaning = None if is_log else _meaning_of(options.log.strip("[]"))
    if meaning:
        printing.lines(meaning)
        return 0
    found = explain(_blocks(options.log))
    if options.json:
        printing.as_json({"findings": found})
    else:
        printing.lines(printing.of_findings(found) or ["No known error was found. Give the profiler's whole output."])
    return 0
