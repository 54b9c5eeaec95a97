"""Code is compiled, tuned or captured into a graph again after start-up.

host   |launches|      pause, in a compiler      |load|launches|
GPU     |########|                                     |########|
"""

import re

import numpy as np

from sidecar.report.diagnosis import edits
from sidecar.report.diagnosis.cause import Claim, Evidence, Proof
from sidecar.report.diagnosis.graph.tables import NONE, Does, Nodes, after, at, before, latest
from sidecar.report.diagnosis.run import Run
from sidecar.report.model.trace import MEMSET
from sidecar.report.timeline import kernel_classes
from sidecar.report.timeline.gpu_work import Mask

CODE = "compilation"
COMPILERS = {
    "torch": re.compile(r"/torch/(_dynamo/convert_frame|_inductor/compile_fx|jit/_trace)\.py:"),
    "xla": re.compile(
        r"/jax/_src/(compiler\.py:|stages\.py:(lower|compile)|pjit\.py:(_resolve_and_lower|_create_pjit_jaxpr))"
        r"|/jax/_src/interpreters/(pxla\.py:compile$|mlir\.py:lower_jaxpr|partial_eval\.py:trace_to_jaxpr(_dynamic)?$)"
        r"|/tracing_compilation\.py:"
    ),
    "triton": re.compile(
        r"/triton/(compiler/|runtime/autotuner\.py:(_bench|benchmark))|:(autotune_to_one_config|precompile)$"
    ),
    "graph": re.compile(
        r"/torch/cuda/graphs\.py:(__enter__|__exit__|capture_)|/cudagraph_trees\.py:(record_function|_record)$"
    ),
    "": re.compile(r"/cupy/cuda/compiler\.py:|/numba\w*/.*/compiler\.py:"),
}
ANY_COMPILER = re.compile("|".join(each.pattern for each in COMPILERS.values()))
CUDNN_ATTENTION = re.compile(r"cudnn\w*sdpa")  # cuDNN builds one of these for each shape.
FEWEST_TO_GO_ON = 4  # A few new shapes, such as an epoch's last batch, may be all that a long run ever meets.
FEWEST_TIMED = 5  # cuDNN times at least this many algorithms for a new shape.


def claims(run: Run) -> list[Claim]:
    graph = run.graph
    in_compiler = run.in_code(ANY_COMPILER)
    tried_work = in_compiler.calls[graph.work.call] & _is_of_a_long_step(run)[graph.work.call]
    loads = graph.calls_that(Does.LOAD)
    # The runtime loads a kernel within its first launch, which then has the time.
    loads |= before(loads & (graph.calls.ns == 0))
    around_loads = (loads | after(loads))[graph.host.call] & graph.host.is_pause
    return [
        Claim(in_compiler._replace(work=tried_work), Proof.ORIGIN),
        Claim(_timing_kernels(run), Proof.ORIGIN),
        Claim(graph.select(calls=loads, host=around_loads), Proof.NAME),
    ]


def evidence(run: Run, mine: Nodes) -> Evidence:
    graph = run.graph
    kinds = {name: run.in_code(pattern) for name, pattern in COMPILERS.items()}
    kinds["cudnn"] = _timing_kernels(run)
    kinds["cudnn-attention"] = _leading_up_to(run, run.kernels(CUDNN_ATTENTION.search))
    capturing = run.calls_named("Capture|GraphInstantiate")
    kinds["graph"] = graph.select(calls=capturing, host=(capturing | after(capturing))[graph.host.call])
    # A load alone shows no compiler: cuBLAS loads a ready kernel when a shape first needs it.
    otherwise = "" if graph.is_most_of(run.in_code(ANY_COMPILER), mine) else "load"
    kind = next((name for name, nodes in kinds.items() if graph.is_most_of(nodes, mine)), otherwise)
    loads = mine.calls & graph.calls_that(Does.LOAD)
    steps = run.steps_mostly_in(mine)
    least = edits.NO_EDIT if steps < FEWEST_TO_GO_ON else None
    return Evidence(kind, {"steps": steps}, edits.removed(mine), least, run.line_of(mine), calls=loads)


def _leading_up_to(run: Run, work: Mask) -> Nodes:
    """Choose the calls and the host's time from the launch before this work up to its own."""
    graph = run.graph
    launches = np.flatnonzero(graph.calls_launching(~run.operations(lambda each: each.name == MEMSET)))
    next_launch = np.append(launches, NONE)[np.searchsorted(launches, np.arange(len(graph.calls)))]
    calls = at(graph.calls_launching(work), next_launch)
    return graph.select(calls=calls, host=calls[graph.host.call])


def _is_of_a_long_step(run: Run) -> Mask:
    """A compiler launches kernels only when it tunes them, and the step then has many more than usual."""
    if not run.division:
        return np.zeros(len(run.graph.calls), bool)
    is_long: Mask = run.division.launches > 2 * np.min(run.division.launches[run.division.steady])
    return is_long[run.step_of_call]


def _timing_kernels(run: Run) -> Nodes:
    """Autotuning runs one convolution after another, and waits for an event after each to learn its time."""
    graph = run.graph
    is_timing = run.calls_named("EventSynchronize")
    is_timing &= graph.calls_awaiting(run.kernels_of(kernel_classes.CONVOLUTION, kernel_classes.LAYOUT))
    timings_in_step = np.bincount(run.step_of_call, is_timing)
    is_timing &= timings_in_step[run.step_of_call] >= FEWEST_TIMED
    if not run.division or not is_timing.any():
        return graph.select()

    # Everything from a step's first such wait to its last belongs to the tuning.
    seen_before = at(np.ones(len(is_timing), bool), latest(is_timing))
    seen_before &= run.step_of_call[latest(is_timing)] == run.step_of_call
    to_come = np.cumsum(timings_in_step * (timings_in_step >= FEWEST_TIMED))[run.step_of_call] - np.cumsum(is_timing)
    calls = is_timing | (seen_before & (to_come > 0))
    return graph.select(calls, calls[graph.host.call], calls[graph.work.call], calls[graph.work.call])
