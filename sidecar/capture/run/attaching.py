"""Record a container or a process that was not started under sidecar. `agent/attach/` does the work."""

import json
import os
import shutil
import subprocess
from typing import NamedTuple

from msgspec.structs import replace

from sidecar.agent.files import text_of
from sidecar.capture import backends
from sidecar.capture.collect import lifetime
from sidecar.capture.collect.bundling import collect, collect_standstill
from sidecar.capture.collect.deliver import Delivered
from sidecar.capture.collect.workspace import Workspace, new_id
from sidecar.capture.run import prepare
from sidecar.capture.targets.docker.command import assignments
from sidecar.capture.targets.docker.connecting import connect
from sidecar.capture.targets.docker.connection import Details
from sidecar.capture.targets.engine import Engine, bind, gist
from sidecar.core import findings
from sidecar.core.bundle import launchers, names, programs
from sidecar.core.bundle.manifest import Manifest
from sidecar.core.bundle.masking import masked
from sidecar.core.bundle.scratch import Capture
from sidecar.core.console import progress, say
from sidecar.core.errors import CannotProfile, SidecarError
from sidecar.core.findings import Finding
from sidecar.core.findings.problems import causes
from sidecar.core.findings.remedies import REMEDIES
from sidecar.core.host import driver
from sidecar.core.host.detached import start_detached
from sidecar.core.host.exchange import Terms
from sidecar.core.kit import agent, fetch
from sidecar.core.kit.tools import Tool
from sidecar.core.settings.profile import Profile
from sidecar.protocol import codes, layout, standstill

ROLE = "attach.window"


class _Here(NamedTuple):
    """Our agent runs on this machine, or in this pod. `scope` is a process, a container's id, or empty for all."""

    scope: str

    def start(self, workspace: Workspace, tool: Tool, seconds: str) -> "subprocess.Popen[bytes]":
        files = (workspace.folder, agent.native("recorder.so"), tool.program if tool.is_mounted else "")
        return start_detached(f"sidecar.agent.{ROLE}", [*map(str, files), self.scope, seconds], stderr=subprocess.PIPE)


class _Beside(NamedTuple):
    """Our agent runs in a container that shares this one's processes. Its image serves, so that nothing is pulled."""

    container: Details
    engine: Engine

    def start(self, workspace: Workspace, tool: Tool, seconds: str) -> "subprocess.Popen[bytes]":
        container = self.container
        root = layout.CONTAINER_ROOT
        python = fetch.python()
        library = f"{root}/kit/cupti.so" if tool.is_mounted else ""
        command = [
            *(*self.engine.words, "run", "--rm", "--network=none", "--read-only", "--user=0", "--no-healthcheck"),
            *(f"--pid=container:{container.id}", "--cap-drop=ALL", "--cap-add=SYS_PTRACE", "--cap-add=DAC_OVERRIDE"),
            *("--security-opt=apparmor=unconfined", "--security-opt=label=disable"),
            *("--env=LD_PRELOAD=", "--env=LD_LIBRARY_PATH=", "--env=NVIDIA_VISIBLE_DEVICES=void"),
            *bind(python, f"{root}/{layout.PYTHON}"),
            *bind(agent.code(python), f"{root}/{layout.AGENT}"),
            *bind(workspace.scratch, f"{root}/{layout.SCRATCH}", writable=True),
            *(bind(tool.program.resolve(), library) if library else ()),
            *(f"--entrypoint={root}/{layout.INTERPRETER}", container.image, "-IS", f"{root}/{layout.AGENT}", ROLE),
            *(root, f"{root}/{layout.RECORDER}", library, container.id if container.shares_pids else "", seconds),
        ]
        quiet = subprocess.DEVNULL
        return subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=subprocess.PIPE, start_new_session=True)


def to_name(name: str, profile: Profile, terms: Terms | None = None) -> Delivered:
    """A number is a process if there is one, and any other name is a container."""
    terms = terms or Terms()
    if name.isdecimal() and (program := text_of(f"/proc/{int(name)}/comm").strip()):
        if len(text_of(f"/proc/{int(name)}/status").partition("NSpid:")[2].partition("\n")[0].split()) > 1:
            say("That process is in a container. For lines of Python, name the container instead.")
        return _record(_of_process(int(name), program, profile), profile, _Here(str(int(name))), terms)
    for engine in (Engine(program, [program]) for program in ("docker", "podman") if shutil.which(program)):
        for container in connect(engine).inspect([name]):
            if not container.state.running or container.state.paused:
                raise SidecarError(f"The container {name} is {container.state.status}.", "Attach while it runs.")
            return _record(_of_container(container, engine, profile), profile, _Beside(container, engine), terms)
    raise SidecarError(
        f"There is no container or process {name}.", "Take its name from `docker ps`, or its id from `ps`."
    )


def in_pod(pod: str, scope: str, profile: Profile) -> Delivered:
    """We are in an ephemeral container, and our memory counts against the pod's limit. So nothing is analysed here."""
    manifest = replace(_manifest(pod, profile, [], []), pod=pod)
    return _record(manifest, profile, _Here(scope), Terms(), import_limit=0)


def _of_process(pid: int, program: str, profile: Profile) -> Manifest:
    command, variables = (text_of(f"/proc/{pid}/{name}").rstrip("\0").split("\0") for name in ("cmdline", "environ"))
    # A process that rewrites its title joins its arguments with spaces.
    return _manifest(program, profile, command[0].split() if len(command) == 1 else command, variables)


def _of_container(container: Details, engine: Engine, profile: Profile) -> Manifest:
    answer = engine.ask("inspect", "--format=[[{{json .Path}}],{{json .Args}},{{json .Config.Env}}]", container.id)
    try:
        program, arguments, variables = (each or [] for each in json.loads(answer.stdout))
    except ValueError:  # The container's name serves then.
        program, arguments, variables = [], [], []
    command = [*program, *arguments]
    first = programs.of(masked(command))
    only_idles = not first or first.name in (*programs.CHORES, *launchers.SHELLS)  # `docker exec` started the work.
    manifest = _manifest(container.name, profile, [] if only_idles else command, variables)
    return replace(manifest, image=container.config.image)


def _manifest(known_as: str, profile: Profile, command: list[str], variables: list[str]) -> Manifest:
    manifest = prepare.manifest("", profile, None)
    manifest.command = masked(command, os.environ, assignments(variables))
    manifest.id = new_id(names.for_id(manifest) or known_as)
    return manifest


def _record(
    manifest: Manifest, profile: Profile, place: _Here | _Beside, terms: Terms, import_limit: int | None = None
) -> Delivered:
    tool = backends.of(profile).choose_tool(profile, driver.cuda_version(), list)
    workspace = Workspace(
        manifest=replace(manifest, tool=tool.title),
        profile=profile,
        out=str(prepare.out_folder(profile)),
        out_as=terms.destination,
        is_raw=terms.is_raw,
        import_limit=import_limit,
        engine=place.engine if isinstance(place, _Beside) else None,
    )
    lifetime.create(workspace)
    said = _wait_for(place.start(workspace, tool, str(profile.duration)))

    capture = next(iter(workspace.agents()), None)
    state = capture.state() if capture else None
    refusals = causes(state["problems"] if state else [], "")
    delivered = _deliver(workspace, capture, refusals) if capture else None
    lifetime.close(workspace, mounted=False)
    if delivered:
        return delivered
    if refusals:
        raise CannotProfile(" ".join(each.message for each in refusals), refusals[0].fix)
    raise CannotProfile(f"The attach failed: {gist(said)}", REMEDIES[codes.ATTACH_REFUSED])


def _wait_for(helper: "subprocess.Popen[bytes]") -> str:
    """Give what it said."""
    try:
        with progress("Recording"):
            _, said = helper.communicate()
    except KeyboardInterrupt:  # The window closes early, and is still delivered.
        helper.terminate()
        _, said = helper.communicate()
    return said.decode(errors="replace")


def _deliver(workspace: Workspace, capture: Capture, refusals: list[Finding]) -> Delivered | None:
    stuck = capture.standstill(standstill.LATEST)
    if stuck:
        return collect_standstill(workspace, capture, stuck, workspace.id)
    windows = capture.windows()
    if not windows:
        return None
    manifest = replace(workspace.manifest, findings=[findings.warning(each.code, each.message) for each in refusals])
    return collect(replace(workspace, manifest=manifest), windows[0], workspace.id, None)
