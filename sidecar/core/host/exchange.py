"""Pass messages, as files in one folder, between the sidecar that the user typed and those that it started elsewhere.

The first is the near side. A far side is a machine reached over SSH, or one rank of a job. It downloads nothing and
prints no report: it asks the near side for the parts of the kit that it lacks, and names the bundles that it delivers.
"""

import contextlib
import json
import os
import time
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from sidecar.core.errors import CannotProfile

T = TypeVar("T")
POLL_S = 0.1
CLOSED = "closed"  # This file says that the near side no longer listens.


class Terms(Struct):
    """These say how much of a bundle the far side makes."""

    host: str | None = None  # The user gives this to --host.
    destination: str | None = None  # The user knows the bundles' folder by this name.
    is_raw: bool = False  # It leaves the import of nsys's raw stream, and the analysis, to the near side.


class Want(Struct):
    """This asks for a part of the kit. The last four fields are the arguments by which one is chosen."""

    kind: str
    arch: str
    has: list[str]  # The far side has these parts already.
    free_bytes: int
    tool: str = ""
    cuda: tuple[int, ...] | None = None
    version: tuple[int, ...] = ()
    gpus: list[tuple[int, int]] = []  # These are compute capabilities.


class Answer(Struct):
    part: str | None = None
    problem: str | None = None
    remedy: str = ""

    @classmethod
    def of(cls, error: Exception) -> "Answer":
        return cls(None, str(error), getattr(error, "remedy", "Check free disk on both machines."))


class Note(Struct):
    place: str
    is_shown: bool  # A run on one machine would have ended with this bundle's report.
    is_early: bool = False  # It would have shown the report at once, while the workload goes on.


class Exchange:
    def __init__(self, folder: Path, terms: Terms | None = None) -> None:
        self.folder, self.terms = folder, terms or Terms()

    def put(self, name: str, value: object) -> None:
        draft = self.folder / _new_name(".draft")
        draft.write_text(json.dumps(msgspec.to_builtins(value)))  # json keeps a path that is not UTF-8.
        draft.rename(self.folder / name)

    def get(self, name: str, kind: type[T]) -> T | None:
        return self._all(name, kind).get(name)

    def ask(self, want: Want) -> str | None:
        """Wait until the near side has put the part into our kit, and give its name."""
        self.put(name := _new_name("want"), want)
        while not (answer := self.get(f"answer-{name}", Answer)):
            if (self.folder / CLOSED).exists() or not self.folder.exists():
                raise CannotProfile("The connection ended before the profiler had arrived.", "Run the command again.")
            time.sleep(POLL_S)
        if answer.problem:
            raise CannotProfile(answer.problem, answer.remedy)
        return answer.part

    def wants(self) -> dict[str, Want]:
        return {name: want for name, want in self._all("want-", Want).items() if not self.get(f"answer-{name}", Answer)}

    def answer(self, name: str, answer: Answer) -> None:
        self.put(f"answer-{name}", answer)

    def note(self, note: Note) -> None:
        with contextlib.suppress(OSError):  # The bundle itself is safe, and the next command finds it.
            self.put(_new_name("note"), note)

    def notes(self) -> list[Note]:
        return list(self._all("note-", Note).values())

    def _all(self, start: str, kind: type[T]) -> dict[str, T]:
        """Listing the folder makes NFS look again, where it would remember that one name is missing."""
        with contextlib.suppress(FileNotFoundError):
            names = sorted(name for name in os.listdir(self.folder) if name.startswith(start))
            return {name: msgspec.convert(json.loads((self.folder / name).read_bytes()), kind) for name in names}
        return {}


def _new_name(kind: str) -> str:
    return f"{kind}-{time.time_ns()}-{os.urandom(4).hex()}"
