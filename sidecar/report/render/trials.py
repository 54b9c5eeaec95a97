"""Put what `sidecar try` found into words, for the terminal and the page."""

from typing import NamedTuple

from sidecar.core.units import share_text, size_text, time_text
from sidecar.report.model.switches import SWITCHES
from sidecar.report.model.trials import NOISY, Baseline, Edit, Trial, Tried

RESULTS = {
    "same": "the results are the same",
    "close": "the results stay close",
    "unchecked": "the results are unchecked",
}
NOTICEABLE_STARTUP_NS = 2e9  # Start-up varies by about this much with the disk's cache.
NOTICEABLE_MEMORY = 0.05
CONVERGENCE = (
    "A few steps cannot prove that training converges at a lower precision, or that accuracy holds. "
    "Check a full run before you rely on it."
)


class Row(NamedTuple):
    name: str
    step: str
    verdict: str
    is_accepted: bool = False


def rows(tried: Tried) -> list[Row]:
    baseline = tried.baseline
    first = Row("As it is", time_text(baseline.step_ns), f"a step, with {share_text(baseline.noise)} of noise")
    return [first, *(_row(trial, tried) for trial in tried.trials)]


def _row(trial: Trial, tried: Tried) -> Row:
    name = f"+ {trial.name}" if trial.on_top_of else trial.name
    return Row(name, time_text(trial.step_ns), _verdict(trial, tried), trial.accepted)


def _verdict(trial: Trial, tried: Tried) -> str:
    if trial.outcome == "faster":
        results = RESULTS[trial.results] + (f", since {trial.reason}" if trial.reason else "")
        parts = [f"{trial.speedup:.3g} times as fast", results, *_costs(trial, tried.baseline)]
        return "; ".join(parts if trial.accepted else [*parts, "a later trial replaced it"])
    if trial.outcome == "within-noise":
        return "within the noise"
    if trial.outcome == "slower":
        return "slower"
    return f"rejected: {trial.reason}"


def _costs(trial: Trial, baseline: Baseline) -> list[str]:
    costs = []
    if trial.startup_ns and baseline.startup_ns and trial.startup_ns - baseline.startup_ns > NOTICEABLE_STARTUP_NS:
        costs.append(f"starts {time_text(trial.startup_ns - baseline.startup_ns)} later")
    before = baseline.gpu_memory_bytes
    if trial.gpu_memory_bytes and before and abs(trial.gpu_memory_bytes / before - 1) > NOTICEABLE_MEMORY:
        costs.append(f"GPU memory {size_text(trial.gpu_memory_bytes)}, from {size_text(before)}")
    return costs


def edits(tried: Tried) -> list[Edit]:
    return [edit for trial in tried.accepted for edit in trial.edits]


def conclusion(tried: Tried) -> str:
    if not tried.accepted:
        if tried.untried:
            return "Nothing found so far."
        if _may_hide_a_gain(tried):
            return "Nothing found, but the times vary too much to rule a gain out."
        if tried.trials:
            return "Nothing found: no trial made it faster with the same results."
        return "Nothing found: no switch fits this program and its causes."
    changes = "this change" if len(edits(tried)) == 1 else "these changes"
    return f"Make {changes}, to be {tried.accepted[-1].speedup:.3g} times as fast:"


def _may_hide_a_gain(tried: Tried) -> bool:
    return tried.baseline.noise > NOISY and any(trial.outcome == "within-noise" for trial in tried.trials)


def notes(tried: Tried) -> list[str]:
    baseline = tried.baseline
    said = []
    if any(trial.name in SWITCHES and SWITCHES[trial.name].lowers_precision for trial in tried.accepted):
        said.append(CONVERGENCE)
    if _may_hide_a_gain(tried):
        spread = f"from {time_text(min(baseline.runs_ns))} to {time_text(max(baseline.runs_ns))}"
        said.append(f"As it is, a step took {spread}. If other work shares the CPUs, try again without it.")
    if tried.untried:
        said.append(f"Not tried: {', '.join(tried.untried)}.")
    how = "under the profiler" if baseline.is_traced else "with no profiler"
    return [*said, *tried.notes, f"A step is {baseline.step}, timed {how}."]
