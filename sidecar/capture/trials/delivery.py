"""Add the trials to the profile's bundle, which is then the result of `sidecar try`."""

import shutil
from pathlib import Path

from sidecar.capture.collect import bundle_index, deliver
from sidecar.capture.trials.orders import Ran
from sidecar.core.bundle import folder as bundles
from sidecar.core.bundle import manifest as manifests
from sidecar.report.model.trials import TRIALS, Tried


def complete(profiled: Ran, tried: Tried | None) -> None:
    """The bundle gets the user's own command too, in place of the one that ran in the sandbox."""
    assert profiled.bundle
    bundle = Path(profiled.bundle)
    manifest = manifests.read(bundle)
    manifest.command = profiled.shown_command
    if tried:
        bundles.write_whole(bundle / TRIALS, manifests.as_json(tried))
        manifest.files.append(manifests.File.of(bundle / TRIALS))
    bundles.write_whole(bundle / manifests.MANIFEST, manifests.as_json(manifest))
    program = _forget(bundle)
    deliver.complete(deliver.Delivery(run=manifest.id, out=str(bundle.parent), program=program), manifest)


def discard(bundle: Path) -> None:
    _forget(bundle)
    shutil.rmtree(bundle, ignore_errors=True)


def _forget(bundle: Path) -> str | None:
    """Take a bundle out of the index, and give the profiler that recorded it, if that is on this machine."""
    program = None
    for entry in bundle_index.entries():
        if entry.place == str(bundle):
            program = entry.program
            entry.forget()
    return program if program and Path(program).exists() else None
