"""Define what the near side asks of a far side, and what it hears back."""

from typing import Any

from msgspec import Struct

from sidecar.capture.collect.workspace import FirstRun
from sidecar.capture.trials.orders import Order
from sidecar.core.host.exchange import Note, Terms, Want
from sidecar.core.settings.profile import Profile

REQUEST, ENDED, DIAGNOSIS, PID, FILES = "request", "ended", "diagnosis", "pid", "files"
RAN = "ran"


class Run(Struct, tag=True):
    command: list[str] | None = None  # With none, the words that follow on the far side's command line are meant.
    dry_run: bool = False
    twice: bool = False  # This is one of the two runs of mode hot.
    first_run: FirstRun | None = None


class Watch(Struct, tag=True):
    pass


class Capture(Struct, tag=True):
    target: str
    seconds: float
    attach: bool


class Doctor(Struct, tag=True):
    command: list[str] | None = None


Task = Run | Watch | Capture | Doctor | Order


class Request(Struct):
    task: Task
    profile: Profile
    terms: Terms
    # A job's launcher looks for the program in these folders before PATH, and in the working folder after it.
    launcher_path: list[str] | None = None


class Waiting(Struct, frozen=True):
    """This bundle is in one of the far side's outboxes. The last three fields come from its index."""

    outbox: str
    id: str
    run: str | None = None
    program: str | None = None
    keep: int | None = None


class State(Struct):
    wants: dict[str, Want] = {}
    waiting: list[Waiting] = []
    notes: list[Note] = []
    has_ended: bool = False
    diagnosis: Any = None
    ran: Any = None  # This is what became of a run of `sidecar try`, or the error that kept it from starting.


class ToolCall(Struct):
    """The near side has no tool that can read a file, so the far side's is to convert it."""

    name: str
    program: str | None
    arguments: list[str]
    limit: float
    importer: bool


class ToolResult(Struct):
    code: int
    stdout: str
    stderr: str
