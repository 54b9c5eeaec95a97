"""Take `sidecar try` from the profile to the answer."""

import signal
from pathlib import Path
from typing import NamedTuple

from sidecar.capture.collect.bundle_index import Entry
from sidecar.capture.trials import choosing, delivery, running
from sidecar.capture.trials.bench import Bench, Measured, OutOfTime
from sidecar.capture.trials.choosing import Candidate
from sidecar.capture.trials.orders import Ran
from sidecar.capture.trials.search import Search, failure_of
from sidecar.core.console import printable, say, write
from sidecar.core.errors import SidecarError, Terminated
from sidecar.core.units import time_text
from sidecar.report.model.summary import Summary
from sidecar.report.model.switches import ON_PYTORCH, SWITCHES
from sidecar.report.model.trials import Tried

LINES_SHOWN = 15
IN_THE_SANDBOX = (
    "Check that the command works by itself. A trial has no input. "
    "In a container it has no network and only GPUs and cameras, unless you give --network or --devices."
)
SLOW_OR_STUCK = "If the job starts slowly, give a longer --budget. If it hangs, `sidecar run` says where."
ONLY_VARIABLES = (
    "The switches need a loop in PyTorch 2.3 or newer, and found none. `--with NAME=VALUE` works on any program."
)


class Wishes(NamedTuple):
    variables: list[tuple[str, str]]
    switches: list[str]  # If the user names any, only these are tried.


class Answer(NamedTuple):
    tried: Tried
    bundle: str | None
    exit_code: int


def run(bench: Bench, wishes: Wishes) -> Answer:
    running.end_on_signals()
    say("Profiling it once, to choose what to try.")
    profiled = bench.profile()
    answer = None
    try:
        answer = _try(bench, wishes, profiled)
    except OutOfTime:
        raise SidecarError("The budget ran out before the baseline was measured.", SLOW_OR_STUCK) from None
    finally:
        if profiled.bundle:
            _deliver(profiled, answer)
    return answer


def _deliver(profiled: Ran, answer: Answer | None) -> None:
    """Whatever goes wrong with the bundle, the results are still printed."""
    try:
        delivery.complete(profiled, answer.tried if answer else None)
    except (OSError, SidecarError, KeyboardInterrupt) as error:
        say(f"The page in {profiled.bundle} was not brought up to date. {error}")
    if not answer:
        say(f"The profile is in {profiled.bundle}.")


def _try(bench: Bench, wishes: Wishes, profiled: Ran) -> Answer:
    summary = Entry.at(Path(profiled.bundle)).summary() if profiled.bundle else Summary()
    bench.trains = (summary.framework or "").endswith(", training")
    first = _first_baseline(bench, profiled, summary)
    second = _working(bench.measure([], "Running it again, to learn the noise"))
    search = Search(bench, first, second)
    tried = search.tried
    say(f"As it is: {time_text(tried.baseline.step_ns)} a step.")
    exit_code = 0
    try:
        search.through(_candidates(wishes, summary, first.ran, tried))
    except OutOfTime:
        tried.notes.append("The budget ran out. A longer --budget would try the rest.")
    except KeyboardInterrupt as interruption:
        tried.notes.append("It was interrupted, so these are the results so far.")
        exit_code = 128 + (signal.SIGTERM if isinstance(interruption, Terminated) else signal.SIGINT)
    except SidecarError as error:
        tried.notes.append(f"It could not go on. {error.problem} {error.remedy}")
        exit_code = error.exit_code
    tried.notes += bench.notes
    return Answer(tried, profiled.bundle, exit_code)


def _first_baseline(bench: Bench, profiled: Ran, summary: Summary) -> Measured:
    """Prefer the probe, which times the steps with no tracer. Otherwise the profile is the first baseline."""
    traced = Measured(profiled, bench.timing_of(profiled))
    uses_pytorch = "torch" in summary.versions or (summary.framework or "").startswith(ON_PYTORCH)
    if uses_pytorch or not traced.timing:
        untraced = bench.measure([], "Running it as it is")
        if untraced.timing or untraced.ran.has_failed or not traced.timing:
            return _working(untraced)
    _working(traced)
    assert traced.timing
    bench.time_by_tracing(traced.timing)
    return traced


def _working(baseline: Measured) -> Measured:
    if baseline.timing and not baseline.ran.has_failed:
        return baseline
    lines = baseline.ran.last_output.splitlines()[-LINES_SHOWN:]
    write("".join(f"{printable(line)}\n" for line in lines))
    outcome, reason = failure_of(baseline.ran)
    problem = f"The command cannot be timed as it is: {reason.rstrip('.')}."
    if outcome == "out-of-memory":
        raise SidecarError(problem, "Mend that first. `sidecar report` on the profile says what it knows of the cause.")
    if baseline.ran.has_failed:
        raise SidecarError(problem, IN_THE_SANDBOX)
    raise SidecarError(
        problem, "It must repeat a step at least five times. If it starts slowly, give a longer --budget."
    )


def _candidates(wishes: Wishes, summary: Summary, baseline: Ran, tried: Tried) -> list[Candidate]:
    candidates = [choosing.of_variable(name, value) for name, value in wishes.variables]
    if not baseline.reading:
        if wishes.switches or not wishes.variables:
            tried.notes.append(ONLY_VARIABLES)
        return candidates
    for name in wishes.switches:
        if choosing.applies(SWITCHES[name], baseline.reading):
            candidates.append(Candidate(SWITCHES[name]))
        else:
            tried.notes.append(
                f"{name} was not tried: the program has it already, or has nothing that it would change."
            )
    if wishes.variables or wishes.switches:
        return candidates
    if not summary.limits:
        tried.notes.append("The profile gave no causes, so every switch that applies was a candidate.")
    return choosing.of_diagnosis(summary, baseline.reading)
