"""Run one nsys session beside the workload, for the whole run or for any number of windows."""

import os
import re
import signal
import time

from sidecar.agent import environments
from sidecar.agent.backends.commands import SAVING
from sidecar.agent.backends.launching import LaunchingProfiler
from sidecar.agent.backends.nsys.escorts import Escorts
from sidecar.agent.backends.nsys.gate import Gate
from sidecar.agent.backends.nsys.library_link import FULL, STUCK, LibraryLink
from sidecar.agent.backends.nsys.range_windows import RangeWindows
from sidecar.agent.backends.nsys.spare_copy import SpareCopy
from sidecar.agent.backends.nsys.wsl import with_timestamps_converted
from sidecar.agent.backends.untraced import Untraced
from sidecar.agent.backends.windows import Windows
from sidecar.agent.capture import Capture
from sidecar.agent.files import text_of
from sidecar.agent.headroom import Headroom
from sidecar.agent.process.children import Child, Children
from sidecar.agent.process.facts import peer_of, status_of
from sidecar.agent.process.launch import Environment
from sidecar.agent.tasks import Task, until
from sidecar.protocol import codes, layout, ledger
from sidecar.protocol.messages import Plan

LIBRARY = b"/libToolsInjection64.so"
TRACES_FORKS = re.compile(r"--trace-fork-before-exec(=true)?$")
LOST_DAEMON = "Connection to Agent lost"  # On a busy machine this happens once in some hundreds of starts.


class NsysProfiler(LaunchingProfiler):
    def __init__(self, root: str, plan: Plan, capture: Capture, children: Children, headroom: Headroom) -> None:
        super().__init__(root, plan, capture, children, headroom)
        self._session = _session_name()
        self._library_link: LibraryLink | None = None
        self._escorts: Escorts | None = None
        self._gate: Gate | None = None  # There is one while something is being recorded.
        self._spare: SpareCopy | None = None
        self._has_stopped = False
        self._untraced = Untraced(ledger.PATH_VARIABLE)
        schedule = plan["schedule"]
        self._waits_for_range = bool(schedule and schedule["opener"] == "workload")
        kind = RangeWindows if self._waits_for_range else Windows
        self._windows = kind(schedule, capture, self, self._is_over, headroom) if schedule else None
        if self._windows and plan["stops"] and not plan["untouched"]:  # Imports alone can outlast the window.
            self._windows.has_begun = lambda: bool(self._escorts and self._escorts.ledger.events)

    @staticmethod
    def starts_own_session(plan: Plan) -> bool:
        return plan["descends"]

    def poll(self) -> None:
        if self._library_link and self._process:
            is_recording = self._windows.is_recording if self._windows else not self._has_stopped
            is_full = is_recording and self._headroom.is_all_but_full()
            trouble = STUCK if self._commands.is_stuck else FULL if is_full else None
            self._library_link.follow(has_ended=self._process.status is not None, trouble=trouble)

    def tick_s(self) -> float:
        return min(super().tick_s(), self._untraced.wait_s) if self._gate else super().tick_s()

    def wants_labels(self) -> bool:
        is_recording = self._windows.is_recording if self._windows else True
        return bool(is_recording and self._gate and self._gate.wants_labels)

    def launches(self) -> int:
        return self._escorts.launches if self._escorts else 0

    def heap_bytes(self) -> int:
        return self._escorts.heap_bytes() if self._escorts else 0

    def before_signal(self, number: int) -> None:
        if self._gate and self._escorts:
            self._escorts.flush_where_unsafe()
            if number == signal.SIGTERM:
                self._gate.expect_kill()

    def has_enough(self) -> bool:
        if self._waits_for_range and not self._gate:  # What came before the range was not recorded, and does not count.
            self._open_gate()
            if self._windows and self._windows.is_recording:
                self._begin_spare(self._capture.window)
        if self._gate and self.workload_pid:
            self._untraced.look(self.workload_pid, self._escorted())
        has_enough = bool(self._gate and self._gate.follow())
        if self._gate and self._spare:
            self._spare.note(self._gate.coverage_so_far())
        return has_enough

    def describe(self, window: Capture) -> None:
        gate, self._gate = self._gate, None
        if not gate:
            return
        self._end_spare()
        gate.close(window)
        self._untraced.report(window, self._escorted())
        if (count := gate.untraced_forks()) and not any(map(TRACES_FORKS.match, self._plan["arguments"])):
            message = f"{count} worker(s) were forked after their parent had used NVTX or CUDA, and nsys recorded"
            window.report(codes.FORKS_UNTRACED, f"{message} none of their ranges or kernels.")

    def _escorted(self) -> list[int]:
        return [process.pid for process in self._escorts.processes] if self._escorts else []

    def _open_gate(self) -> None:
        if self._escorts:
            self._gate = Gate(self._escorts, self._plan, self._headroom)

    def _begin_spare(self, into: Capture | None) -> None:
        if self._spare and into:
            self._spare.begin(into)

    def _end_spare(self) -> None:
        if self._spare:
            self._spare.end()

    def start_recording(self, into: Capture, log: str) -> Task:
        assert self._plan["schedule"]
        if not self._waits_for_range:
            self._open_gate()
        yield from self._control("start", [f"--output={into.output}", *self._plan["schedule"]["start_arguments"]], log)
        if not self._waits_for_range:  # Before now it would have had ranges, and none of their kernels.
            self._begin_spare(into)

    def stop_recording(self, log: str) -> Task:
        return self._control("stop", [], log)

    def _launch_arguments(self) -> list[str]:
        session, arguments = f"--session-new={self._session}", self._plan["arguments"]
        if self._windows:  # With `profile --duration` nsys would exit, and a server can stall when it does.
            return ["launch", session, *arguments]
        return ["profile", f"--output={self._capture.output}", session, "--kill=none", *arguments]

    def _workload_environment(
        self, own: Environment, given: Environment, seen: Environment, spare: list[bytes]
    ) -> Environment:
        link = self._library_link = LibraryLink(self._folder, self._capture, self._session)
        assert self._escorts
        escort = os.path.realpath(os.path.join(self._root, layout.ESCORT))  # A process may outlive the root.
        merged = with_timestamps_converted(environments.for_workload(own, given, seen, link.path, spare))
        return self._escorts.placed_in(merged, escort)

    def _own_variables(self) -> Environment:
        """Preload the environment filter, and tell it what nsys need not do."""
        library = os.fsencode(os.path.join(self._root, layout.ENVIRONMENT_FILTER))
        variables = {environments.PRELOAD: library, b"GPU_SIDECAR_NO_IMPORT": b"1"}
        variables[b"GPU_SIDECAR_AGENT"] = b"%d" % os.getpid()
        if not (self._plan["descends"] or self._plan["preload"]):  # Nothing that we record has CPU call stacks.
            variables[b"GPU_SIDECAR_NO_STACKS"] = b"1"
        return variables

    def _prepare_second_try(self) -> bool:
        if LOST_DAEMON not in text_of(self._capture.log):
            return False
        self._session = _session_name()
        os.truncate(self._capture.log, 0)
        return True

    def _before_workload(self) -> Task:
        if not self._plan["untouched"]:
            self._escorts = Escorts(self._capture.temporary)
            self._spare = SpareCopy(self._escorts)
        if self._windows:
            yield from self._windows.before_workload()
        else:
            self._open_gate()
            self._begin_spare(self._capture)

    def _beside_workload(self) -> Task:
        if self._windows:
            yield from self._windows.run()
            self._let_go()
        else:
            yield from self._record_in_one_piece()

    def _save(self, process: Child) -> Task:
        assert self.placeholder
        if self._has_stopped:
            self.placeholder.socket.close()
            return
        adopted = [] if self._windows else self._children.adopted_with(LIBRARY)
        if left := [name for name in adopted if name != "nsys"]:
            message = f"{', '.join(left)} still ran when the workload's main process ended, and the trace ends there."
            self._capture.report(codes.INCOMPLETE, message)
        if not self._windows:
            self.describe(self._capture)
        if self._plan["descends"] or not self._has_lost_its_launcher():
            yield from super()._save(process)
            return
        if not self._windows:  # nsys would wait for its launcher for ever.
            yield from self.stop_recording(self._capture.log)
        self.placeholder.socket.close()

    def _control(self, command: str, arguments: list[str], log: str) -> Task:
        if self._commands.is_stuck:  # If nsys answers this time, the workload must find its libraries again.
            self._commands.is_stuck = False
            yield
        process = self._commands.spawn([command, f"--session={self._session}", *arguments], log)
        yield from self._commands.saving(process, "when it opened the window" if command == "start" else SAVING)

    def _has_lost_its_launcher(self) -> bool:
        """Say whether nsys's launcher has died. The placeholder is then an orphan, which we have adopted."""
        assert self.placeholder
        return status_of(peer_of(self.placeholder.socket))[1:2] == [str(os.getpid())]

    def _record_in_one_piece(self) -> Task:
        """Record until the workload ends. A recording that must end sooner is handed over as a window."""
        yield from until(lambda: self._is_over() or self._headroom.is_short() or self.has_enough())
        if self._is_over():
            self.has_enough()  # A process may have reached the limit in the last moment.
            self._end_spare()  # If nsys has died, the workload's records can no longer be relied on.
            return
        assert self._escorts and self._process and self.placeholder
        self._escorts.shut()
        stopped = time.time()
        self._headroom.report_cut_short(self._capture)
        self.describe(self._capture)
        try:
            yield from self.stop_recording(self._capture.log)
        finally:
            self._let_go()
        if not self._plan["descends"]:  # nsys then ends, which frees its memory.
            yield from super()._save(self._process)
        self._has_stopped = True
        if not self._ending:
            self._capture.hand_over_as_window(stopped)
        yield from until(lambda: self._ending)

    def _let_go(self) -> None:
        if self._escorts:
            self._escorts.shut()
            self._escorts.ledger.is_finished = True

    def abandon(self) -> None:
        self._let_go()
        super().abandon()


def _session_name() -> str:
    return f"sidecar-{os.urandom(6).hex()}"
