"""Put the answer to "why is it slow" into sentences: the steps, the ranked causes, and what the capture cannot tell."""

import re

from sidecar.core.units import count_text, counted, rate_text, share_text, size_text, time_text
from sidecar.report.analysis.diff.comparing import Diff
from sidecar.report.model.summary import COMMAND, Steps, Summary
from sidecar.report.render import causes, dla, operators

OUTCOMES = {"passed": "OK", "failed": "FAIL", "cannot-tell": "CANNOT TELL"}
LEAST_SHOWN = 0.02
MOST_OF_THE_WORK = 0.7
BUSY = 0.7  # A GPU that works for less of a step is far from its peak because it waits, and the causes say why.
NOTICEABLE_COST = 0.02  # If the profiler adds less to a step, the step without it is not worth a mention.


def headline(steps: Steps | None, whose: str = "", mfu: float | None = None) -> str:
    """`whose` names the GPU or the rank, where there are several."""
    start = f"{whose}: " if whose else ""
    if not steps:
        return (
            f"{start}No repeating steps were found, so the shares are of the time from the first GPU work to the last."
        )
    throughput = f" ({steps.items_per_s:,.0f} items a second)" if steps.items_per_s else ""
    if steps.items_per_s and steps.items_per_s < 100:
        throughput = f" ({steps.items_per_s:.3g} items a second)"
    is_busy = steps.busy_fraction >= BUSY
    reached = f", and reaches {share_text(mfu)} of its arithmetic peak" if mfu and is_busy else ""
    with_gaps = steps.busy_with_gaps_fraction
    gaps = f" ({share_text(with_gaps)} with the short gaps between its kernels)" if with_gaps else ""
    return (
        f"{start}{counted(steps.count, 'step')} of {time_text(steps.mean_ns)}{throughput}, {_untraced(steps)}. "
        f"The GPU works for {share_text(steps.busy_fraction)} of a step{gaps}{reached}."
    )


def _untraced(steps: Steps) -> str:
    if not steps.untraced_ns or steps.untraced_ns > steps.mean_ns * (1 - NOTICEABLE_COST):
        return "after start-up"
    rounded = float(f"{steps.untraced_ns:.2g}")  # It is an estimate.
    shown = rounded if rounded < steps.mean_ns else steps.untraced_ns
    return f"or about {time_text(shown)} without the profiler"


def whose(summary: Summary) -> str:
    return f"GPU {summary.judged_gpu}" if len(summary.gpu.devices) > 1 else ""


def next_label(summary: Summary) -> str:
    """A command that asks for no more than this capture holds is for after the change."""
    asks_for_no_more = rf"sidecar run( --mode kernels --kernel \S+)? -- {COMMAND}"
    is_a_repeat = summary.verdict and re.fullmatch(asks_for_no_more, summary.verdict.next)
    return "After the change, record again for sidecar diff: " if is_a_repeat else "Next: "


def details(summary: Summary) -> list[str]:
    steps = summary.steps
    shares = causes.shares(summary.limits) if summary.limits else None
    lines = [*_decoding(steps), _memory(steps), _spread(steps)] if steps else []
    lines += [operators.efficiency(summary.efficiency), operators.labelled_steps(summary)]
    return [line for line in (shares, *lines, _backward(summary), unknown_lines(summary)) if line]


def setting(summary: Summary) -> list[str]:
    """Say what the program ran on, and with which of the variables that matter."""
    lines = [f"Framework: {summary.framework}."] if summary.framework else []
    if summary.versions:
        lines.append(f"Versions: {', '.join(f'{name} {version}' for name, version in summary.versions.items())}.")
    if summary.switches:
        lines.append(f"Started with: {' '.join(f'{name}={value}' for name, value in summary.switches.items())}")
    return lines


def _spread(steps: Steps) -> str:
    source = f"the range {steps.range}" if steps.range else "kernels that repeat"
    compiling = (
        f" {counted(steps.compiling_count, 'steady step')} compiled or loaded new kernels."
        if steps.compiling_count
        else ""
    )
    covered = f" The steps hold {share_text(steps.covered_fraction)} of the GPU's work."
    return (
        f"Steps, found from {source}: mean {time_text(steps.mean_ns)}, median {time_text(steps.median_ns)}, p99 "
        f"{time_text(steps.p99_ns)} over {counted(steps.steady_count, 'steady step')} of {count_text(steps.count)}. "
        "Left out: the capture's first "
        f"{time_text(steps.startup_ns)}.{compiling}{covered if steps.covered_fraction < MOST_OF_THE_WORK else ''}"
    )


def _decoding(steps: Steps) -> list[str]:
    if not (own := steps.decoding):
        return []
    requests = f", in {counted(own.requests, 'request')}" if own.requests else ""
    prefill = f" (prefill {time_text(own.prefill_ns)})" if own.prefill_ns else ""
    first = f"the first token after {time_text(own.first_token_ns)}{prefill}, then " if own.first_token_ns else ""
    return [
        f"A step is one token{requests}: {first}{time_text(own.between_tokens_ns)} "
        f"between tokens (p99 {time_text(own.between_tokens_p99_ns)}), "
        f"or {1e9 / max(1, own.between_tokens_ns):,.1f} a second."
    ]


def _memory(steps: Steps) -> str | None:
    if not steps.dram_bytes or not (fastest := steps.fastest_by_memory_ns):
        return None
    doubt = steps.dram_uncertainty_bytes or 0
    size = size_text(steps.dram_bytes) + (f" (+/-{size_text(doubt)})" if doubt > steps.dram_bytes / 10 else "")
    return (
        f"DRAM moves {size} a step, at {rate_text(steps.dram_bytes_per_s)}. At its peak it "
        f"would allow a step of {time_text(fastest)}, or {1e9 / fastest:,.0f} a second."
    )


def _backward(summary: Summary) -> str | None:
    if not (backward := summary.backward) or not summary.ranges:
        return None
    owned, lost = backward.launches - backward.without_owner, backward.without_owner
    parts = [
        f"{count_text(owned)} count for the ranges that waited for them" if owned else "",
        f"{count_text(lost)} count for no range, since the trace does not show which thread waited" if lost else "",
    ]
    return f"PyTorch's own thread launched the backward passes. Of its launches, {', and '.join(filter(None, parts))}."


def unknown_lines(summary: Summary) -> str | None:
    said = [operators.shortcoming(summary)]
    python = summary.python
    if python and python.problem:
        said.append(f"{'Some' if python.samples else 'The'} lines of Python are unknown. {python.problem}")
    return " ".join(filter(None, said)) or None


def of_diff(diff: Diff) -> list[str]:
    return dla.of_diff(diff.dla) + _of_steps(diff)


def _of_steps(diff: Diff) -> list[str]:
    if not (step := diff.step):
        return []
    per = "" if step.per == "step" else f" for each {step.per}"
    change = f"{abs(step.percent):,.1f}% {'longer' if step.percent > 0 else 'shorter'}{per}"
    noise = "which is within the noise of" if abs(step.percent) <= step.noise_percent else "where chance could explain"
    lines = [
        f"A step takes {time_text(step.before_ns)} in A and {time_text(step.after_ns)} in B: {change}, {noise} "
        f"{step.noise_percent:.1f}%."
    ]
    if diff.causes and step.per == "step" and abs(step.percent) > step.noise_percent:
        most = diff.causes[0]
        what = f"{most.name}{f' ({most.where})' if most.where else ''}"
        if most.name == "gpu-busy" and diff.operators:
            most = diff.operators[0]
            what = f"{most.name}{f' at {most.where}' if most.where else ''}"
        elif most.name == "gpu-busy" and diff.classes:
            most, what = diff.classes[0], f"{diff.classes[0].name} kernels"
        lines.append(
            f"What moved most is {what}, from {time_text(most.before_ns)} to {time_text(most.after_ns)} a step."
        )
    return lines


def of_gates(diff: Diff) -> list[tuple[str, str]]:
    """Give each gate's outcome, and its reason."""
    of_memory = (OUTCOMES[diff.memory.outcome], diff.memory.reason) if diff.memory else None
    return [gate for gate in (_of_time_gate(diff), of_memory) if gate]


def _of_time_gate(diff: Diff) -> tuple[str, str] | None:
    if diff.outcome == "failed":
        parts = ["the step"] if diff.step and diff.step.is_regression else []
        for kind in ("range", "kernel"):
            count = sum(change.kind == kind for change in diff.regressions)
            parts += [counted(count, kind)] if count else []
        if not parts:
            parts = [f"the GPU's work as a whole ({diff.more_work_percent:+.1f}%)"]
        return "FAIL", f"slower by more than {diff.fail_above:g}%: {', '.join(parts)}."
    if diff.outcome == "cannot-tell":
        return "CANNOT TELL", f"{diff.doubts[0].message} {diff.doubts[0].fix}"
    if diff.outcome == "passed":
        what = "B is" if diff.step else "no steps were found, but B's work on the GPU is"
        return "OK", f"{what} not slower by more than {diff.fail_above:g}%."
    return None
