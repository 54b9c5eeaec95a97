"""Have the workload load our recorder, and open its windows. No other process runs, and none is needed."""

import contextlib
import os
import socket
import time

from sidecar.agent import environments
from sidecar.agent.backends.base import Profiler
from sidecar.agent.backends.cupti.recording import Recording
from sidecar.agent.backends.cupti.ring import Ring
from sidecar.agent.backends.load_trigger import LoadTrigger
from sidecar.agent.backends.untraced import Untraced
from sidecar.agent.backends.windows import Windows
from sidecar.agent.capture import Capture
from sidecar.agent.headroom import Headroom
from sidecar.agent.process.children import Children
from sidecar.agent.process.facts import peer_of
from sidecar.agent.process.launch import Environment
from sidecar.agent.tasks import ProfilerError, Task
from sidecar.protocol import codes, layout
from sidecar.protocol.messages import Plan

SOCKET_VARIABLE = b"GPU_SIDECAR_RECORDER"
MOST_PROCESSES = 256  # Each takes a descriptor, and up to 12 MB in a window.
FORGET_EVERY_S = 2


class CuptiProfiler(Profiler):
    def __init__(self, root: str, plan: Plan, capture: Capture, children: Children, headroom: Headroom) -> None:
        super().__init__(root, plan, capture, children, headroom)
        assert plan["schedule"]
        self._schedule = plan["schedule"]
        self._windows = Windows(self._schedule, capture, self, lambda: self._ending, headroom)
        self._cupti = os.path.join(self._folder, plan["program"]) if plan["program"] else ""
        self._listener: socket.socket | None = None
        self._joining: list[socket.socket] = []
        self._rings: list[Ring] = []
        self._recording: Recording | None = None
        self._untraced = Untraced(SOCKET_VARIABLE)
        self._turned_away, self._forgot = set[int](), 0.0
        if plan["stops"]:  # Imports alone can outlast the window.
            self._windows.has_begun = lambda: bool(self._rings)

    def start(self, workload: Environment) -> Task:
        for name in filter(workload.get, environments.INJECTING):
            message = f"The workload sets {name.decode()} for another tool, and it can name only one."
            raise ProfilerError(message, codes.OTHER_PROFILER)
        if trigger := self._schedule["trigger"]:
            self._windows.trigger = LoadTrigger(trigger, self._schedule["delay"], workload)
        address = os.path.join(self._capture.temporary, "recorder")
        listener = self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        listener.bind(address)
        listener.listen(MOST_PROCESSES)
        yield from self._windows.before_workload()

        library = os.fsencode(os.path.realpath(os.path.join(self._root, layout.RECORDER)))
        ours = dict.fromkeys(environments.INJECTING, library) | {SOCKET_VARIABLE: os.fsencode(address)}
        own, spare = (
            environments.with_defaults(workload, self._plan["variables"]),
            environments.spare_libraries(self._root),
        )
        self.workload_environment = environments.with_spare(own | ours, spare)

    def record(self) -> Task:
        if self._windows.trigger:
            self._windows.trigger.start()
        try:
            yield from self._windows.run()
        finally:
            self.abandon()

    def start_recording(self, into: Capture, log: str) -> Task:
        self._forget_ended()
        try:
            self._recording = Recording(into.output + layout.RECORDING_SUFFIX, self._rings)
        except OSError as error:
            raise ProfilerError(f"The window's file cannot be made: {error.strerror}.", codes.DISK_FULL) from error
        yield from self._recording.opened()

    def stop_recording(self, log: str) -> Task:
        assert self._recording
        yield from self._recording.close(turned_away=len(self._turned_away))
        self._release()

    def has_enough(self) -> bool:
        if self.workload_pid:
            self._untraced.look(self.workload_pid, [ring.pid for ring in self._rings])
        return False

    def describe(self, window: Capture) -> None:
        self._untraced.report(window, [ring.pid for ring in self._rings])

    def wants_labels(self) -> bool:
        return self._windows.is_recording

    def awaited(self) -> list[int]:
        return [each.fileno() for each in (self._listener, *self._joining) if each]

    def tick_s(self) -> float:
        return self._recording.tick_s if self._recording else super().tick_s()

    def poll(self) -> None:
        if time.monotonic() - self._forgot > FORGET_EVERY_S:
            self._forget_ended()
        with contextlib.suppress(OSError):
            while self._listener and len(self._joining) < MOST_PROCESSES:
                self._joining.append(self._listener.accept()[0])
        self._joining = [each for each in self._joining if not self._admit(each)]
        if self._recording:
            self._recording.drain()
            if trouble := self._recording.trouble:
                self._headroom.lack = ProfilerError(trouble)

    def abandon(self) -> None:
        self._release()
        for each in filter(None, (self._listener, *self._joining)):
            each.close()
        self._listener, self._joining, self._rings = None, [], []

    def _release(self) -> None:
        if self._recording:
            self._recording.release()
        self._recording = None

    def _forget_ended(self) -> None:
        self._rings, self._forgot = [ring for ring in self._rings if ring.is_alive], time.monotonic()
        self._turned_away = {pid for pid in self._turned_away if os.path.exists(f"/proc/{pid}")}

    def _admit(self, connection: socket.socket) -> bool:
        """Take a process's ring, and say whether we are done with its connection. It waits until we hang up."""
        descriptors: list[int] = []
        try:
            connection.setblocking(False)
            pid, descriptors = peer_of(connection), socket.recv_fds(connection, 1, 1)[1]
            if len(self._rings) >= MOST_PROCESSES:
                self._forget_ended()
            if len(self._rings) >= MOST_PROCESSES:
                self._turned_away.add(pid)
            elif descriptors:
                self._rings.append(Ring(pid, descriptors[0], self._cupti))
                if self._recording:
                    self._recording.add(self._rings[-1])
        except BlockingIOError:
            return False
        except (OSError, ValueError):
            pass  # It has ended, or is no recorder.
        for descriptor in descriptors:
            os.close(descriptor)
        connection.close()
        return True
