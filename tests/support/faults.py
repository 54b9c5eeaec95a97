"""Run one workload under `docker run` or Compose, and find the processes around it."""

import contextlib
import os
import signal
from pathlib import Path

from tests.support.command import SIDECAR, Live, call, descendants, eventually, sidecar
from tests.support.compose import COMPOSE, write

WAYS = ["docker", "compose", "override"]
PARTS = {
    "nsys": ("nsys profile", "nsys launch"),
    "daemon": ("--start-agent",),
    "placeholder": ("agent/placeholder p",),
    "agent": ("kit/agent agent",),
}


class Workload:
    """This runs in the foreground, started in one of WAYS."""

    def __init__(self, way, project, image, script, *options, keys=None, flags=()):
        self.way, self.name = way, f"{project}-main-1"
        write(image, main={"command": ["sh", "-c", script.replace("$", "$$")], **(keys or {})})
        up = [*COMPOSE, "up", "--exit-code-from", "main"]
        if way == "override":
            Path("compose.override.yaml").write_text(sidecar("compose", "main", *options).stdout)
            self.live = Live(*up)
        else:
            label = f"--label=com.docker.compose.project={project}"
            run = ["docker", "run", "--network=none", f"--name={self.name}", label, *flags, image, "sh", "-c", script]
            words = ["--", *run] if way == "docker" else ["--service=main", "--", *up]
            self.live = Live(*SIDECAR, "run", *options, *words)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.live.__exit__()

    def inspect(self, field):
        return call("docker", "inspect", f"--format={{{{.State.{field}}}}}", self.name).stdout.strip()

    def finish(self):
        """Give the container's exit code. Compose exits 0 when someone else stops its only container."""
        code, own = self.live.finish(), int(self.inspect("ExitCode"))
        assert code == own or (self.way, code) == ("compose", 0)
        return own

    def output(self):
        return call("docker", "logs", self.name).stdout

    def await_output(self, text):
        eventually(lambda: text in self.output())

    def signal(self, part, number):
        pids = pids_of(part, descendants(int(self.inspect("Pid"))))
        assert pids, f"there is no {part}"
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)


def pids_of(part, commands):
    found = [pid for pid, command in commands.items() if any(words in command for words in PARTS[part])]
    return [pid for pid in found if part != "placeholder" or commands[pid].split()[0].endswith("placeholder")]


def kill_as_a_container(sidecar_pid):
    """End a local run's agent and all that is under it at one moment, as the end of a container does."""
    agent = pids_of("agent", descendants(sidecar_pid))[0]
    family = [agent, *descendants(agent)]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in family:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)


def marked(variable):
    """List every process, ours or the profiler's, that has this text in its environment."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if variable.encode() in (process / "environ").read_bytes():
                found[int(process.name)] = (process / "cmdline").read_bytes().decode().replace("\0", " ")
    return found
