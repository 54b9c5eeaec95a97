"""Keep the user informed while the launch command runs: show an answer that is ready, and say why there is a wait."""

import threading
import time

from sidecar.agent.memory import Memory
from sidecar.capture.collect.sweep import Background, Progress
from sidecar.capture.collect.workspace import Workspace
from sidecar.capture.run import showing
from sidecar.core.console import say
from sidecar.core.units import size_text
from sidecar.protocol.messages import State

NOTICEABLE_S = 1
ANALYSIS_BYTES = 1_500_000_000  # Importing and analysing a bounded recording takes up to half of this.


class Meanwhile:
    def __init__(self, workspace: Workspace, collector: Background, audience: showing.Audience) -> None:
        self._workspace = workspace
        self.collector = collector
        self._audience = audience
        self._said: set[str] = set()
        self._shown: set[str] = set()
        self._printer: threading.Thread | None = None

    def poll(self) -> None:
        states = [state for agent in self._workspace.living_agents() if (state := agent.state())]
        self.collector.poll(may_sweep=lambda: not states or self._has_memory_to_analyse())
        for state in states:
            self._explain_wait(state)
        is_running = any(state["phase"] == "running" for state in states)
        if is_running and not self._is_printing():
            self._show_new_answers()

    def close(self) -> None:
        if self._printer:
            self._printer.join()

    def _has_memory_to_analyse(self) -> bool:
        """The workload may share our limit, as under Slurm. A user who asks for windows wants them at once."""
        left = None if self._workspace.profile.has_windows else Memory(contained=False).left()
        if left is None or left > ANALYSIS_BYTES:
            return True
        self._say_once(f"Only {size_text(left)} of memory are free, so the recording's analysis waits for more.")
        return False

    def _explain_wait(self, state: State) -> None:
        if state["phase"] != "finishing" or time.time() - (state["ended"] or 0) < NOTICEABLE_S:
            return
        if state.get("is_impatient"):
            self._say_once("The analysis will be skipped. The profiler is still writing its raw file.")
        else:
            self._say_once("The workload has ended, and the profiler is saving its recording.")

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            say(message)

    def _is_printing(self) -> bool:
        return self._printer is not None and self._printer.is_alive()

    def _show_new_answers(self) -> None:
        """The workload's signals pass through the calling thread, so they must not wait for the printing."""
        profile = self._workspace.profile
        shows_windows = not (profile.repeats or profile.stop)
        agents = Progress.of(self._workspace).agents.values()
        if sum(done.standstills + done.window * shows_windows for done in agents) <= len(self._shown):
            return
        from sidecar.capture.collect import bundle_index

        unseen = bundle_index.entries(self._workspace.id, unless=self._shown)
        new = [entry for entry in unseen if shows_windows or showing.is_of_a_standstill(entry)]
        if new:
            self._shown.add(new[0].id)
            self._printer = threading.Thread(target=self._audience.show_early, args=(new[0],), daemon=True)
            self._printer.start()
