"""Tell of a delivered bundle. Each run has an audience: the terminal, or a sidecar that tells the user."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from sidecar.capture import reporting
from sidecar.core.console import say
from sidecar.core.host.exchange import Exchange, Note, Terms
from sidecar.protocol import codes

if TYPE_CHECKING:
    from sidecar.capture.collect.bundle_index import Entry
    from sidecar.report.model.summary import Summary

WINDOWS_LISTED = 10
GOES_ON = "The recording is over, and the workload goes on. `--stop` would have ended it here."
STILL_RUNS = "The workload has been left as it is. If the wait is expected, a longer `--stuck-after` keeps this quiet."


def is_of_a_standstill(entry: "Entry") -> bool:
    return any(finding.code == codes.STUCK for finding in entry.findings)


class Audience(ABC):
    terms = Terms()

    @abstractmethod
    def mention(self, entries: "list[Entry]") -> None:
        """Name the bundles that were delivered earlier."""

    @abstractmethod
    def show_early(self, entry: "Entry") -> None:
        """Show the answer for a workload that still runs."""

    @abstractmethod
    def show(self, entry: "Entry", summary: "Summary | None" = None) -> None:
        """Show the answer with which a run ends."""


class Terminal(Audience):
    def mention(self, entries: "list[Entry]") -> None:
        for entry in entries[-WINDOWS_LISTED:]:
            say(f"Delivered {entry.place}: {entry.outcome}")

    def show_early(self, entry: "Entry") -> None:
        self.show(entry)
        say(STILL_RUNS if is_of_a_standstill(entry) else GOES_ON)

    def show(self, entry: "Entry", summary: "Summary | None" = None) -> None:
        reporting.show_run(entry.place, summary or entry.summary())


class NearSide(Audience):
    """A far side only names its bundles, and the sidecar that started it shows them."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self.terms = exchange.terms

    def mention(self, entries: "list[Entry]") -> None:
        for entry in entries:
            self._exchange.note(Note(entry.place, is_shown=False))

    def show_early(self, entry: "Entry") -> None:
        self._exchange.note(Note(entry.place, is_shown=False, is_early=True))

    def show(self, entry: "Entry", summary: "Summary | None" = None) -> None:
        self._exchange.note(Note(entry.place, is_shown=True))


TERMINAL = Terminal()
