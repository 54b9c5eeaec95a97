"""Hold all that a cause may look at, with the questions that several causes ask of it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sidecar.protocol.messages import Frame
from sidecar.report.diagnosis.graph import building, stretches, waits
from sidecar.report.diagnosis.graph.tables import NONE, Graph, Nodes
from sidecar.report.diagnosis.launching_lines import LaunchingLines, launching_lines
from sidecar.report.diagnosis.load import Load
from sidecar.report.diagnosis.operators import WorkOperators
from sidecar.report.model import columns
from sidecar.report.model.summary import Interface
from sidecar.report.model.trace import Card, Floats, Ints, Kind, Operation
from sidecar.report.model.workload import Workload
from sidecar.report.steps.division import Division
from sidecar.report.timeline import kernel_classes
from sidecar.report.timeline.cpu_quota import Throttling
from sidecar.report.timeline.dla import DlaWork
from sidecar.report.timeline.gpu_work import GpuWork, Mask
from sidecar.report.timeline.python_lines import FEWEST_SAMPLES, PythonLines

Line = Frame | int  # This is an operator's exact line, or else a sample of Python's stack, or NONE.
WARP = 32
FEWEST_SMS = 4  # Every GPU that we support has this many, so it stands in where the trace does not say.
FIRST_WITH_TENSOR_CORES = (7, 0)
WITHOUT_TENSOR_CORES = re.compile(r"GTX|MX[45]| T(400|600|1000|1200)")  # These have the capability, but not the cores.


@dataclass
class Run:
    """This is one GPU's part in a recorded run."""

    gpu: GpuWork
    division: Division | None
    lines: PythonLines | None
    workload: Workload = field(default_factory=Workload)
    load: Load = field(default_factory=Load)
    throttling: Throttling | None = None
    steady_traffic: Sequence[Interface] = ()
    dla: DlaWork | None = None

    @property
    def thread(self) -> int:
        """Give the thread that runs the program's loop. It is NO_THREAD if the trace has no calls."""
        return self.division.sequence.thread if self.division else self.gpu.driver

    @cached_property
    def _stretches(self) -> list[stretches.Stretch]:
        return stretches.choose(self.gpu, self.division)

    @cached_property
    def graph(self) -> Graph:
        launches_block = waits.launches_block(
            self.gpu, self.thread, is_asked_for=self.has_switch("CUDA_LAUNCH_BLOCKING")
        )
        return building.build(
            self.gpu,
            self.thread,
            self._stretches,
            self.lines,
            has_steps=bool(self.division),
            launches_block=launches_block,
        )

    def has_switch(self, variable: str) -> bool:
        return self.workload.switches.get(variable, "0") not in ("", "0")

    @cached_property
    def steps(self) -> float:
        """Give the number of steps that the graph's weights stand for. A run with no steps counts as one."""
        return sum(each.weight * each.steps for each in self._stretches) if self.division else 1

    @cached_property
    def steady(self) -> Mask:
        """Mark all the GPU's steady work, whether the graph holds it or not."""
        found = np.zeros(len(self.gpu), bool)
        if self.division:
            edges = self.division.row_edges
            found[edges[0] : edges[-1]] = np.repeat(self.division.steady, np.diff(edges))
        else:
            found[stretches.steady_launches(self.gpu)] = True
        return found

    @cached_property
    def idle_share(self) -> float:
        idle = self.gpu.idle.sum(where=self.steady)
        return float(idle / max(1, float(idle + self.gpu.busy.sum(where=self.steady))))

    def on_the_wall_clock(self) -> tuple[int, int]:
        """Give the start and the end of the steady part."""
        rows = np.flatnonzero(self.steady)
        first, last = (rows[0], rows[-1]) if len(rows) else (0, -1)
        epoch = self.gpu.trace.epoch_ns or 0
        return epoch + int(self.gpu.start[first]), epoch + int(self.gpu.start[last])

    @property
    def card(self) -> Card:
        return self.gpu.trace.cards.get(self.gpu.device, Card(None, None))

    @property
    def has_tensor_cores(self) -> bool:
        card = self.card
        return (card.capability or ()) >= FIRST_WITH_TENSOR_CORES and not WITHOUT_TENSOR_CORES.search(card.name or "")

    @cached_property
    def collective_share(self) -> float:
        """Give the share of the steady time in which collectives ran, overlapped or not."""
        work = self.graph.work
        return min(1, float((work.ns * work.weight)[self.work(self.gpu.collective)].sum()) / self.graph.total_ns)

    # These ask about the graph's work.

    @cached_property
    def operation(self) -> Ints:
        return self.gpu.operation[self.graph.work.row]

    def work(self, of_the_gpu: Mask) -> Mask:
        """Narrow a mask over all the GPU's work to the graph's."""
        return of_the_gpu[self.graph.work.row]

    def operations(self, test: Callable[[Operation], object]) -> Mask:
        operations = self.gpu.trace.operations
        used, which = self._used_operations
        return np.array([bool(test(operations[each])) for each in used.tolist()], bool)[which]

    @cached_property
    def _used_operations(self) -> tuple[Ints, Ints]:
        """Start-up alone can have thousands of kernels, whose names need no testing."""
        return columns.encode(self.operation)

    def kernels(self, test: Callable[[str], object]) -> Mask:
        return self.operations(lambda each: each.kind == Kind.KERNEL and test(each.name))

    def kernels_of(self, *classes: str) -> Mask:
        return self.kernels(lambda name: kernel_classes.class_of(name) in classes)

    @cached_property
    def operators(self) -> WorkOperators:
        return WorkOperators(self.gpu, self.graph.work)

    @cached_property
    def on_backward(self) -> Mask:
        return self.graph.calls.on_backward[self.graph.work.call] & self.graph.work.is_own

    @cached_property
    def threads(self) -> Ints:
        """Give each kernel's number of threads, or 0 where the trace does not say."""
        threads = self.gpu.trace.work.threads
        rows = self.graph.work.row
        return np.zeros(len(rows), np.int64) if threads is None else threads[self.gpu.rows[rows]]

    @cached_property
    def leaves_gpu_empty(self) -> Mask:
        """Mark the kernels that have less than one warp for each multiprocessor."""
        return (self.threads > 0) & (self.threads < WARP * (self.card.sm_count or FEWEST_SMS))

    @cached_property
    def copied_bytes(self) -> Ints:
        found = np.zeros(len(self.graph.work), np.int64)
        copies = self.work(self.gpu.transfer)
        found[copies] = self.gpu.bytes_of(self.graph.work.row[copies])
        return found

    # These ask about its calls, and about the host.

    def calls_named(self, pattern: str) -> Mask:
        calls = self.gpu.trace.calls
        is_named = np.array([bool(re.search(pattern, name)) for name, _ in calls.names], bool)
        rows = self.graph.calls.row
        found = np.zeros(len(rows), bool)
        found[rows != NONE] = is_named[calls.name[rows[rows != NONE]]]
        return found

    def costliest_call(self, chosen: Mask) -> str:
        """Name the kind of call among these in which the thread spent the most time."""
        graph_calls, calls = self.graph.calls, self.gpu.trace.calls
        chosen = chosen & (graph_calls.row != NONE)
        if not chosen.any():
            return ""
        spent = (graph_calls.end - graph_calls.start + 1)[chosen]
        return calls.names[int(np.bincount(calls.name[graph_calls.row[chosen]], spent).argmax())][0]

    @cached_property
    def step_of_call(self) -> Ints:
        """A call belongs to the step of the next launch."""
        if not self.division:
            return np.zeros(len(self.graph.calls), np.int64)
        last_launches = self.division.sequence.launched[self.division.starts[1:] - 1]
        return np.minimum(np.searchsorted(last_launches, self.graph.calls.start), len(self.division) - 1)

    def steps_mostly_in(self, nodes: Nodes) -> int:
        """Count the steady steps of which these nodes take a quarter or more."""
        graph = self.graph
        steps = [self.step_of_call[call] for call in (slice(None), graph.host.call, graph.work.call, graph.work.call)]
        step = np.concatenate(steps)
        on_path = np.concatenate([table.on_path for table in graph.tables])
        is_mostly = np.bincount(step, on_path * np.concatenate(nodes)) > np.bincount(step, on_path) / 4
        weight = np.zeros(len(is_mostly))
        np.maximum.at(weight, self.step_of_call, graph.calls.weight)
        return round(float(weight[is_mostly].sum()))

    def stack_has(self, samples: Ints, pattern: re.Pattern[str], *, innermost: bool = False) -> Mask:
        """Say of each sample whether a frame matches, written as `FILE:FUNCTION`."""
        if not self.lines:
            return np.zeros(len(samples), bool)
        return self.lines.matches(samples, pattern, innermost=innermost)

    def in_code(self, pattern: re.Pattern[str]) -> Nodes:
        """Choose the calls and the host's time during which Python was within such a function."""
        graph = self.graph
        return graph.select(self.stack_has(graph.calls.sample, pattern), self.stack_has(graph.host.sample, pattern))

    # These find the line to change.

    def line_of(self, nodes: Nodes) -> int:
        """Give a sample of the line at which the thread spent the most time in these nodes."""
        calls, host = self.graph.calls, self.graph.host
        in_calls: Floats = (calls.end - calls.start) * calls.weight
        samples = np.concatenate((calls.sample[nodes.calls], host.sample[nodes.host]))
        ns = np.concatenate((in_calls[nodes.calls], (host.ns * host.weight)[nodes.host]))
        return self.lines.commonest(samples, ns) if self.lines else NONE

    @cached_property
    def launching_lines(self) -> LaunchingLines | None:
        return launching_lines(self.lines, self.gpu, self.division, self.steady) if self.lines else None

    def line_launching(self, work: Mask) -> Line:
        """Give the line that launched the most of this work."""
        return self.operators.line(work) or self._sample_launching(work)

    def _sample_launching(self, work: Mask) -> int:
        """A sample in a backward pass shows only the call of backward(), so the forward pass is preferred."""
        found = self.launching_lines
        # A thread that runs far ahead of the GPU may have made all its launches between two samples.
        if not self.lines or not found or len(np.unique(found.samples[found.samples != NONE])) < FEWEST_SAMPLES:
            return NONE
        forward = work & ~self.on_backward
        kinds = self._kinds(self.graph.work.row[forward if forward.any() else work])
        chosen = np.isin(self._kinds(found.rows), np.unique(kinds))
        if forward.any() and self.on_backward.any():
            chosen &= ~self.gpu.tables.backward.is_autograd[self.gpu.trace.work.thread[self.gpu.rows[found.rows]]]
        return self.lines.commonest(found.samples[chosen], self.gpu.busy[found.rows[chosen]].astype(float), fewest=1)

    def _kinds(self, rows: Ints) -> Ints:
        """Many lines launch the same simple kernel, so its size must match too."""
        threads = self.gpu.trace.work.threads
        operation = self.gpu.operation[rows]
        return operation if threads is None else columns.paired(operation, threads[self.gpu.rows[rows]])
