"""Get a run ready: its workspace, its profiler, and the injection that brings both to the workload."""

import os
import re
import shlex
import sys
from pathlib import Path

from sidecar import __version__
from sidecar.capture import backends
from sidecar.capture.collect.workspace import FirstRun, Workspace, folder_of, new_id
from sidecar.capture.targets.base import Target
from sidecar.capture.targets.docker.command import split_prefix
from sidecar.capture.targets.engine import Engine
from sidecar.core.bundle import names
from sidecar.core.bundle.manifest import Manifest
from sidecar.core.bundle.masking import masked, masked_image
from sidecar.core.host import jetson, ranks
from sidecar.core.host.exchange import Terms
from sidecar.core.host.gpus import Gpu
from sidecar.core.settings.profile import Profile

# Of the variables in `env A=1 docker run`, these choose the engine or let its client run.
OF_THE_CLIENT = (
    r"DOCKER_(HOST|CONTEXT|CONFIG|CERT_PATH|TLS|TLS_VERIFY|API_VERSION)|CONTAINER_(HOST|CONNECTION|SSHKEY)"
    r"|(CONTAINERS|PODMAN|STORAGE|XDG|LD|SSL_CERT)_\w+|PATH|HOME|TMPDIR|SSH_AUTH_SOCK|SUDO_ASKPASS"
    r"|DBUS_SESSION_BUS_ADDRESS|(?i:(https?|all|no)_proxy)"
)


def out_folder(profile: Profile) -> Path:
    return Path(os.path.abspath(os.path.expanduser(profile.out)))


def manifest(run_id: str, profile: Profile, service: str | None) -> Manifest:
    board = jetson.board()
    return Manifest(
        id=run_id,
        sidecar=__version__,
        label=profile.label,
        mode=profile.mode,
        service=service,
        board=board and board.model,
        jetpack=board and board.software,
        items_per_step=profile.items_per_step,
        launch_limit=backends.of(profile).launch_limit(profile),
    )


def manifest_of_command(profile: Profile, command: list[str], target: Target) -> Manifest:
    """Describe a command, and give its run an id."""
    made = manifest("", profile, target.service)
    rank = ranks.current()
    # The shell that made the command had our variables, which a container's of the same name must not hide.
    made.command = masked(command, os.environ, target.secrets())
    made.image = target.image and masked_image(target.image)
    made.job, made.rank, made.ranks = rank or ranks.of_torchrun(made.command) or (None, None, None)
    start = f"job-{rank.job}-rank-{rank.number}" if rank else None
    made.id = new_id(names.for_id(made) or profile.mode, start=start)
    return made


def workspace(
    made: Manifest,
    profile: Profile,
    target: Target,
    gpus: list[Gpu],
    terms: Terms,
    *,
    program: str | None = None,
    first_run: FirstRun | None = None,
) -> Workspace:
    engine = target.engine and without_secrets(target.engine)
    has_containers = target.engine and target.image
    return Workspace(
        manifest=made,
        profile=profile,
        out=str(folder_of(made.id) / "bundles" if profile.volume else out_folder(profile)),
        out_as=terms.destination,
        is_raw=terms.is_raw,
        engine=engine or (Engine("docker", ["docker"]) if profile.volume else None),
        label=target.label(made.id, injected=not profile.mode_row.load_samplers) if has_containers else None,
        program=program,
        gpus=[gpu.uuid for gpu in gpus],
        how_to_get_gpu=target.how_to_get_gpu(),
        first_run=first_run,
    )


def without_secrets(engine: Engine) -> Engine:
    """The engine's words are stored for later calls, which need no variable that was meant for the workload."""

    def is_needed(word: str) -> bool:
        assignment = re.match(r"(\w+)=", word)
        return not assignment or bool(re.fullmatch(OF_THE_CLIENT, assignment[1]))

    prefix, client = split_prefix(engine.words)
    return Engine(engine.name, [*filter(is_needed, prefix), *client])


def print_command(command: list[str]) -> None:
    sys.stdout.buffer.write(os.fsencode(shlex.join(command)) + b"\n")
