"""Ask conda-forge's index, as a process of its own.

rattler's threads can still be calling into Python when it shuts down, which crashes about one exit in sixty.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

LIMIT_S = 300  # A mirror without sharded indexes sends tens of megabytes.


async def _query(spec: str, subdir: str, cache: str, glibc: str) -> list[object]:
    from rattler import BuildString, Gateway, GenericVirtualPackage, PackageName, Version, solve

    gateway = Gateway(cache_dir=Path(cache))
    subdirs: list[Any] = [subdir, "noarch"]
    if glibc:
        system = {"__glibc": glibc, "__linux": "4.9", "__unix": "0"}
        has = [GenericVirtualPackage(PackageName(name), Version(own), BuildString("0")) for name, own in system.items()]
        records = await solve(["conda-forge"], [spec], gateway, subdirs, virtual_packages=has)
    else:
        found = await gateway.query(["conda-forge"], subdirs[:1], [spec], recursive=False)
        records = [record for source in found for record in source]
    return [
        (r.name.normalized, str(r.version), r.url, r.size or 0, r.sha256.hex(), r.depends)
        for r in sorted(records, key=lambda record: (record.version, record.build_number))
        if r.sha256
    ]


def main(rattler_folder: str, spec: str, subdir: str, cache: str, glibc: str = "") -> None:
    """Print the packages as JSON and exit 0, or else print the cause. Given a glibc, print a set that runs on it."""
    sys.path.insert(0, rattler_folder)
    from rattler.exceptions import GatewayError, SolverError

    try:
        answer, code = json.dumps(asyncio.run(asyncio.wait_for(_query(spec, subdir, cache, glibc), LIMIT_S))), 0
    except (GatewayError, SolverError, asyncio.TimeoutError) as error:
        answer, code = str(error), 1
    print(answer, flush=True)
    os._exit(code)
