"""Ask each cause for its evidence, and rank the causes by what their fixes would save."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sidecar.report.diagnosis import shares
from sidecar.report.diagnosis.advice.frameworks import Program
from sidecar.report.diagnosis.advice.wording import Step, worded
from sidecar.report.diagnosis.cause import Cause
from sidecar.report.diagnosis.causes import CAUSES
from sidecar.report.diagnosis.graph.tables import NONE, Nodes
from sidecar.report.diagnosis.run import Line, Run
from sidecar.report.diagnosis.savings import Savings
from sidecar.report.model import columns
from sidecar.report.model.summary import GuiltyCall, Limit
from sidecar.report.model.trace import Ints
from sidecar.report.timeline.gpu_work import Mask
from sidecar.report.timeline.python_lines import where_text


@dataclass
class Diagnosis:
    run: Run
    program: Program
    limits: list[Limit]
    nodes: dict[str, Nodes]  # Each cause was given these.
    guilty: dict[str, Ints]  # These index the trace's calls.
    # The replay gives these shares of the recorded time: with no edit, and with the profiler's cost taken out.
    replayed: float
    untraced: float

    def guilty_calls(self, least_share: float) -> Iterator[tuple[str, Ints]]:
        for limit in self.limits:
            if limit.share >= least_share and len(self.guilty.get(limit.code, ())):
                yield limit.code, self.guilty[limit.code]


def diagnose(run: Run, program: Program, causes: Sequence[Cause] = CAUSES) -> Diagnosis:
    graph, savings = run.graph, Savings(run)
    awards = shares.award(graph, {cause.CODE: cause.claims(run) for cause in causes})
    evidence = {cause.CODE: cause.evidence(run, awards[cause.CODE].nodes) for cause in causes if cause.CODE in awards}
    lost_ns = {
        code: savings.lost_in_recording(code, own.edit) * graph.total_ns
        for code, own in evidence.items()
        if own.edit and any(change.drops_waits for change in own.edit)
    }

    limits, guilty = [], {}
    untraced = min(1.0, savings.untraced_ns / savings.recorded_ns)
    for code, share in shares.of(awards, lost_ns).items():
        own = evidence[code]
        limit = Limit(code=code, share=share, message="", fix="")
        savings.add_to(limit, own)
        if not (share or limit.saving):
            continue
        _add_line(limit, run, own.line)
        step = Step(run.steps if run.division else None, share * graph.total_ns, limit.source)
        limit.message, limit.fix = worded(code, own.kind, own.facts, program, step)
        if own.calls is not None:
            guilty[code] = _rows_in_trace(run, own.calls)
            limit.calls = _by_name(run, own.calls)
        limits.append(limit)

    limits = ranked(limits)
    savings.relate(limits, evidence)
    nodes = {code: each.nodes for code, each in awards.items()}
    return Diagnosis(run, program, limits, nodes, guilty, savings.recorded_ns / graph.total_ns, untraced)


def ranked(limits: list[Limit]) -> list[Limit]:
    return sorted(limits, key=lambda limit: (-(limit.saving or 0), -limit.share, limit.code))


def _add_line(limit: Limit, run: Run, line: Line) -> None:
    if isinstance(line, tuple):
        file, _, number = line
        limit.where = where_text(line)
        limit.source = run.workload.source_lines.get((file, number))
    elif run.lines and line != NONE:
        place = run.lines.place_of(line)
        limit.where, limit.stack = place.where, place.stack
        limit.source = run.workload.source_lines.get((place.file, place.line))


def _rows_in_trace(run: Run, chosen: Mask) -> Ints:
    calls = run.graph.calls
    rows: Ints = np.unique(calls.row[chosen & (calls.row != NONE) & (calls.weight > 0)])
    return rows


def _by_name(run: Run, chosen: Mask) -> list[GuiltyCall]:
    calls, recorded = run.graph.calls, run.gpu.trace.calls
    picked = np.flatnonzero(chosen & (calls.row != NONE) & (calls.weight > 0))
    names = [name for name, _ in recorded.names]
    first_of_name = np.array([names.index(each) for each in names], np.int64)

    found = []
    for name, places in columns.members(first_of_name[recorded.name[calls.row[picked]]]):
        rows, weight = calls.row[picked[places]], calls.weight[picked[places]]
        ns = recorded.end[rows] - recorded.start[rows]
        longest_start = int(recorded.start[rows[ns.argmax()]])
        found.append(
            GuiltyCall(names[name], round(float(weight.sum())), round(float(ns @ weight)), longest_start, int(ns.max()))
        )
    return sorted(found, key=lambda call: -call.total_ns)
