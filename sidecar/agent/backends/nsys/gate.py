"""Open and shut the gate between the workload and nsys, for one recording, and say what that recording covers."""

import struct
import time

from sidecar.agent.backends.nsys.allowance import Allowance, Counts, Phase
from sidecar.agent.backends.nsys.escorts import Escorts
from sidecar.agent.backends.nsys.step_count import FEWEST_REPEATS, StepCount, Tally
from sidecar.agent.capture import Capture
from sidecar.agent.headroom import Headroom
from sidecar.protocol import codes
from sidecar.protocol.ledger import NO_LIMIT, Flag, NameKind
from sidecar.protocol.messages import CountedSteps, Coverage, Plan

MOST_EVENTS = 1_200_000  # A bounded recording ends here, however fast they came and whatever they are.
# The gate opens before the first step that was asked for, and shuts after the last. The report cuts off the rest.
LEAD_S, SPARE_STEPS = 1.5, 3
FREE_EVENTS = 200_000  # Up to here nothing is skipped, so that the report can number early steps by itself.
SAVE_AFTER_SIGTERM_S = 15  # Slurm kills a job 30 s after its SIGTERM, and nsys with it.
MOST_NAMED = 8
READINGS_TRIED = 100
LABELS_LEAD_S = 0.2  # The count of steps lags by this much, and the probe takes a moment to hear of it.
LABELS_AT = 1 / 3  # Labels are aimed this far into the steps that were asked for, to leave room for error either way.
NAME = struct.Struct("=Q3I4x")  # This reads the ledger's names ten times as fast as ctypes does.


class Gate:
    def __init__(self, escorts: Escorts, plan: Plan, headroom: Headroom) -> None:
        self._escorts, self._ledger, self._headroom = escorts, escorts.ledger, headroom
        self._first_event = self._ledger.events
        self._allowance = Allowance(self._counts(), time.monotonic()) if plan["is_bounded"] else None
        self._steps = plan["steps"]
        self._step_count = StepCount()
        self._counted: list[tuple[float, Tally]] = []  # These are the last few counts of steps, each with its time.
        self._skipped_steps = self._skipped_launches = 0
        # Steps can be counted only once a few have run.
        self._has_reached_steps = not self._steps or self._steps[0] <= FEWEST_REPEATS
        self._is_skipping = self._has_skipped = False
        self._since: int | None = None
        self._forks_before = self._ledger.forks_untraced
        self._deadline = float("inf")
        self.reason: tuple[str, str] | None = None  # This says why the recording is to end, by a code and a message.
        escorts.newly_lost()
        escorts.open()
        self._ledger.counts_steps = bool(self._steps)
        self._ledger.event_limit = self._first_event + self._event_limit()

    @property
    def wants_labels(self) -> bool:
        return self._has_reached_steps and not (self._is_skipping or self.reason)

    def expect_kill(self) -> None:
        self._deadline = min(self._deadline, time.monotonic() + SAVE_AFTER_SIGTERM_S)

    def follow(self) -> bool:
        """Move the gate as the workload goes on, and say whether the recording is to end."""
        if not self.reason:
            self.reason = self._reason_to_end()
        if self.reason:
            self._escorts.shut()
        return bool(self.reason)

    def _reason_to_end(self) -> tuple[str, str] | None:
        recorded = self._ledger.events - self._first_event
        if self._ledger.shut_at and not self._is_skipping:  # A process has reached the limit.
            if self._allowance and recorded >= MOST_EVENTS:
                return codes.RECORDED_ENOUGH, f"The recording stopped at {MOST_EVENTS:,} events, which is enough."
            return codes.WINDOW_CUT_SHORT, f"{self._headroom.tightest}, so the recording stopped early."
        if time.monotonic() > self._deadline:
            message = f"The workload still ran {SAVE_AFTER_SIGTERM_S} s after SIGTERM, so the recording was saved"
            return codes.RECORDED_ENOUGH, f"{message} before a kill could lose it."
        self._ledger.event_limit = self._first_event + self._event_limit()
        if self._steps and self._is_past_steps(*self._steps):
            return codes.RECORDED_ENOUGH, ""
        if self._allowance:
            phase = self._allowance.follow(self._counts(), time.monotonic())
            if phase is Phase.ENOUGH:
                return codes.RECORDED_ENOUGH, "The recording stopped once it held enough steady work."
            self._skip(phase is not Phase.RECORDING)
        return None

    def _event_limit(self) -> int:
        limit = self._headroom.most_events(self._ledger.events - self._first_event)
        return min(limit, MOST_EVENTS) if self._allowance else limit

    def _counts(self) -> Counts:
        ledger = self._ledger
        return Counts(ledger.events, self._escorts.launches, ledger.names_seen + self._escorts.uses_cuda)

    def _skip(self, is_skipping: bool) -> None:
        if is_skipping:
            self._escorts.shut()
        elif self._is_skipping:
            self._escorts.open()
            self._since = time.time_ns()
        self._is_skipping = is_skipping
        self._has_skipped |= is_skipping

    def _is_past_steps(self, first: int, last: int) -> bool:
        now = time.monotonic()
        if not (marker := self._step_count.follow(self._tallies())):
            return False
        self._counted = [*(each for each in self._counted if now - each[0] < LEAD_S), (now, marker)]
        lately = marker.times - self._counted[0][1].times
        seconds = now - self._counted[0][0]
        steps_per_s = lately / seconds if seconds else 0
        self._has_reached_steps |= marker.times + steps_per_s * LABELS_LEAD_S >= first + (last - first) * LABELS_AT
        is_near = marker.times + max(0, lately) + SPARE_STEPS >= first
        if is_near and self._is_skipping:
            self._skip(False)
            self._skipped_steps, self._skipped_launches = marker.times, self._ledger.launches
            if marker.kind == NameKind.LAUNCH:  # The count is of the records so far, which lag behind the launches.
                self._since = self._escorts.delivered_until()
            else:
                self._skipped_steps, self._since = self._count_now(marker)
        elif not (is_near or self._has_skipped) and self._ledger.events - self._first_event > FREE_EVENTS:
            self._skip(True)
        return marker.times >= last + SPARE_STEPS

    def _count_now(self, marker: Tally) -> tuple[int, int]:
        """Give a range's count and a time at which it held. Steps have gone on since the tallies were read."""
        name = next(each for each in self._ledger.names if each.key == marker.key)
        for _ in range(READINGS_TRIED):
            count: int = name.count
            moment = time.time_ns()
            if name.count == count:
                break
        return count, moment

    def _tallies(self) -> list[Tally]:
        return [Tally(*fields) for fields in NAME.iter_unpack(bytes(self._ledger.names)) if fields[0]]

    def coverage_so_far(self) -> Coverage:
        """This changes only when the gate moves. The spare copy itself says how far each process had come."""
        steps = None
        if self._steps:
            skipped = self._skipped_steps
            steps = CountedSteps(wanted=self._steps, skipped=skipped, is_skipping=self._is_skipping, launches_each=None)
        until = self._ledger.shut_at or None
        return Coverage(since_ns=self._since, until_ns=until, cuda_until_ns={}, ended_abruptly=[], steps=steps)

    def close(self, capture: Capture) -> None:
        """Write what the recording covers into its state. Call this just before nsys stops."""
        lost = self._escorts.newly_lost()
        capture.state["coverage"] = Coverage(
            since_ns=self._since,
            until_ns=self._ledger.shut_at or None,
            cuda_until_ns={str(each.pid): each.delivered_until for each in lost if each.flags & Flag.USES_CUDA},
            ended_abruptly=[each.pid for each in lost if not each.flags & Flag.NSYS_FAILED],
            steps=self._counted_steps(),
        )
        self._ledger.event_limit = NO_LIMIT
        if self.reason and self.reason[1]:
            capture.report(*self.reason)
        if self._allowance and self._has_skipped:
            capture.report(*self._what_was_skipped())
        if failed := [str(each.pid) for each in lost if each.flags & Flag.NSYS_FAILED]:
            message = f"nsys failed inside process {', '.join(failed[:MOST_NAMED])}, which went on untraced."
            capture.report(codes.PROFILER_FAILED, message)

    def untraced_forks(self) -> int:
        count: int = self._ledger.forks_untraced - self._forks_before
        return count

    def _what_was_skipped(self) -> tuple[str, str]:
        if self._is_skipping:
            return codes.WINDOW_CUT_SHORT, "Start-up filled the recording, and no steady work followed it."
        return codes.RECORDED_ENOUGH, "Start-up was too long to record whole, so the report begins after it."

    def _counted_steps(self) -> CountedSteps | None:
        if not self._steps:
            return None
        marker = self._step_count.follow(self._tallies())
        launches_each = None
        if marker and marker.kind == NameKind.LAUNCH:
            launches = self._ledger.launches - self._skipped_launches
            launches_each = launches / max(1, marker.times - self._skipped_steps)
        return CountedSteps(
            wanted=self._steps, skipped=self._skipped_steps, is_skipping=self._is_skipping, launches_each=launches_each
        )
