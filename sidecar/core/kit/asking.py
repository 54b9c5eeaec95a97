"""On a far side, ask the near side for a part of the kit in place of downloading it."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from sidecar.core.chips import Architecture
from sidecar.core.host import exchange
from sidecar.core.kit import cache
from sidecar.core.kit.versions import Version

_supplier: exchange.Exchange | None = None


def get_parts_through(near_side: exchange.Exchange) -> None:
    """A process has one kit, as it has one cache, so this holds for the whole of it."""
    global _supplier
    _supplier = near_side


def is_far_side() -> bool:
    return _supplier is not None


def for_part(
    kind: str, tool: str = "", cuda: Version | None = None, version: Version = (), gpus: Sequence[Architecture] = ()
) -> Path | None:
    """remote/supply.py lists the kinds."""
    assert _supplier
    cache.before_fetching(tool or kind)
    has, free = [part.name for part in cache.parts()], shutil.disk_usage(cache.root()).free
    capabilities = [each.capabilities[0] for each in gpus]
    name = _supplier.ask(exchange.Want(kind, cache.ARCH, has, free, tool, cuda, version, capabilities))
    return next(iter(cache.parts(name)), None) if name else None
