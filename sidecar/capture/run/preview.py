"""Show what a real run would do, even where the image or the kit is missing. A dry run fetches neither."""

import shlex
from pathlib import Path

from sidecar.capture import backends
from sidecar.capture.backends import plan
from sidecar.capture.collect.workspace import runs_folder
from sidecar.capture.run.prepare import print_command
from sidecar.capture.targets.base import Target
from sidecar.capture.targets.injection import Injection, Mount
from sidecar.core.console import say
from sidecar.core.kit import cache
from sidecar.core.settings.profile import Profile
from sidecar.protocol import layout
from sidecar.protocol.messages import Plan


def mention_if_unseen(target: Target) -> None:
    if target.unseen:
        say(f"{target.unseen} A real run looks inside it, and may then choose another profiler or add variables.")


def show_if_kit_is_lacking(profile: Profile, targets: list[Target]) -> bool:
    """Print the command with one mount in place of the kit's, and say whether that was needed."""
    try:
        for target in targets:
            _find_kit(profile, target)
    except cache.NotFetched as lack:
        say(f"{lack.problem} So the profiler's arguments are not shown, and in a mount KIT stands for its parts.")
        folder = runs_folder() / "ID"
        mounts = (Mount(Path("/KIT"), "kit"), Mount(folder / layout.SCRATCH, layout.SCRATCH, writable=True))
        injection = Injection(folder.name, folder, mounts, matched=bool(profile.match))
        for target in targets:
            target.stage(injection, dry_run=True)
        print_command(targets[0].describe(injection))
        return True
    return False


def _find_kit(profile: Profile, target: Target) -> None:
    name = backends.of(profile).tool
    plan.tool_for(profile, target.cuda_version(name), lambda: target.own_tools(name)).libraries()
    target.interpreter()


def show_plan(plan: Plan) -> None:
    words = [plan["backend"], *plan["arguments"], *(plan["schedule"]["start_arguments"] if plan["schedule"] else ())]
    say(f"The agent would run: {shlex.join(words)}" if plan["arguments"] else "The workload would load the recorder.")
    for variable in plan["variables"]:
        condition = " and has {1} beside {0}".format(*variable["needs"]) if variable["needs"] else ""
        say(f"It would set {variable['name']}={variable['value']}, if the workload has no value of its own{condition}.")
