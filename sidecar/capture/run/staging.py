"""Copy the kit from our image to a volume, and arm each workload's scratch, where no host can mount them."""

import shutil
from pathlib import Path

from sidecar.capture import backends
from sidecar.capture.backends import plan
from sidecar.capture.collect import lifetime
from sidecar.capture.targets.injection import Expected, Mount
from sidecar.core import findings
from sidecar.core.bundle.scratch import arm
from sidecar.core.errors import SidecarError
from sidecar.core.findings import Finding
from sidecar.core.host import driver
from sidecar.core.kit import agent, cache, fetch
from sidecar.core.kit.tools import Tool
from sidecar.core.settings.profile import Profile
from sidecar.protocol import codes, layout
from sidecar.protocol.messages import NO_PLAN, Limits

STAMP = ".staged"


def profiler_or_lack(profile: Profile) -> tuple[Tool | None, list[Finding]]:
    try:
        return backends.of(profile).tool_of_image(profile, driver.cuda_of_kernel_module()), []
    except SidecarError as error:
        return None, [findings.error(codes.PROFILER_DID_NOT_START, error.problem, error.remedy)]


def stage(root: Path, profile: Profile, expected: list[Expected], limits: Limits | None = None) -> None:
    """Arming comes last, so a hook that finds its settings finds a whole kit.

    With no profiler the agent is still armed, so that the collector learns of each workload's start and end.
    """
    tool, python = profiler_or_lack(profile)[0], fetch.python()
    mounts = [Mount(agent.code(python), layout.AGENT), Mount(python, layout.PYTHON), *plan.mounts_of(tool)]
    unneeded = backends.of(profile).unneeded_files(profile)
    stamp, wanted = root / "kit" / STAMP, cache.digest(mounts, tool and tool.title, unneeded)
    scratches = {each: root / layout.SCRATCH / each.name for each in expected}
    if not stamp.exists() or stamp.read_text() != wanted:
        for scratch in scratches.values():
            (scratch / layout.HOOK_SETTINGS).unlink(missing_ok=True)
        stamp.unlink(missing_ok=True)
        for mount in reversed(mounts):  # The hook comes last.
            left_out = shutil.ignore_patterns(*unneeded) if tool and mount.source == tool.folder else None
            shutil.rmtree(root / mount.target, ignore_errors=True)
            shutil.copytree(mount.source, root / mount.target, True, left_out, shutil.copy)
        stamp.write_text(wanted)
    made = plan.make(profile, tool, contained=True, limits=limits) if tool else NO_PLAN.copy()
    made["matched"], made["on_error"] = bool(profile.match), profile.on_error
    for each, scratch in scratches.items():
        scratch.mkdir(parents=True, exist_ok=True)
        lifetime.open_to_all(scratch)
        arm(scratch, made, layout.hook_settings(own_pids=each.own_pids, match=profile.match))
