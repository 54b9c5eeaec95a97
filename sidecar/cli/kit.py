"""`sidecar kit` manages the cached profilers, and carries them to machines with no network."""

import argparse
import shutil
from pathlib import Path

from sidecar.agent.probes.image_probe import PROGRAMS
from sidecar.cli import Parser, add_action, command_parser
from sidecar.core.console import printable, say
from sidecar.core.errors import SidecarError, UsageError
from sidecar.core.host import driver
from sidecar.core.kit import agent, cache, choose, cupti, fetch, nsight, portable
from sidecar.core.kit.nsight import TOOLS
from sidecar.core.kit.versions import Version, dotted, numbers
from sidecar.core.units import size_text

EXAMPLES = """\
  sidecar kit list
  sidecar kit fetch --cuda 12.6
  sidecar kit prepare
  sidecar kit export kit.tar --cuda 12.6     on a machine with a network
  sidecar kit import kit.tar                 on one without
  sidecar kit remove nsight-2025.3.1"""


def _version(text: str) -> Version:
    if dotted(numbers(text)) != text:
        raise argparse.ArgumentTypeError(f"{text!r} is not a version such as 12.6 or 2025.3")
    return numbers(text)


def parser() -> Parser:
    made = command_parser("kit", EXAMPLES)
    made.set_defaults(act=_list)
    actions = made.add_subparsers(metavar="ACTION")
    add_action(actions, "list", "Show the profilers at hand and the cache's parts (the default).", EXAMPLES)
    fetching = add_action(actions, "fetch", "Download now all that a run would download.", EXAMPLES)
    exporting = add_action(actions, "export", "Fetch, then write one file for a machine with no network.", EXAMPLES)
    exporting.add_argument("file", type=Path, help="Compressed if its name ends in .gz.")
    for action in (fetching, exporting):
        about = "The CUDA version that nvidia-smi shows on that machine."
        action.add_argument("--cuda", type=_version, help=about)
        about = "Add an ncu for drivers of this CUDA version. Repeatable."
        action.add_argument("--also-cuda", type=_version, action="append", default=[], metavar="CUDA", help=about)
        action.add_argument(
            "--nsight", type=_version, default=(), metavar="VERSION", help="Take this version of Nsight."
        )
        action.add_argument(
            "--arch", choices=("x86_64", "aarch64"), default=cache.ARCH, help="The processor of that machine."
        )
        action.add_argument(
            "--no-profilers", action="store_true", help="Leave Nsight out, because that machine has its own."
        )
        action.add_argument("--only-live", action="store_true", help="Take only what mode live needs, with no Nsight.")
        about = "Add what `sidecar --host` sends to a machine where nothing is installed."
        action.add_argument("--portable", action="store_true", help=about)
    about = "Do a first run's one-time work now, for a kit that will be read-only."
    add_action(actions, "prepare", about, EXAMPLES).set_defaults(act=_prepare)
    importing = add_action(actions, "import", "Install an exported kit.", EXAMPLES)
    importing.add_argument("file", type=Path)
    removing = add_action(actions, "remove", "Delete parts from the cache.", EXAMPLES)
    removing.add_argument("parts", nargs="*", metavar="PART", help="As `sidecar kit list` names it, or its version.")
    removing.add_argument("--all", action="store_true", help="Delete all of them.")
    for action, act in ((fetching, _fetch), (exporting, _export), (importing, _import), (removing, _remove)):
        action.set_defaults(act=act)
    return made


def main(arguments: list[str]) -> int:
    options = parser().parse_args(arguments)
    options.act(options)
    return 0


def _all_parts() -> list[Path]:
    return [part for arch in ("x86_64", "aarch64") for part in cache.parts(arch=arch)]


def _list(options: argparse.Namespace) -> None:
    cuda = driver.cuda_version()
    lines = [f"Driver: {f'CUDA {dotted(cuda)}' if cuda else 'none'}", "", "Profilers:"]
    for name in TOOLS:
        for tool in choose.usable(choose.on_host(name) + choose.in_cache(name)):
            fit = "" if tool.suits(tool.made_for, cuda) else "  (does not suit the driver)"
            lines.append(f"  {tool.title:15} CUDA {dotted(tool.made_for or ()) or '?':5} {tool.program}{fit}")
    if lines[-1] == "Profilers:":
        lines.append("  none yet: the first run fetches one, and so does `sidecar kit fetch`")
    lines += ["", f"Cache: {cache.root()}"]
    for part in _all_parts():
        if not part.name.startswith("agent-"):  # The agent is tiny, and is made from this installation.
            size = sum(path.lstat().st_size for path in part.rglob("*"))
            lines.append(f"  {part.name:24} {part.parent.name:8} {size_text(size)}")
    print(printable("\n".join(lines)))


def _fetch(options: argparse.Namespace) -> list[Path]:
    cuda = (*options.cuda, 0)[:2] if options.cuda else driver.cuda_version()
    wanted, missing = () if options.no_profilers or options.only_live else TOOLS, []
    gpus = [] if options.cuda or options.arch != cache.ARCH else driver.architectures()
    profilers = []
    for name in wanted:
        profilers.append(nsight.download(name, TOOLS[name].cuda_for(cuda, gpus), options.nsight, options.arch, gpus))
        if not any(path for pattern in PROGRAMS[name] for path in profilers[-1].glob(pattern)):
            lack = nsight.lacking(name, profilers[-1])
            say(f"{lack.problem} {lack.remedy}")
            missing.append(name)
    profilers += [nsight.download("ncu", (*each, 0)[:2], (), options.arch) for each in options.also_cuda if wanted]
    tracing = filter(None, [cupti.download(cuda, options.arch) if wanted or options.only_live else None])
    importers = [] if options.only_live else [fetch.libraries(options.arch)]
    parts = list(dict.fromkeys([*profilers, *tracing, fetch.python(options.arch), *importers]))
    if options.portable:
        parts += portable.for_arch(options.arch, analyses=True).parts[:-1]
    state = f"Incomplete, with no {' or '.join(missing)}," if missing else "Ready"
    say(f"{state} in {cache.root()}: {', '.join(part.name for part in parts)}.")
    return parts


def _prepare(options: argparse.Namespace) -> None:
    agent.code(fetch.python())
    for tool in choose.usable(each for name in TOOLS for each in choose.in_cache(name)):
        tool.libraries()
        for subcommand in tool.help_pages:
            tool.flags(*subcommand)


def _export(options: argparse.Namespace) -> None:
    from sidecar.core.kit import archive

    archive.export(_fetch(options), options.file)
    say(f"Wrote {options.file}. On the other machine: sidecar kit import {options.file.name}")


def _import(options: argparse.Namespace) -> None:
    from sidecar.core.kit import archive

    say(f"Installed in {cache.root()}: {', '.join(archive.install(options.file))}.")


def _remove(options: argparse.Namespace) -> None:
    parts = _all_parts()
    have = "The cache has: " + (", ".join(p.name for p in parts if not p.name.startswith("agent-")) or "nothing")
    if not options.all:
        if not options.parts:
            raise UsageError("Name the parts to remove, or give --all.", f"{have}.")
        names = {name: (name, f"nsight-{name}") for name in options.parts}
        for name, forms in names.items():
            if not any(part.name in forms for part in parts):
                raise UsageError(f"There is no part {name!r} in the cache.", f"{have}.")
        parts = [part for part in parts if any(part.name in forms for forms in names.values())]
    _refuse_if_in_use(parts)
    for part in parts:
        cache.remove(part)
    if options.all:
        for name in ("answers", "index"):
            shutil.rmtree(cache.root() / name, ignore_errors=True)
    say(f"Removed {len(parts)} part(s).")


def _refuse_if_in_use(parts: list[Path]) -> None:
    """A running workload loads files from the kit, and a stopped container cannot start without its mounts."""
    from sidecar.capture.collect import containers, workspace

    for run in workspace.recorded():
        profiler = Path(run.program or "")
        needed = [part for part in parts if not part.name.startswith("nsight-") or part in profiler.parents]
        if needed and (run.living_agents() or containers.of(run, running=False) != []):
            remedy = "Wait for the workload to end."
            if run.engine and run.label:
                listing = f"{run.engine.name} ps --all --filter label={run.label}"
                remedy = f"Remove the containers that `{listing}` shows. If their engine is gone, delete {run.folder}."
            raise SidecarError(f"The run {run.id} may still need the kit, so nothing was removed.", remedy)
