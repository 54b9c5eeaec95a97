"""Talk to the escorts, which `native/escort/` puts between each of the workload's processes and nsys."""

import ctypes
import mmap
import os
import time

from sidecar.agent.environments import INJECTING
from sidecar.agent.memory import resident_within
from sidecar.agent.process.facts import is_running
from sidecar.agent.process.launch import Environment
from sidecar.protocol import ledger
from sidecar.protocol.ledger import Flag

FLUSH_LIMIT_S = 1  # A signal waits this long at most.


class Escorts:
    def __init__(self, folder: str) -> None:
        self.path = os.path.join(folder, "ledger")
        with open(self.path, "w+b") as file:
            file.write(bytes(ctypes.sizeof(ledger.Ledger)))  # A page with no block behind it faults on a full disk.
            file.flush()
            self.ledger = ledger.Ledger.from_buffer(mmap.mmap(file.fileno(), 0))
        self.ledger.event_limit = ledger.NO_LIMIT
        self._told: set[int] = set()

    def placed_in(self, environment: Environment, library: str) -> Environment:
        """Have CUDA and NVTX load the escort, and tell it where nsys's own library is."""
        theirs = {name: environment[name] for name in INJECTING if name in environment}
        if not theirs:
            return environment
        ours = {ledger.PATH_VARIABLE: os.fsencode(self.path), ledger.NSYS_VARIABLE: next(iter(theirs.values()))}
        return environment | ours | dict.fromkeys(theirs, os.fsencode(library))

    @property
    def processes(self) -> list[ledger.Process]:
        found: list[ledger.Process] = self.ledger.processes[: self.ledger.processes_seen]
        return found

    @property
    def uses_cuda(self) -> bool:
        return any(process.flags & Flag.USES_CUDA for process in self.processes)

    @property
    def launches(self) -> int:
        """A program that uses no GPU has its ranges here."""
        count: int = self.ledger.launches if self.uses_cuda else self.ledger.events
        return count

    def delivered_until(self) -> int:
        """Give the time up to which the records of every running process have been counted."""
        running = (each for each in self.processes if each.delivered_until and is_running(each.pid))
        return min((each.delivered_until for each in running), default=time.time_ns())

    def shut(self) -> None:
        self.ledger.shut_at = self.ledger.shut_at or time.time_ns()

    def open(self) -> None:
        self.ledger.shut_at = 0

    def heap_bytes(self) -> int:
        """Add up the memory that nsys holds inside the workload's processes."""
        living = [each for each in self.processes if not each.flags & Flag.EXITED and is_running(each.pid)]
        heaps = (resident_within(each.pid, [(part.start, part.size) for part in each.heap]) for each in living)
        return sum(heaps) + sum(each.queued_bytes for each in living)

    def flush_where_unsafe(self) -> None:
        """Fetch the last records of the processes that do not hand them over by themselves, and wait for that."""
        waiting = [each for each in self.processes if each.flags & Flag.CANNOT_FLUSH]
        if not waiting or self.ledger.is_finished:
            return
        asked = self.ledger.flushes_asked = time.time_ns()
        deadline = time.monotonic() + FLUSH_LIMIT_S
        while time.monotonic() < deadline and any(p.flushes_done != asked and is_running(p.pid) for p in waiting):
            time.sleep(0.01)
        self.ledger.flushes_asked = 0
        for process in waiting:
            process.flushes_done = 0

    def newly_lost(self) -> list[ledger.Process]:
        """List the processes that have ended abruptly, or in which nsys has failed, since this was last asked."""
        found = {
            at: process
            for at, process in enumerate(self.processes)
            if at not in self._told and process.pid and _is_lost(process)
        }
        self._told |= found.keys()
        return list(found.values())


def _is_lost(process: ledger.Process) -> bool:
    if process.flags & Flag.NSYS_FAILED:
        return True
    return not is_running(process.pid) and not process.flags & Flag.EXITED
