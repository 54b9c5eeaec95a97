"""Have the far machine do one task on the user's own streams, and serve it meanwhile through further ssh commands."""

import contextlib
import os
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from sidecar.agent.files import size_of
from sidecar.capture.collect.bundle_index import Entry
from sidecar.capture.remote import arrivals, parcels, supply
from sidecar.capture.remote.link import PASSED_ON, SSH_FAILED, start
from sidecar.capture.remote.machine import Machine, sender
from sidecar.capture.remote.messages import PID, Doctor, Request, Run, State, Task, Waiting
from sidecar.capture.run.showing import TERMINAL
from sidecar.core import console
from sidecar.core.console import say
from sidecar.core.errors import SidecarError
from sidecar.core.host.exchange import POLL_S, Answer, Terms, Want
from sidecar.core.settings.profile import Profile
from sidecar.core.units import size_text
from sidecar.protocol.layout import LEAST_FREE_BYTES

SIGNAL_LIMIT_S = 10


class Call:
    def __init__(self, machine: Machine) -> None:
        self._machine, self._link = machine, machine.link
        self._folder = f"{machine.cache}/calls/{os.urandom(6).hex()}"
        self._answered: set[str] = set()
        self._shown: set[str] = set()
        self._is_over = threading.Event()
        self.arrived: list[Entry] = []
        self.state, self._latest = State(), State()

    def perform(self, task: Task, profile: Profile, out: Path, files: Mapping[str, Path]) -> int:
        """Give the far command's exit code, once its bundles are here."""
        outbox = f"{self._machine.cache}/outbox/{arrivals.outbox_for(out)}"
        feed = self._feed(task, replace(profile, out=outbox), out, files)
        with contextlib.ExitStack() as following:
            far = following.enter_context(self._link.opened(self._machine.line("follow", self._folder), feed))
            assert far.stdout
            parcels.message_in(far.stdout.readline(), State)  # It has stored the request.
            threading.Thread(target=self._listen, args=(far.stdout,), daemon=True).start()
            helper = threading.Thread(target=self._serve, daemon=True)
            helper.start()
            try:
                code = self._visibly(task)
            finally:
                self._is_over.set()
                far.send_signal(signal.SIGHUP)
            if code != SSH_FAILED:
                helper.join()
            with contextlib.suppress(SidecarError):
                following.close()
        try:
            self.collect()
        except SidecarError as error:
            say(f"error: {error.problem}\n{self._what_is_left()}")
            return code or error.exit_code
        if code == SSH_FAILED and not self.state.has_ended:
            say(f"The connection to {self._link.host} ended before the command did.\n{self._what_is_left()}")
        return code

    def preview(self, task: Run, profile: Profile, out: Path, files: Mapping[str, Path]) -> int:
        """Do a dry run there, which leaves any waiting bundles where they are."""
        feed = self._feed(task, replace(profile, out=f"{self._machine.cache}/outbox"), out, files)
        return self._link.call_aloud(self._machine.line("preview"), feed)

    def _feed(self, task: Task, profile: Profile, out: Path, files: Mapping[str, Path]) -> Callable[[IO[bytes]], None]:
        terms = Terms(self._link.host, f"{out} on {os.uname().nodename}", is_raw=True)

        def feed(stream: IO[bytes]) -> None:
            parcels.write_line(stream, Request(task, profile, terms))
            parcels.write_files(stream, files)

        return feed

    def collect(self) -> None:
        """End the call, and fetch all that waits there for this machine, whichever command left it."""
        self.state = parcels.message_in(self._link.call(self._machine.line("end", self._folder)), State)
        for waiting in filter(arrivals.is_ours, self.state.waiting):
            self._fetch(waiting)

    def _what_is_left(self) -> str:
        fetch = f"sidecar --host {self._link.host} reports list"
        return f"What it recorded stays there until your next command, such as `{fetch}`."

    def _visibly(self, task: Task) -> int:
        ours, line = self._machine.line("perform", self._folder), self._link.route.line
        if line and isinstance(task, Run) and task.command is None:
            text = f"{line.before} {ours} {line.after}"
        else:
            text = f"exec {ours}"
        is_interactive = all(map(os.isatty, (0, 1, 2))) and not isinstance(task, Doctor)
        stdin = None if is_interactive or isinstance(task, Run) else subprocess.DEVNULL
        ssh = start(self._link.visible_command(text, terminal=is_interactive), stdin=stdin)
        with _handling(lambda number: threading.Thread(target=self._pass_on, args=(number, ssh), daemon=True).start()):
            # Another thread may take a signal, and Python runs its handler only once this thread wakes.
            while (code := ssh.poll()) is None:
                time.sleep(POLL_S)
        return SSH_FAILED if code < 0 else code

    def _pass_on(self, number: int, ssh: "subprocess.Popen[bytes]") -> None:
        """With no terminal, ssh passes no signal on. If we cannot either, we hang up, as ssh would have."""
        script = f'kill -s {signal.Signals(number).name.removeprefix("SIG")} "$(cat "$1")"'
        hang_up = threading.Timer(SIGNAL_LIMIT_S, ssh.send_signal, [signal.SIGHUP])
        hang_up.daemon = True
        hang_up.start()
        try:
            self._link.call(shlex.join(["sh", "-c", script, "sidecar", f"{self._folder}/{PID}"]))
        except SidecarError:
            ssh.send_signal(signal.SIGHUP)
        hang_up.cancel()

    def _listen(self, states: IO[bytes]) -> None:
        """Keep only the latest state. While a bundle is analysed, earlier ones go out of date."""
        with contextlib.suppress(SidecarError, OSError, ValueError):
            while True:
                self._latest = parcels.message_in(states.readline(), State)

    def _serve(self) -> None:
        tried = set()
        with contextlib.suppress(SidecarError, OSError):  # `collect` tries again, and says what is wrong.
            while not self._is_over.wait(POLL_S):
                state = self._latest
                for name in state.wants.keys() - self._answered:
                    self._answered.add(name)
                    self._supply(name, state.wants[name])
                quiet = console.SHOWS_PROGRESS.set(False)
                new = (each for each in state.waiting if each not in tried and arrivals.is_ours(each))
                if waiting := next(new, None):
                    tried.add(waiting)
                    has_arrived = False
                    with contextlib.suppress(SidecarError, OSError):
                        has_arrived = self._fetch(waiting)
                    if waiting.keep and not has_arrived:  # --keep deletes the oldest there, faster than we can ask.
                        tried.update([each for each in self._latest.waiting if each.run == waiting.run][:-1])
                console.SHOWS_PROGRESS.reset(quiet)
                self._show_early(state)

    def _show_early(self, state: State) -> None:
        early = {os.path.basename(note.place) for note in state.notes if note.is_early}
        for entry in self.arrived if early - self._shown else ():
            if entry.id in early - self._shown and not self._is_over.is_set():
                self._shown.add(entry.id)
                TERMINAL.show_early(entry)

    def _fetch(self, waiting: Waiting) -> bool:
        if entry := arrivals.fetch(self._machine, waiting):
            self.arrived.append(entry)
        return bool(entry)

    def _supply(self, name: str, want: Want) -> None:
        try:
            part = supply.part_for(want)
            answer = Answer(part.name if part else None)
            if part and part.name not in want.has:
                size = size_of(part)
                self._machine.check_space(size + LEAST_FREE_BYTES, want.free_bytes)
                say(f"Sending {part.name} to {self._link.host}, once ({size_text(size)}).")
                self._link.call(self._machine.line("install", part.name), sender(part, "."))
        except (SidecarError, OSError) as error:
            answer = Answer.of(error)
        line = self._machine.line("answer", self._folder, name)
        self._link.call(line, lambda stream: parcels.write_line(stream, answer))


@contextlib.contextmanager
def _handling(handle: Callable[[int], object]) -> Iterator[None]:
    numbers = [number for number in PASSED_ON if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, lambda got, _: handle(got)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
