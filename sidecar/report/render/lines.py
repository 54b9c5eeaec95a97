"""Put a summary's headline figures into sentences."""

import shlex
from collections import Counter

from sidecar.core.units import counted, rate_text, share_text, size_text, time_text
from sidecar.report.model import switches
from sidecar.report.model.summary import COMMAND, Estimate, Span, Summary
from sidecar.report.render import dla, network
from sidecar.report.render.fitting import fitted

LONGEST_COMMAND = 160
RANGES_NAMED = 3
LONGEST_NAME = 40
MODES_FOR_DRAM = ("memory", "hot")  # Mode live samples DRAM unasked.


def overview(summary: Summary) -> list[str]:
    lines = (
        part(summary),
        _work(summary),
        _watch(summary),
        _memory(summary),
        _hot(summary),
        _roofline(summary),
        _gpu_memory(summary),
        _resources(summary),
        network.line(summary),
        *_board(summary),
        *dla.lines(summary),
    )
    return [line for line in lines if line]


def in_brief(summary: Summary) -> list[str]:
    """Give only the figures that the capture was made for. Beside causes, those are what its options asked for."""
    asked_for = [_hot(summary), network.line(summary), *dla.lines(summary)]
    if summary.limits:
        has_asked_for_dram = summary.source.mode in MODES_FOR_DRAM
        return [line for line in (_memory(summary) if has_asked_for_dram else None, *asked_for) if line]
    lines = (
        _work(summary),
        _watch(summary),
        _memory(summary),
        _costliest_kernel(summary),
        _longest_ranges(summary),
        *_board(summary),
        *asked_for,
    )
    return [line for line in lines if line]


def part(summary: Summary) -> str | None:
    if not summary.part:
        return None
    own = summary.part
    steps = ""
    if own.first_step is not None:
        is_one = own.first_step == own.last_step
        steps = f"step {own.first_step:,}, " if is_one else f"steps {own.first_step:,} to {own.last_step:,}, "
    return (
        f"This is a part of the capture: {steps}{_span_text(own.span)}. All its GPU work runs {_span_text(own.whole)}."
    )


def _span_text(span: Span) -> str:
    return f"from {span.start_ns / 1e9:,.3f} s to {span.end_ns / 1e9:,.3f} s"


def _costliest_kernel(summary: Summary) -> str | None:
    if not summary.kernels:
        return None
    kernel = summary.kernels[0]
    launches = counted(kernel.count, "launch")
    return f"The costliest kernel is {kernel.short_name}: {launches} in {time_text(kernel.total_ns)}"


def _longest_ranges(summary: Summary) -> str | None:
    timed = [each for each in summary.ranges if each.total_ns]
    longest = sorted(timed, key=lambda each: -(each.total_ns or 0))[:RANGES_NAMED]
    uses = Counter(each.path[-1] for each in longest)
    # Only their parents tell namesakes apart.
    titles = [" > ".join(each.path[-2:]) if uses[each.path[-1]] > 1 else each.path[-1] for each in longest]
    names = fitted(titles, LONGEST_NAME)
    named = [
        f"{names[title]} ({each.count:,} in {time_text(each.total_ns)})"
        for title, each in zip(titles, longest, strict=True)
    ]
    return f"The longest NVTX ranges: {', '.join(named)}" if named else None


def next_command(summary: Summary) -> str | None:
    """Give the verdict's suggestion, with the user's own command in it unless that was masked or is long."""
    if summary.verdict is None:
        return None
    return summary.verdict.next.removesuffix(COMMAND) + _own_command(summary)


def try_command(summary: Summary) -> str | None:
    """Offer trials if a switch fits the first cause, and the capture is of a command that could be typed again."""
    if not summary.source.command or not switches.fit_first_cause(summary):
        return None
    return f"sidecar try -- {_own_command(summary)}"


def _own_command(summary: Summary) -> str:
    own = shlex.join(summary.source.command or [COMMAND])
    usable = len(own) <= LONGEST_COMMAND and "***" not in own and "${" not in own
    return own if usable else COMMAND


def _work(summary: Summary) -> str | None:
    gpu = summary.gpu
    work = [f"{counted(gpu.kernel_count, 'kernel')} in {time_text(gpu.kernel_ns)}"] if gpu.kernel_count else []
    if gpu.graph_count:
        work.append(f"{counted(gpu.graph_count, 'graph launch')} spanning {time_text(gpu.graph_ns)}")
    if gpu.busy_fraction is not None:
        graphs = f" (graphs {share_text(gpu.graph_fraction)}, with their inner waits)" if gpu.graph_count else ""
        whole = ", not only in steady steps" if summary.steps else ""
        work.append(f"busy {share_text(gpu.busy_fraction)} of {time_text(gpu.span_ns)}{graphs}{whole}")
    if gpu.graph_count and not gpu.kernel_count:
        work[-1] += ". For their kernels, record with --nsys-arg=--cuda-graph-trace=node"
    cards = ", ".join(dict.fromkeys(device.name or "GPU" for device in gpu.devices))
    return (
        f"{f'{len(gpu.devices)} x ' if len(gpu.devices) > 1 else ''}{cards or 'GPU'}: {', '.join(work)}"
        if work
        else None
    )


def _watch(summary: Summary) -> str | None:
    if not (watch := summary.watch):
        return None
    gpu, cards = summary.gpu, ", ".join(f"{device.name or 'GPU'} ({device.id})" for device in summary.gpu.devices)
    figures = (
        f"by NVML, in use {share_text(watch.nvml_gpu_busy_fraction)} of the time and its memory "
        f"{share_text(watch.nvml_memory_busy_fraction)}, which is not bandwidth"
        if watch.source == "nvml"
        else f"SMs active {share_text(gpu.sm_active_fraction)}, tensor cores {share_text(gpu.tensor_fraction)}"
    )
    if watch.source == "board":
        figures = f"its load was {share_text(watch.nvml_gpu_busy_fraction)}, which is not bandwidth"
    elif summary.jetson.dram_fraction is not None:
        figures = "with the CPU's and the DLA's traffic"
    if gpu.devices[1:]:
        return f"{len(gpu.devices)} whole GPUs for {time_text(watch.duration_ns)}, on average: {figures}"
    users = f". Used by {', '.join(gpu.devices[0].users)}" if gpu.devices and gpu.devices[0].users else ""
    return f"{cards}, the whole GPU for {time_text(watch.duration_ns)}: {figures}{users}"


def _hot(summary: Summary) -> str | None:
    if not (summary.hot and summary.hot.kernels):
        return None
    launches = counted(sum(kernel.count or 0 for kernel in summary.hot.kernels), "launch")
    return (
        f"Counters from {launches} of {counted(len(summary.hot.kernels), 'kernel')} cover "
        f"{share_text(summary.hot.covered_fraction)} of the GPU's time. Counts and times are the trace's."
    )


def _memory(summary: Summary) -> str | None:
    memory, parts = summary.memory, []
    estimate = memory.dram_estimate or Estimate()
    ways = (
        ("read", memory.dram_read_bytes, estimate.read_at_most_bytes),
        ("written", memory.dram_write_bytes, estimate.write_at_most_bytes),
    )
    known = [f"{size_text(value)} {way}" for way, value, _ in ways if value is not None]
    if known and (doubt := estimate.read_uncertainty_bytes or estimate.write_uncertainty_bytes):
        known[-1] += f" ({'each ' * (len(known) - 1)}+/-{size_text(doubt)})"
    light = [f"under {size_text(at_most)} {way}, too little to measure" for way, _, at_most in ways if at_most]
    if known or light:
        parts.append(", ".join(known + light))
    steady = summary.steps.dram_bytes_per_s if summary.steps and len(summary.gpu.devices) == 1 else None
    if (rate := steady or memory.dram_bytes_per_s) is not None:
        peak, is_one = memory.peak_bytes_per_s, len(summary.gpu.devices) < 2  # No GPU has the sum of two peaks.
        parts.append(
            rate_text(rate)
            + " in the steady steps" * bool(steady)
            + (f", {share_text(rate / peak)} of the peak of {rate_text(peak)}" if peak and is_one else "")
            + " on all GPUs together" * (not is_one)
        )
    titles = {"samples": "DRAM, estimated from samples of the whole GPU", "l2-sectors": "Memory, from L2's sectors"}
    title = titles.get(memory.method or "", "DRAM")
    if memory.sampled_fraction is not None and memory.sampled_fraction < 0.99:
        title += f" that cover only {share_text(memory.sampled_fraction)} of its work"
    return f"{title}: {'; '.join(parts)}" if parts else None


def _roofline(summary: Summary) -> str | None:
    if not (summary.gpu.counters and (roof := summary.gpu.counters.roofline)):
        return None
    return (
        f"Roofline ({roof.precision}, without tensor cores): {roof.flops_per_s / 1e12:.3g} of "
        f"{roof.peak_flops_per_s / 1e12:.3g} TFLOP/s at {roof.flops_per_byte:.3g} FLOP/byte; "
        f"the ridge is at {roof.peak_flops_per_s / roof.peak_bytes_per_s:.3g}"
    )


def _gpu_memory(summary: Summary) -> str | None:
    most = max(summary.gpu.devices, key=lambda device: device.memory_used_max_bytes or 0, default=None)
    if not most or not most.memory_used_max_bytes:
        return None
    used, total = size_text(most.memory_used_max_bytes), size_text(most.memory_total_bytes)
    peak = f"The GPU's memory reached {used} of {total}, counting all processes and what their allocators cache"
    memory = summary.gpu_memory
    if not memory.allocated_bytes or memory.peak_bytes != most.memory_used_max_bytes:
        return peak
    by_line = "".join(f", {size_text(each.bytes)} at {each.where}" for each in memory.holders if not each.name)
    return f"{peak}. The workload allocated {size_text(memory.allocated_bytes)}{by_line}"


def _resources(summary: Summary) -> str | None:
    most = summary.resources
    if not most.workload_max_bytes:
        return None
    limit = f" of {size_text(most.workload_limit_bytes)}" if most.workload_limit_bytes else ""
    swap = f", swap {size_text(most.swap_used_max_bytes)}" if most.swap_used_max_bytes else ""
    host = f"{size_text(most.ram_used_max_bytes)} of {size_text(most.ram_total_bytes)}{swap}"
    own = f"The workload's RAM reached {size_text(most.workload_max_bytes)}{limit}"
    if most.workload_limit_bytes and most.profiler_max_bytes:
        own += f" (the profiler took {size_text(most.profiler_max_bytes)} more)"
    return own if summary.jetson.samples else f"{own}, and the whole machine's {host}"


def _board(summary: Summary) -> list[str]:
    board = summary.jetson
    swap = f", swap {size_text(board.swap_used_max_bytes)}" if board.swap_used_max_bytes else ""
    ram = f"RAM reached {size_text(board.ram_used_max_bytes)} of {size_text(board.ram_total_bytes)}{swap}"
    name = ", ".join(filter(None, (board.board, board.jetpack))) or "Jetson"
    found = [f"{name}: {counted(board.samples, 'sample')}; {ram}"] if board.samples else []
    if shares := board.engines:
        found.append(
            f"GPU only {share_text(shares.gpu_only_fraction)}, DLA only {share_text(shares.dla_only_fraction)}, "
            f"both {share_text(shares.both_fraction)}, neither {share_text(shares.neither_fraction)}"
        )
        if shares.gpu_percent_with_dla is not None and shares.gpu_percent_without_dla is not None:
            on, off = shares.gpu_percent_with_dla, shares.gpu_percent_without_dla
            found[-1] += f"; the GPU's load was {on:.0f}% with a DLA on, and {off:.0f}% with none"
    if board.dla_on_fraction:
        dlas = (f"{name} on in {share_text(share)} of samples" for name, share in board.dla_on_fraction.items())
        found.append(f"{', '.join(dlas)} (a power state, not a load)")
    sampled = [f"{name} active {share_text(share)}" for name, share in board.dla_active_fraction.items()]
    sampled *= not summary.dlas  # Those have lines of their own.
    if board.dram_fraction is not None:
        sampled.insert(0, f"the whole board's DRAM at {share_text(board.dram_fraction)} of its peak")
    return found + ([f"From the SoC's counters: {', '.join(sampled)}"] if sampled else [])
