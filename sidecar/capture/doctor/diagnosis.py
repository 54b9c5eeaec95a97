"""Say what will work here, for each mode, without running the workload."""

import platform
import shutil

from msgspec import Struct

from sidecar import __version__
from sidecar.agent.network import NetworkSampler
from sidecar.capture import samplers
from sidecar.capture.backends import BACKENDS
from sidecar.capture.backends.base import Backend
from sidecar.capture.doctor import target_checks
from sidecar.capture.doctor.board_facts import of_board
from sidecar.capture.targets.base import NO_DRIVER
from sidecar.core import findings
from sidecar.core.errors import SidecarError
from sidecar.core.findings import Finding
from sidecar.core.host import dcgm, driver, gpus, jetson
from sidecar.core.kit import cache
from sidecar.core.kit.tools import Tool
from sidecar.core.kit.versions import Version, dotted
from sidecar.core.settings.modes import MODES, Mode
from sidecar.core.settings.profile import Profile
from sidecar.core.units import rate_text, size_text
from sidecar.protocol import codes
from sidecar.protocol.layout import LEAST_FREE_BYTES


class Prospect(Struct):
    works: bool
    findings: list[Finding]


class Diagnosis(Struct):
    findings: list[Finding]
    modes: dict[str, Prospect]
    facts: dict[str, str]


def diagnose(profile: Profile, command: list[str]) -> Diagnosis:
    cuda, way = driver.cuda_version(), dcgm.running()
    facts = {
        "sidecar": f"{__version__}, Python {platform.python_version()}",
        "system": f"Linux {platform.release()} {cache.ARCH}",
        "driver": f"CUDA {dotted(cuda)}" if cuda else "none",
        "GPUs": "; ".join(f"{gpu.number}: {gpu.name}{', in use' * bool(gpu.pids)}" for gpu in gpus.installed())
        or "none",
        "counters": "for administrators only" if driver.restricts_counters() else "open to all" if cuda else "none",
        "DCGM": way or "not running",
    }
    facts["network"] = _network()
    if board := jetson.board():
        facts |= of_board(board)
    tools = {name: _profiler(backend, profile, cuda) for name, backend in BACKENDS.items()}
    facts |= {BACKENDS[name].tool: tool.title if tool else "none yet" for name, (tool, _) in tools.items()}
    checks = target_checks.of(profile, command, way, {name: tool for name, (tool, _) in tools.items() if tool})

    found: dict[str, list[Finding]] = {}
    for name, mode in MODES.items():
        own = found[name] = _disk()
        if mode.load_samplers:
            own += _from_outside(mode, profile, checks.counters)
            continue
        for row in filter(None, (MODES.get(mode.first or ""), mode)):
            own += tools[row.backend][1]
        own += checks.launch + checks.of_modes[name] + (checks.counters if mode.needs_counters else checks.tracing)
    modes = {mode: Prospect(not findings.has_error(own), findings.worst_first(own)) for mode, own in found.items()}
    return Diagnosis(findings.worst_first(each for own in found.values() for each in own), modes, facts)


def refused(why: Finding, facts: dict[str, str]) -> Diagnosis:
    return Diagnosis([why], {mode: Prospect(False, [why]) for mode in MODES}, facts)


def _network() -> str:
    """List the interfaces that `--sample network` could read."""
    readable = NetworkSampler().whole()[-1].get("links", {})
    speeds = {name: f", {rate_text(own['bytes_per_s'])}" * bool(own["bytes_per_s"]) for name, own in readable.items()}
    real = (f"{name} ({own['kind']}{speeds[name]})" for name, own in readable.items() if own["kind"] != "virtual")
    return "; ".join(real) or "no counters can be read"


def _disk() -> list[Finding]:
    nearest = next(path for path in (cache.root(), *cache.root().parents) if path.exists())
    if (free := shutil.disk_usage(nearest).free) < LEAST_FREE_BYTES:
        return [findings.error(codes.DISK_FULL, f"The cache's disk has {size_text(free)} free.")]
    return []


def _from_outside(mode: Mode, profile: Profile, counters: list[Finding]) -> list[Finding]:
    """Such a mode samples from this machine, so it does not matter what the container has or lacks."""
    if not gpus.installed():
        return [findings.error("no-cuda-data", target_checks.NO_GPU, NO_DRIVER)]
    found = [findings.warning(f.code, f.message, f.fix) for f in counters if f.code == "counters-in-use"]
    kinds = samplers.of_load(mode.load_samplers, profile)
    if any(kind.gives_bandwidth and not kind.needs_counters for kind in kinds):
        return []
    if refusal := kinds[0].refusal():
        message = f"{refusal.message.rstrip('.')}, so it shows shares of time in use, and no bandwidth."
        found.append(findings.warning(refusal.code, message, "sudo -E sidecar watch"))
    return found


def _profiler(backend: Backend, profile: Profile, cuda: Version | None) -> tuple[Tool | None, list[Finding]]:
    try:
        return backend.check_tool(profile, cuda)
    except SidecarError as error:
        return None, [findings.error(codes.PROFILER_DID_NOT_START, error.problem, error.remedy)]
