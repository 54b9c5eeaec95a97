"""Tell the escorts where to keep their spare copy of a recording. `native/escort/spare.h` says why they do."""

import contextlib
import os

from sidecar.agent.backends.nsys.escorts import Escorts
from sidecar.agent.capture import Capture
from sidecar.protocol.messages import Coverage


class SpareCopy:
    def __init__(self, escorts: Escorts) -> None:
        self._escorts = escorts
        self._number = 0
        self._into: Capture | None = None

    def begin(self, into: Capture) -> None:
        """Each copy has its own link, so a process that is late with its last records cannot put them in the next."""
        self._number += 1
        link = self._link(self._number)
        with contextlib.suppress(OSError):  # nsys may record all the same.
            os.symlink(os.path.relpath(into.folder, os.path.dirname(link)), link)
            self._escorts.ledger.spare_number = self._number
            self._into = into
            os.unlink(self._link(self._number - 1))

    def note(self, coverage: Coverage) -> None:
        """Publish what the recording covers so far, since a kill leaves no time for that."""
        if self._into and self._into.state.get("coverage") != coverage:
            self._into.state["coverage"] = coverage
            self._into.save()

    def end(self) -> None:
        self._escorts.ledger.spare_number = 0
        self._into = None

    def _link(self, number: int) -> str:
        return f"{self._escorts.path}-{number}"
