"""This is the Python interface, which `sidecar.open` and `sidecar.diff` lead to. docs/python.md describes it."""

import html
import io
import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import msgspec
from rich.console import Console

from sidecar.capture.collect import latest
from sidecar.core.console import say
from sidecar.core.errors import SidecarError
from sidecar.report.analysis.diff.comparing import Diff, compare
from sidecar.report.analysis.opening import Opener
from sidecar.report.analysis.result import Analysis
from sidecar.report.model.summary import Summary
from sidecar.report.readers import saved_summary
from sidecar.report.render.page import history, report_page
from sidecar.report.render.terminal import screen

if TYPE_CHECKING:
    import pyarrow as pa


class Capture:
    """This is one opened capture. A notebook shows it as the report's page, and `print` as the terminal's report.

    The tables need pyarrow. For a report of Nsight they also need Nsight, so the first one that you read may download
    several hundred megabytes, after saying so on standard error.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = latest.resolved(Path(path).expanduser()).absolute()
        opener = Opener()
        opener.takes_stored = True  # The summary then needs no download of Nsight.
        self._is_summary = bool(saved := saved_summary.read(self.path))
        self._opened = Analysis(saved) if saved else opener.open(self.path)
        self.summary: Summary = self._opened.summary

    @cached_property
    def kernels(self) -> "pa.Table":
        """Give a row for each launch of a kernel, or of a CUDA graph that was traced whole."""
        return _rows().kernels(self._whole)

    @cached_property
    def operators(self) -> "pa.Table":
        """Give a row for each operator, as one module and line call it in the steady steps. The costliest is first."""
        return _rows().operators(self._whole)

    @cached_property
    def ranges(self) -> "pa.Table":
        """Give a row for each time that an NVTX range ran."""
        return _rows().ranges(self._whole)

    @cached_property
    def steps(self) -> "pa.Table":
        """Give a row for each step of the GPU that sets the pace, warm-up included."""
        return _rows().steps(self._whole)

    @cached_property
    def _whole(self) -> Analysis:
        if self._is_summary:
            raise SidecarError(f"{self.path} is a summary, which has no tables.", "Open its bundle.")
        is_stored = self.summary.source.kind and not self._opened.contents.source.kind
        if is_stored:
            say(f"The tables of {self.path.name} need Nsight, which this machine lacks. Its summary does not.")
        whole = Opener().open(self.path) if is_stored else self._opened
        for finding in whole.summary.findings:  # Empty tables would say that nothing ran.
            if finding.code in ("report-unreadable", "import-failed"):
                raise SidecarError(finding.message, finding.fix)
        return whole

    def _repr_html_(self) -> str:
        return _framed(report_page.render(self._opened))

    def __str__(self) -> str:
        return _printed(lambda console: screen.show(console, self.summary))

    def __repr__(self) -> str:
        return f"sidecar.open({str(self.path)!r})"


class Comparison(Diff):
    """This has the keys of `sidecar diff --json` as attributes."""

    def _repr_html_(self) -> str:
        return _framed(history.render_diff(self, {}))

    def __str__(self) -> str:
        return _printed(lambda console: screen.show_diff(console, self))


class CannotTell(SidecarError):
    """The two captures do not show whether B is slower. `comparison.doubts` says why."""

    def __init__(self, comparison: Comparison) -> None:
        super().__init__(comparison.doubts[0].message, comparison.doubts[0].fix)
        self.comparison = comparison


Source = Capture | str | os.PathLike[str]


def open(path: str | os.PathLike[str]) -> Capture:
    """Open a bundle, `latest`, a saved summary, or any file that `sidecar report` reads, or raise SidecarError.

    An empty or doubtful capture opens too, and `summary.findings` says what is wrong with it.
    """
    return Capture(path)


def diff(a: Source, b: Source, *, fail_above: float | None = None) -> Comparison:
    """Compare B with the baseline A.

    With `fail_above`, a percentage, `failed` says whether B is that much slower. Where the two cannot be judged, this
    raises CannotTell, so that a test does not pass on an empty, crashed or noisy capture.
    """
    if fail_above is not None and not 0 <= fail_above < float("inf"):
        raise SidecarError(f"fail_above is {fail_above}.", "Give a percentage of 0 or more.")
    before, after = (each if isinstance(each, Capture) else Capture(each) for each in (a, b))
    comparison = Comparison(**msgspec.structs.asdict(compare(before.summary, after.summary, fail_above)))
    if comparison.outcome == "cannot-tell":
        raise CannotTell(comparison)
    return comparison


def _rows() -> ModuleType:
    """pyarrow is as large as all the rest, and only the tables need it."""
    try:
        from sidecar.report.analysis import rows
    except ModuleNotFoundError as error:
        # A traceback shows only the problem, so that names the remedy too.
        problem = "A capture's tables need pyarrow, and `pip install pyarrow` adds it."
        raise SidecarError(problem, "Install it into the same environment as sidecar.") from error
    return rows


def _framed(page: str) -> str:
    """The frame keeps the page's styles and scripts apart from the notebook's."""
    style = "width:100%;height:800px;border:0"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def _printed(show: Callable[[Console], None]) -> str:
    console = Console(
        file=(text := io.StringIO()),
        width=screen.PIPED_WIDTH,
        highlight=False,
        emoji=False,
        color_system=None,
        force_jupyter=False,
    )
    show(console)
    return text.getvalue()
