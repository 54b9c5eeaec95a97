"""Find the innermost span that was open on a thread at a time, and the spans around it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sidecar.report.model import columns
from sidecar.report.model.annotations import Spans
from sidecar.report.model.trace import Ints
from sidecar.report.timeline.attribution import MAX_DEPTH

NO_SPAN = -1


class Nest:
    """Spans are known by their rows. Each column has an extra last row, so that NO_SPAN can be looked up too."""

    def __init__(self, spans: Spans[Any]) -> None:
        self.value = np.append(spans.value, NO_SPAN)
        self.parent = np.full(len(self.value), NO_SPAN)
        self._start = spans.start
        self._end = np.append(spans.end, np.iinfo(np.int64).max)
        self._of_thread: dict[int, Ints] = {}
        for thread, rows in columns.members(spans.thread):
            in_order = rows[np.lexsort((-spans.end[rows], spans.start[rows]))]
            self._of_thread[thread] = in_order
            self._find_parents(in_order)

    def _find_parents(self, rows: Ints) -> None:
        """Guess the span that began just before. While the guess has ended, take that one's guess instead."""
        self.parent[rows[1:]] = rows[:-1]
        while len(rows):
            rows = rows[self._end[self.parent[rows]] <= self._start[rows]]
            self.parent[rows] = self.parent[self.parent[rows]]

    def at(self, thread: Ints, time: Ints) -> Ints:
        found = np.full(len(time), NO_SPAN)
        for own, spans in self._of_thread.items():
            rows = np.flatnonzero(thread == own)
            begun = np.searchsorted(self._start[spans], time[rows], "right")
            found[rows] = np.append(NO_SPAN, spans)[begun]
            while len(rows):
                rows = rows[self._end[found[rows]] < time[rows]]
                found[rows] = self.parent[found[rows]]
        return found

    def outwards(self, spans: Ints) -> Iterator[Ints]:
        """Yield these spans, then their parents, and so on until none has any."""
        for _ in range(MAX_DEPTH):
            if (spans == NO_SPAN).all():
                return
            yield spans
            spans = self.parent[spans]

    def outermost(self, spans: Ints, is_wanted: list[bool]) -> Ints:
        """Give the outermost span, at or around each of these, whose value is wanted."""
        found: Ints = np.full(len(spans), NO_SPAN)
        if not any(is_wanted):
            return found
        wanted: NDArray[np.bool_] = np.array([*is_wanted, False])
        for level in self.outwards(spans):
            found = np.where(wanted[self.value[level]], level, found)
        return found

    def lineage(self, span: int) -> list[int]:
        """List the values of a span and of those around it, outermost first."""
        found: list[int] = []
        while span != NO_SPAN and len(found) < MAX_DEPTH:
            found.append(int(self.value[span]))
            span = int(self.parent[span])
        return found[::-1]
