"""Draw one typical step close up: when the GPU was busy, when it was idle, and for which causes."""

import itertools
from typing import NamedTuple

import numpy as np

from sidecar.core.units import time_text
from sidecar.report.diagnosis import labels
from sidecar.report.diagnosis.causes import launch_bound
from sidecar.report.diagnosis.ranking import Diagnosis
from sidecar.report.model import columns
from sidecar.report.model.trace import Floats, Ints
from sidecar.report.render.causes import title_of
from sidecar.report.render.page.steps import WIDTH, Box
from sidecar.report.timeline.gpu_work import GpuWork

COLUMNS = 500
LEVELS = 20  # A column's height is rounded to one of these.
LEAST_LABELLED = 0.01  # This is a share of the step.
SLIVER = 0.02  # A cause with less than this share of a gap's main cause is too thin to draw.
BUSY = ("gpu-busy", "memory-bound", "compute-bound")


class Label(NamedTuple):
    x: float
    kind: str
    text: str


class CloseUp(NamedTuple):
    step: Box
    work: list[Box]
    gaps: list[Box]
    labels: list[Label]


def of(diagnosis: Diagnosis) -> CloseUp | None:
    """Draw the replayed step nearest to the median. In each column, the busy and the idle time make up the whole."""
    division = diagnosis.run.division
    if not division:
        return None
    named = labels.of(diagnosis)
    steps = np.intersect1d(division.step_of(named.rows), np.flatnonzero(division.steady))
    if not len(steps):
        return None
    at = int(steps[np.abs(division.ns[steps] - np.median(division.ns[division.steady])).argmin()])
    first = int(division.edges[at])
    ns = max(1, int(division.ns[at]))
    pieces, gaps = _pieces_and_gaps(diagnosis.run.gpu, named, first, first + ns)
    gaps = _as_counted(gaps, diagnosis)

    edges = first + np.linspace(0, ns, COLUMNS + 1).astype(np.int64)
    covered = _Stack(edges)
    work = [box for own in pieces for box in covered.add(own)]
    covered.begin_row()
    idle = [box for own in gaps for box in covered.add(own)]
    step = Box(0, WIDTH, 1, "", f"step {at + division.first_number}, {time_text(ns)}", first, ns)
    return CloseUp(step, work, idle, _labels(gaps, first, ns))


class _Times(NamedTuple):
    code: str
    title: str
    start: Ints
    end: Ints


def _pieces_and_gaps(work: GpuWork, named: labels.Labels, first: int, last: int) -> tuple[list[_Times], list[_Times]]:
    """Take all that ran within these times, even what an earlier step or another thread launched.

    Where work overlaps, the first in the list is drawn, so the computing comes before the copies and collectives.
    """
    earlier = np.arange(np.searchsorted(work.start, last))
    rows = earlier[work.end(earlier) > first]
    start = np.maximum(work.start[rows], first)
    end = np.minimum(work.end(rows), last)

    codes = [*named.codes, "gpu-busy", "unexplained"]  # The last two are for work that the replay does not hold.
    place = np.minimum(np.searchsorted(named.rows, rows), len(named.rows) - 1)
    is_named = named.rows[place] == rows
    of_work = np.where(is_named, named.of_work[place], codes.index("gpu-busy"))
    of_gap = np.where(is_named, named.of_gap[place], codes.index("unexplained"))

    moves_data = (work.transfer | work.collective)[rows]
    pieces = []
    for key, own in columns.members(moves_data * len(codes) + of_work):
        code = codes[key % len(codes)]
        pieces.append(_Times(code, title_of(code), start[own], end[own]))

    reached = np.maximum.accumulate(np.append(first, end))[:-1]
    waiting = np.flatnonzero(start > reached)
    weights = np.zeros((len(codes), len(waiting)))
    when = np.zeros_like(weights)
    weights[: len(named.codes)] = named.in_gap[:, place[waiting]] * is_named[waiting]
    when[: len(named.codes)] = named.when[:, place[waiting]]
    unshared = np.flatnonzero(~weights.any(axis=0))
    weights[of_gap[waiting[unshared]], unshared] = 1
    return pieces, _divided(reached[waiting], start[waiting], codes, weights, when)


def _divided(start: Ints, end: Ints, codes: list[str], weights: Floats, when: Floats) -> list[_Times]:
    """One gap can have several causes in turn. `weights` and `when` have a row for each code, and a column a gap.

    GPU    ####                        ####
    host       |host work ....|input..|
    """
    weights = np.where(weights < SLIVER * weights.max(axis=0), 0, weights)
    order = np.argsort(when, axis=0, kind="stable")
    so_far = np.cumsum(np.take_along_axis(weights, order, axis=0), axis=0)
    ends = start + np.round(so_far / so_far[-1] * (end - start)).astype(np.int64)
    starts = np.vstack((start, ends[:-1]))
    gaps = []
    for at, code in enumerate(codes):
        is_own = ((order == at) & (ends > starts)).T
        if is_own.any():
            title = "Gaps between kernels" if code in BUSY else title_of(code)
            gaps.append(_Times(code, title, starts.T[is_own], ends.T[is_own]))
    return gaps


def _as_counted(gaps: list[_Times], diagnosis: Diagnosis) -> list[_Times]:
    """The shares count the gaps after a wait for that wait's cause. Where that is most of them, so does the picture."""
    graph = diagnosis.run.graph
    own_share = {code: graph.on_path(nodes) / graph.total_ns for code, nodes in diagnosis.nodes.items()}
    counted = {limit.code: limit.share for limit in diagnosis.limits}
    gainer = max(counted, key=lambda code: counted[code] - own_share[code], default=None)
    found = []
    for own in gaps:
        is_given_away = counted.get(own.code, 0) < own_share.get(own.code, 0) / 2
        if gainer and own.code == launch_bound.CODE and is_given_away:
            found.append(own._replace(code=gainer, title=f"Catching up after {title_of(gainer).lower()}"))
        else:
            found.append(own)
    return found


class _Stack:
    """Pile each cause on those before it. Only the pile's top is rounded, so the roundings never add up to a hole."""

    def __init__(self, edges: Ints) -> None:
        self._edges = edges
        self._covered = columns.Intervals(edges[:0], edges[:0])
        self._top: Ints = np.zeros(len(edges) - 1, np.int64)
        self._floor: Ints = self._top

    def begin_row(self) -> None:
        self._floor = self._top

    def add(self, times: _Times) -> list[Box]:
        known = self._covered
        self._covered = columns.Intervals.union(np.append(known.start, times.start), np.append(known.end, times.end))
        shares = np.diff(self._covered.before(self._edges)) / np.maximum(np.diff(self._edges), 1)
        top = np.round(shares * LEVELS).astype(np.int64)
        bottom = self._top - self._floor
        height = top - self._top
        self._top = top

        changes = np.diff(height, prepend=-1) | np.diff(bottom, prepend=-1)
        begins = np.flatnonzero(changes).tolist()
        column = WIDTH / COLUMNS
        return [
            Box(
                left * column,
                (right - left) * column,
                height[left] / LEVELS,
                times.code,
                times.title,
                bottom=bottom[left] / LEVELS,
            )
            for left, right in itertools.pairwise([*begins, COLUMNS])
            if height[left]
        ]


def _labels(gaps: list[_Times], first: int, step_ns: int) -> list[Label]:
    """Label each cause of idle time once, where its gaps begin to matter."""
    found = []
    for own in gaps:
        so_far = np.cumsum(own.end - own.start)
        total = int(so_far[-1])
        if own.code not in BUSY and total >= LEAST_LABELLED * step_ns:
            begins = own.start[np.searchsorted(so_far, total / 10)]
            count = f" in {len(so_far):,} gaps" if len(so_far) > 1 else ""
            found.append(Label((begins - first) * WIDTH / step_ns, own.code, f"{own.title}: {time_text(total)}{count}"))
    return sorted(found)
