"""The GPU runs kernels, and the trace shows no fault in them. That does not mean that they are efficient."""

from collections import defaultdict

import numpy as np

from sidecar.report.diagnosis.cause import Claim, Evidence, Proof
from sidecar.report.diagnosis.graph.tables import Nodes
from sidecar.report.diagnosis.run import Run
from sidecar.report.model.trace import Kind
from sidecar.report.timeline import kernel_classes
from sidecar.report.timeline.gpu_work import Mask

CODE = "gpu-busy"
WORTH_NAMING = 0.08  # This is a share of the kernels' time.


def claims(run: Run) -> list[Claim]:
    return [Claim(run.graph.select(work=True), Proof.NO_OTHER)]


def evidence(run: Run, mine: Nodes) -> Evidence:
    graph = run.graph
    line = run.line_launching(mine.work)
    if graph.is_most_of(graph.select(work=run.operations(lambda each: each.kind == Kind.GRAPH)), mine):
        return Evidence("whole-graphs", line=line)
    classes = _by_class(run, mine.work)
    if not classes:
        return Evidence("copies", line=line)

    facts = {**run.load.facts, "classes": {name: share for name, share in classes.items() if share >= WORTH_NAMING}}
    return Evidence(run.load.kind, facts, line=line)


def _by_class(run: Run, work: Mask) -> dict[str, float]:
    """Give each class of kernel its share of this work's time, the largest first."""
    operations = run.gpu.trace.operations
    totals = defaultdict[str, float](float)
    for at, ns in enumerate(np.bincount(run.operation[work], run.graph.work.on_path[work]).tolist()):
        if ns and operations[at].kind == Kind.KERNEL:
            totals[kernel_classes.class_of(operations[at].name)] += ns
    whole = sum(totals.values())
    largest_first = sorted(totals, key=lambda name: -totals[name])
    return {name: totals[name] / whole for name in largest_first}
