"""Open and close recording windows. Neither a window's end nor its failure ends the workload."""

import math
import os
import re
import time
from collections.abc import Callable
from typing import Protocol

from sidecar.agent.backends.load_trigger import LoadTrigger
from sidecar.agent.capture import Capture
from sidecar.agent.headroom import Headroom
from sidecar.agent.tasks import ProfilerError, Task, until
from sidecar.protocol import codes, layout
from sidecar.protocol.messages import Schedule

MOST_UNDELIVERED = 3  # Past this, a scheduled window is skipped, so that scratch does not outgrow a slow collector.
REST_AFTER_FAILURE_S = 2
ANSWERS_KEPT = 50
LONGEST_START_UP_S = 300  # A job that has used neither CUDA nor NVTX by then may never do so.
REQUEST = re.compile(rf"{layout.REQUEST_PREFIX}([0-9a-f]+)-([0-9]{{1,15}}(?:\.[0-9]+)?)")


class Recorder(Protocol):
    """Each method writes the profiler's messages to `log`."""

    def start_recording(self, into: Capture, log: str) -> Task: ...
    def stop_recording(self, log: str) -> Task: ...

    def has_enough(self) -> bool:
        """Say whether the open window should close before its time."""

    def describe(self, window: Capture) -> None:
        """Add to a closing window's state what it lacks."""


class Windows:
    def __init__(
        self, schedule: Schedule, capture: Capture, recorder: Recorder, is_over: Callable[[], bool], headroom: Headroom
    ) -> None:
        self._headroom = headroom
        self._schedule, self._capture, self._recorder, self._is_over = schedule, capture, recorder, is_over
        self._first: Capture | None = None
        self._skipped = self._missed = 0  # The first were behind their delivery, and the second behind the clock.
        self.trigger: LoadTrigger | None = None
        # The time of a window that opened before the workload counts only once this holds.
        self.has_begun: Callable[[], bool] = lambda: True
        capture.state["windows"] = 0

    @property
    def is_recording(self) -> bool:
        return self._capture.window is not None and self._capture.window.state["phase"] != "done"

    def before_workload(self) -> Task:
        """Open a window that is due at once, or the workload's first moments would be missing."""
        if self._schedule["opener"] != "request" and not self._schedule["delay"]:
            window = self._capture.add_window(None)
            try:
                yield from self._open(window, log=self._capture.log)
            except ProfilerError:
                self._capture.drop_window(window)
                raise
            self._first = window

    def run(self) -> Task:
        yield from self._record_all()
        if self._capture.window:  # A window that held up the others is still here to say so.
            self._report_skipped(self._capture.window, "after")
        self._capture.state["spent"] = True
        self._capture.save()

    def _record_all(self) -> Task:
        return self._on_request() if self._schedule["opener"] == "request" else self._on_schedule()

    def _on_request(self) -> Task:
        while not self._is_over():
            for request, duration in self._take_requests(1):
                window = self._capture.add_window(request)
                self._answer(request, None)  # Answer only now, so that whoever sees the answer finds the window.
                yield from self._record_refusing_others(window, duration)
            if self.trigger and (reason := self.trigger.take()) and (triggered := self._add_unless_behind()):
                triggered.report(codes.TRIGGERED, reason)
                yield from self._record_refusing_others(triggered, self._schedule["duration"] or 0)
            yield

    def _record_refusing_others(self, window: Capture, duration: float) -> Task:
        ends = time.time() + duration
        for _step in self._record(window, duration):
            if window.state["phase"] in ("starting", "running"):  # A request that comes later can wait its turn.
                for other, _ in self._take_requests(ANSWERS_KEPT):
                    self._answer(other, ends)
            yield

    def _take_requests(self, most: int) -> list[tuple[str, float]]:
        names = self._capture.names(layout.REQUEST_PREFIX)[:most]
        for name in names:
            os.unlink(os.path.join(self._capture.folder, name))
        return [(match[1], float(match[2])) for match in map(REQUEST.fullmatch, names) if match]

    def _answer(self, request: str, busy_until: float | None) -> None:
        state = self._capture.state
        state["answers"] = dict([*state["answers"].items(), (request, busy_until)][-ANSWERS_KEPT:])
        self._capture.save()

    def _on_schedule(self) -> Task:
        delay, every = self._schedule["delay"], self._schedule["every"]
        due, window = time.monotonic() + delay, self._first
        while True:
            if window is None:
                yield from until(self._is_over, due - time.monotonic())
                if self._is_over():
                    break
                window = self._add_unless_behind()
            if window:
                yield from self._record(window, self._schedule["duration"], is_open=window is self._first)
                if any(problem["code"] != codes.WINDOWS_SKIPPED for problem in window.state["problems"]):
                    yield from until(self._is_over, REST_AFTER_FAILURE_S)
            if every is None:
                break
            # Saving may have run past the next one's time. That one then opens late, and those before it not at all.
            passed = max(1, math.floor((time.monotonic() - due) / every))
            due, self._missed = due + every * passed, self._missed + (passed - 1) * (not self._is_over())
            window = None
            yield
        if not self._capture.state["windows"]:
            self._report_ended_in_delay()

    def _report_ended_in_delay(self) -> None:
        delay = self._schedule["delay"]
        self._capture.report(codes.WINDOW_NOT_OPENED, f"The workload ended within the {delay:g} s delay.")

    def _add_unless_behind(self) -> Capture | None:
        if self._headroom.is_disarmed():
            return None
        if len(self._capture.names(layout.WINDOW_PREFIX)) < MOST_UNDELIVERED:
            return self._capture.add_window(None)
        self._skipped += 1
        return None

    def _open(self, window: Capture, log: str) -> Task:
        yield from self._start(window, log)
        self._note_open(window)

    def _start(self, into: Capture, log: str) -> Task:
        self._headroom.check()
        yield from self._recorder.start_recording(into, log)

    def _note_open(self, window: Capture) -> None:
        window.state["phase"], window.state["started"] = "running", time.time()
        window.save()
        self._report_skipped(window, "before")

    def _report_skipped(self, window: Capture, when: str) -> None:
        reasons = ("earlier ones were not yet delivered", "the last one was still being saved")
        for count, reason in zip((self._skipped, self._missed), reasons, strict=True):
            if count:
                window.report(codes.WINDOWS_SKIPPED, f"{count} window(s) {when} this one were skipped: {reason}.")
        self._skipped = self._missed = 0

    def _record(self, window: Capture, duration: float | None, *, is_open: bool = False) -> Task:
        try:
            if not is_open:
                yield from self._open(window, window.log)
            else:
                yield from until(lambda: self.has_begun() or self._must_close(), LONGEST_START_UP_S)
            yield from until(self._must_close, duration)
            self._note_closing(window)
            yield from self._recorder.stop_recording(window.log)
        except ProfilerError as error:
            window.report(error.cause or codes.PROFILER_FAILED, str(error))
        window.conclude()

    def _must_close(self) -> bool:
        return self._is_over() or self._headroom.is_short() or self._recorder.has_enough()

    def _note_closing(self, window: Capture) -> None:
        self._headroom.report_cut_short(window)
        self._recorder.describe(window)
        state, own = window.state, self._capture.state
        state["phase"], state["ended"] = "finishing", time.time()
        state["exit_code"] = own["exit_code"]
        state["signal"] = own["signal"]
        state["asked_to_stop"] = own["asked_to_stop"]
        window.save()
