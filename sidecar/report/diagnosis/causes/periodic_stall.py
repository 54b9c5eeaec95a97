"""A few steps take much longer than the others, as with a checkpoint, an evaluation or garbage collection.

GPU    |step|step|step|step      pause, or extra work      |step|step|
"""

import numpy as np

from sidecar.report.diagnosis import edits
from sidecar.report.diagnosis.cause import Claim, Evidence, Proof, Recurrence
from sidecar.report.diagnosis.graph.tables import NONE, Nodes, after
from sidecar.report.diagnosis.run import Line, Run
from sidecar.report.model import columns
from sidecar.report.steps.division import Division
from sidecar.report.timeline import kernel_classes
from sidecar.report.timeline.gpu_work import Mask

CODE = "periodic-stall"
MORE_LAUNCHES = 1.5  # With fewer, a slow step's other kernels come from a larger input, which is no stall.
MOST_SLOW = 0.4  # With more, the steps are of two kinds, and neither is the usual one.
AS_A_LOADER = 0.2  # Pauses for input in this share of the steps are a loader's, whose workers deliver in turns.
USUAL_STEPS = 50  # This many steps are enough to know a usual one.
FEWEST_FOR_A_PERIOD = 3
CHECKPOINT_BYTES = 10**6


def claims(run: Run) -> list[Claim]:
    graph, division = run.graph, run.division
    if not division or not 0 < division.stalled.sum() <= MOST_SLOW * division.steady.sum():
        return []
    extra = graph.launching(_extra_work(run, division))
    pauses = _long_pauses(run, division) | after(extra.calls)
    if not run.lines and not extra.work.any() and division.stalled.sum() >= AS_A_LOADER * division.steady.sum():
        pauses &= ~graph.calls_launching(run.work(run.gpu.to_device))
    return [Claim(extra._replace(host=extra.host | (pauses[graph.host.call] & graph.host.is_pause)), Proof.RARITY)]


def evidence(run: Run, mine: Nodes) -> Evidence:
    graph, division = run.graph, run.division
    assert division
    stalled = np.flatnonzero(division.stalled)
    firsts = stalled[np.diff(stalled, prepend=-2) > 1]  # One stall can spread over the end of a step and the next.
    apart = np.diff(firsts)
    has_period = len(firsts) >= FEWEST_FOR_A_PERIOD and np.ptp(apart) <= 1
    reads = mine.work & run.work(run.gpu.to_host)
    facts = {
        "when": Recurrence(len(firsts), int(division.steady.sum()), round(apart.mean()) if has_period else None),
        "each_ns": graph.on_path(mine) / len(firsts),
        "bytes": float((run.copied_bytes * graph.work.weight)[reads].sum()) / len(firsts),
        "launches": graph.work.weight[mine.work].sum() / len(firsts),
        "cores": run.throttling.cores if run.throttling else None,
    }
    computing = graph.launching(mine.work & ~run.work(run.gpu.transfer))
    sample: Line = run.line_of(mine)
    if graph.is_most_of(computing, mine):
        kind, sample = "evaluation", _line_of_extra_work(run, mine)
    elif (run.copied_bytes * graph.work.weight)[reads].sum() > CHECKPOINT_BYTES * len(firsts):
        kind = "checkpoint"
    elif run.throttling:
        kind, sample = "quota", NONE
    else:
        kind = ""
    return Evidence(kind, facts, edits.removed(mine), line=sample, calls=mine.calls & (graph.calls.awaited != NONE))


def _extra_work(run: Run, division: Division) -> Mask:
    """Mark what a slow step launches beyond the most that a usual step does."""
    sequence, work = division.sequence, run.graph.work
    usual = np.flatnonzero(division.steady & ~division.slow)[:USUAL_STEPS]
    kinds = len(run.gpu.trace.operations)
    most = np.zeros(kinds, np.int64)
    for step in usual.tolist():
        launched = sequence.operation[division.starts[step] : division.starts[step + 1]]
        np.maximum(most, np.bincount(launched, minlength=kinds), out=most)

    # With gradient accumulation only some steps update the weights, which is no stall.
    launches = division.launches - columns.sums_between(sequence.of_class(kernel_classes.OPTIMISER), division.starts)
    has_many_more = launches > MORE_LAUNCHES * np.median(launches[usual])
    step = run.step_of_call[work.call]
    is_beyond = columns.rank_within(step * kinds + run.operation) >= most[run.operation]
    is_of_a_stall = has_many_more[step] | run.work(run.gpu.to_host)
    is_extra: Mask = work.is_own & division.stalled[step] & is_beyond & is_of_a_stall
    return is_extra


def _long_pauses(run: Run, division: Division) -> Mask:
    """Mark the calls in slow steps before which the thread paused for much longer than a usual step ever does."""
    pause, step = run.graph.pause_before, run.step_of_call
    longest = np.zeros(len(division))
    np.maximum.at(longest, step, pause)
    usual = np.intersect1d(step, np.flatnonzero(~division.slow & division.steady))
    return division.stalled[step] & (pause > 2 * (np.median(longest[usual]) if len(usual) else 0))


def _line_of_extra_work(run: Run, mine: Nodes) -> Line:
    """An evaluation runs the same model as a step does. Its own line is the one that the usual steps never pass."""
    if not run.lines or not run.division:
        return NONE
    host = run.graph.host
    is_slow = run.division.stalled[run.step_of_call[host.call]]
    return run.lines.mostly_in(host.sample[is_slow], host.sample[~is_slow]) or NONE
