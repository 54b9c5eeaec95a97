"""Measure the baseline, and then try each candidate on top of those that have won."""

import functools
import re
import statistics
from typing import NamedTuple

from sidecar.capture.trials import checking, edits
from sidecar.capture.trials.bench import Bench, Measured, OutOfTime
from sidecar.capture.trials.choosing import Candidate
from sidecar.capture.trials.orders import Ran
from sidecar.capture.trials.timing import Timing
from sidecar.core.bundle import masked_source
from sidecar.core.console import say
from sidecar.core.units import time_text
from sidecar.report.model.trials import NOISY, Baseline, Outcome, Trial, Tried

LEAST_NOISE = 0.03  # Two runs that agree more closely than this do so by luck.
TIMES_THE_ERROR = 2
CLEAR_WIN = 0.25  # One run in a few is lucky enough for a smaller gain.
# Where a gain is not clear, this many runs must each beat every run without the switch. Against four of those, luck
# does that once in 35 times.
DECIDING_RUNS = 3
OUT_OF_MEMORY = re.compile(r"out of memory|OutOfMemoryError|RESOURCE_EXHAUSTED|_ALLOC_FAILED|\bMemoryError")
KILLED = 137  # The kernel ends a process in this way when the machine or the container has no memory left.
ERROR_LINE = re.compile(r"(?m)^(?:\[rank\d+\]: )?([\w.]*(?:Error|Exception|Unsupported|Failed)\b.*)")
LONGEST_REASON = 160
PROGRESS = {"faster": "accepted", "within-noise": "within the noise", "slower": "slower"}


class Step(NamedTuple):
    """This is the program with some candidates, and its runs."""

    stack: list[Candidate]
    timings: list[Timing]

    @property
    def ns(self) -> float:
        """Of three runs or more, one that other work disturbed does not count."""
        return statistics.median(timing.step_ns for timing in self.timings)


class Search:
    def __init__(self, bench: Bench, first: Measured, second: Measured) -> None:
        assert first.timing and second.timing
        self._bench = bench
        self._baselines = (first.ran, second.ran)
        self._by_chance = functools.cache(self._run_reseeded)
        self._best = Step([], [first.timing, second.timing])
        self._interruption: KeyboardInterrupt | None = None  # This waits until a clear gain has been noted.
        self.tried = Tried(baseline=_baseline_of(self._best, is_traced=bench.is_traced))

    def through(self, candidates: list[Candidate]) -> None:
        """Whatever ends this, `tried` holds what is known so far."""
        self.tried.untried = [candidate.name for candidate in candidates]
        if candidates and self.tried.baseline.noise > NOISY:
            self._repeat_the_best("Running it a third time, since the two runs differ")
        for candidate in candidates:
            accepted = {each.name for each in self._best.stack}
            if accepted.isdisjoint(candidate.switch.needless_after):
                trial = self._try(candidate)
                self.tried.trials.append(trial)
                step = f"{time_text(trial.step_ns)} a step, " if trial.step_ns else ""
                say(f"{trial.name}: {step}{PROGRESS.get(trial.outcome, f'rejected: {trial.reason}')}")
            self.tried.untried.remove(candidate.name)
            if self._interruption:
                raise self._interruption

    def _try(self, candidate: Candidate) -> Trial:
        below = [each for each in self._best.stack if not _gives_way(each, candidate)]
        stack = [*below, candidate]
        trial = Trial(name=candidate.name, on_top_of=[each.name for each in below], outcome="failed")
        measured = self._bench.measure(stack, f"Trying {candidate.name}")
        if not measured.timing or measured.ran.has_failed:
            trial.outcome, trial.reason = failure_of(measured.ran)
            return trial

        by_chance = self._by_chance if any(each.switch.redraws for each in stack) else None
        rounds = any(each.switch.rounds for each in stack)
        trial.results, trial.reason = checking.check(measured.ran, *self._baselines, rounds=rounds, by_chance=by_chance)
        step = Step(stack, [measured.timing])
        failed = None if trial.results == "different" else self._confirm(step, candidate.name)
        if failed:
            trial.outcome, trial.reason = failure_of(failed)
            return trial

        trial.step_ns = step.ns
        trial.speedup = self.tried.baseline.step_ns / step.ns
        trial.startup_ns = measured.timing.startup_ns
        trial.gpu_memory_bytes = measured.timing.gpu_memory_bytes
        trial.outcome = "differs" if trial.results == "different" else self._outcome(step)
        if trial.outcome == "faster":
            self._accept(trial, step)
            trial.edits = edits.of(candidate, measured.ran)
        return trial

    def _confirm(self, step: Step, name: str) -> Ran | None:
        """Run without and with the switch in turn, so that a machine that calms down favours neither.

        Give the run that failed, if one did.
        """
        while len(step.timings) < DECIDING_RUNS and self._is_ahead_by(step, LEAST_NOISE):
            try:
                self._repeat_the_best(f"Running it again without {name}")
            except (OutOfTime, KeyboardInterrupt) as ending:
                if not self._is_clear(step):
                    raise
                if isinstance(ending, KeyboardInterrupt):
                    self._interruption = ending
            if self._is_clear(step) or not self._is_ahead_by(step, LEAST_NOISE):
                break
            again = self._bench.measure(step.stack, f"Confirming {name}")
            if not again.timing or again.ran.has_failed:
                return again.ran
            step.timings.append(again.timing)
        return None

    def _repeat_the_best(self, title: str) -> None:
        again = self._bench.measure(self._best.stack, title)
        if not again.timing or again.ran.has_failed:
            return
        self._best.timings.append(again.timing)
        if self._best.stack:
            self.tried.accepted[-1].step_ns = self._best.ns
        else:
            self.tried.baseline = _baseline_of(self._best, is_traced=self._bench.is_traced)
        for earlier in self.tried.trials:
            earlier.speedup = self.tried.baseline.step_ns / earlier.step_ns if earlier.step_ns else None

    def _accept(self, trial: Trial, step: Step) -> None:
        for earlier in self.tried.accepted:
            earlier.accepted = earlier.name in trial.on_top_of
        trial.accepted = True
        self._best = step

    def _gain(self, step: Step) -> float:
        """Set the trial's slowest run against the fastest run without it."""
        return 1 - max(each.step_ns for each in step.timings) / min(each.step_ns for each in self._best.timings)

    def _noise(self, step: Step) -> float:
        errors = [timing.uncertainty for timing in (*step.timings, *self._best.timings)]
        return max(self.tried.baseline.noise, TIMES_THE_ERROR * max(errors))

    def _is_ahead_by(self, step: Step, share: float) -> bool:
        """This is a share of the faster step, so that even great noise cannot hide a step that has almost gone."""
        return 1 / (1 - self._gain(step)) > 1 + share

    def _is_clear(self, step: Step) -> bool:
        return self._gain(step) >= CLEAR_WIN and self._is_ahead_by(step, self._noise(step))

    def _wins(self, step: Step) -> bool:
        has_always_led = len(step.timings) >= DECIDING_RUNS and self._is_ahead_by(step, LEAST_NOISE)
        return has_always_led or self._is_clear(step)

    def _outcome(self, step: Step) -> Outcome:
        if self._wins(step):
            return "faster"
        return "slower" if step.ns > self._best.ns * (1 + self._noise(step)) else "within-noise"

    def _run_reseeded(self) -> Ran | None:
        measured = self._bench.measure([], "Running it as it is, with other random numbers", reseeds=True)
        return measured.ran if measured.timing else None


def _gives_way(earlier: Candidate, later: Candidate) -> bool:
    """One variable cannot have two values."""
    if earlier.variable and later.variable:
        return earlier.variable[0] == later.variable[0]
    return earlier.name == later.switch.replaces


def _baseline_of(step: Step, *, is_traced: bool) -> Baseline:
    runs = [timing.step_ns for timing in step.timings]
    last = step.timings[-1]  # The first run may have found the disk's cache cold.
    return Baseline(
        step_ns=step.ns,
        runs_ns=runs,
        noise=max(LEAST_NOISE, max(runs) / min(runs) - 1),
        step=last.what,
        is_traced=is_traced,
        startup_ns=last.startup_ns,
        gpu_memory_bytes=last.gpu_memory_bytes,
    )


def failure_of(ran: Ran) -> tuple[Outcome, str]:
    if ran.ending == "cut":
        return "hung", f"it had too few steps after {ran.seconds:.0f} s"
    if not ran.has_failed:
        return "failed", "it ended with too few steps"
    if OUT_OF_MEMORY.search(ran.last_output):
        return "out-of-memory", "it ran out of memory"
    if ran.exit_code == KILLED:
        return "out-of-memory", "it was killed, as happens when memory runs out"
    errors = ERROR_LINE.findall(ran.last_output)
    if not errors:
        return "failed", f"it exited with code {ran.exit_code}"
    kind, colon, message = errors[-1].replace('"', "'").partition(": ")
    hidden = masked_source.masked(f'"{message}"').strip('"')  # The reason is saved, and an error may quote a secret.
    first_sentence = hidden.partition(". ")[0]
    return "failed", f"{kind.split()[0]}{colon}{first_sentence}"[:LONGEST_REASON]
