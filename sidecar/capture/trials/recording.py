"""Record a trial's command as `sidecar run` would, in a process of its own, since a run takes over our streams."""

import json
import os
import sys
from pathlib import Path

import msgspec
from msgspec import Struct

from sidecar.capture.run import injected
from sidecar.capture.run.counters import Holds
from sidecar.capture.run.showing import TERMINAL, Audience, NearSide
from sidecar.core.errors import SidecarError
from sidecar.core.host import exchange
from sidecar.core.kit import asking
from sidecar.core.settings.profile import Profile


class Request(Struct):
    command: list[str]
    profile: Profile
    exchange: tuple[str, exchange.Terms] | None  # A far side asks for its profiler through this folder.


def main(path: str) -> None:
    request = msgspec.convert(json.loads(Path(path).read_bytes()), Request)
    audience: Audience = TERMINAL
    if request.exchange:
        folder, terms = request.exchange
        shared = exchange.Exchange(Path(folder), terms)
        asking.get_parts_through(shared)
        audience = NearSide(shared)
    try:
        prepared = injected.prepare(request.profile, request.command, Holds(), audience)
        os.dup2(1, 2)  # Until now, the user saw our messages, such as those of a download.
        sys.exit(prepared.run().code)
    except SidecarError as error:
        Path(path).with_suffix(".error").write_text(json.dumps([error.problem, error.remedy]))
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        sys.exit(1)
