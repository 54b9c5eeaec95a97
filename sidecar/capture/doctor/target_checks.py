"""Try a launch command's options without running its workload, and report what would stand in a profiler's way."""

from dataclasses import dataclass, field

from sidecar.agent.probes import preflight
from sidecar.capture import targets
from sidecar.capture.backends import BACKENDS
from sidecar.capture.run import devices, fitting
from sidecar.capture.targets.base import Target
from sidecar.capture.targets.docker.command import as_in_a_shell
from sidecar.capture.targets.local import Local
from sidecar.core import findings
from sidecar.core.errors import SidecarError
from sidecar.core.findings import Finding
from sidecar.core.host import dcgm, driver, gpus, jetson, locks
from sidecar.core.host.gpus import Gpu
from sidecar.core.kit.tools import Tool
from sidecar.core.settings.modes import MODES
from sidecar.core.settings.profile import Profile
from sidecar.protocol import codes

NO_GPU = "No GPU is visible, so there is nothing to measure."


@dataclass
class Checks:
    launch: list[Finding] = field(default_factory=list)  # These hold for every mode that injects a profiler.
    tracing: list[Finding] = field(default_factory=list)  # These hold for a mode that needs no counters.
    counters: list[Finding] = field(default_factory=list)
    of_modes: dict[str, list[Finding]] = field(default_factory=lambda: {name: [] for name in MODES})


def of(profile: Profile, command: list[str], way: dcgm.Way | None, tools: dict[str, Tool]) -> Checks:
    """`tools` has each back end's tool, where one is at hand."""
    checks = Checks()
    try:
        for target in targets.recognise(as_in_a_shell(command), profile.service) if command else [Local(["true"])]:
            target.examine(needs_gpu=False, changing=False)
            if target.unseen:
                raise SidecarError(target.unseen, "Pull or build the image first, since doctor changes nothing.")
            chosen = devices.settle(target, profile.gpu)
            if not target.loads_hook:
                raise SidecarError(f"{target.image} has no glibc.", findings.error("hook-not-run", "").fix)
            for name, mode in MODES.items():
                checks.of_modes[name] += fitting.prospects(mode, target)
            checks.tracing += _rights_on_a_jetson(target)
            if _sees_gpu(target, checks):
                checks.counters += _holders(chosen, way, tools)
    except SidecarError as error:
        checks.launch.append(findings.error(codes.PROFILER_DID_NOT_START, error.problem, error.remedy))
    return checks


def _rights_on_a_jetson(target: Target) -> list[Finding]:
    board = jetson.board()
    try:
        added = target.grant_tracing(board) if board else []
    except SidecarError as error:
        return [findings.error(codes.JETSON_NEEDS_ROOT, error.problem, error.remedy)]
    return [findings.info(codes.JETSON_NEEDS_ROOT, each, "Nothing to do.") for each in added]


def _sees_gpu(target: Target, checks: Checks) -> bool:
    """Also note whether the driver would let the workload read the counters."""
    counters, code = checks.counters, driver.restriction()[1]
    if restricted := driver.restricts_counters():
        try:
            counters += [findings.info(code, added, "Nothing to do.") for added in target.grant_counters()]
        except SidecarError as error:
            counters.append(findings.error(code, error.problem, error.remedy))
    inside = target.preflight()
    if not inside["gpus"]:
        message = "The workload would see none of this machine's GPUs." if gpus.installed() else NO_GPU
        checks.launch.append(findings.error("no-cuda-data", message, target.how_to_get_gpu()))
    elif restricted and not inside["is_administrator"] and not findings.has_error(counters):
        message = "The engine is rootless, so no capability reaches the driver."
        counters.append(findings.error("counter-permission", message))
    return bool(inside["gpus"])


def _holders(chosen: list[Gpu], way: dcgm.Way | None, tools: dict[str, Tool]) -> list[Finding]:
    """Look for another sidecar, DCGM or any other profiler that holds the counters."""
    holders = {gpu.number: who for gpu in chosen if (who := locks.holder(gpu))}
    found = [
        findings.warning("counters-in-use", f"{who} holds GPU {number}.", "Nothing: a run waits its turn.")
        for number, who in holders.items()
    ]
    if way and any(gpu.generation < dcgm.SHARES_COUNTERS for gpu in chosen):
        fix = dcgm.ASK_ADMINISTRATOR if way == "embedded" else "sidecar run --mode kernels --pause-dcgm -- COMMAND"
        found.append(findings.warning("counters-in-use", f"DCGM runs here ({way}), and may hold the counters.", fix))
    may_ask = preflight.is_administrator() or not driver.restricts_counters()
    if not holders and len(chosen) == len(gpus.cards()) and may_ask:
        found += [finding for name, tool in tools.items() for finding in BACKENDS[name].check_counters(tool)]
    return found
