"""`sidecar doctor` says what will work on this machine."""

import argparse
from typing import TYPE_CHECKING

from sidecar.cli import Parser, command_parser, options, printing
from sidecar.core import findings
from sidecar.core.errors import SidecarError, UsageError
from sidecar.core.units import size_text

if TYPE_CHECKING:
    from sidecar.capture.doctor.diagnosis import Diagnosis, Prospect

EXAMPLES = """\
  sidecar doctor
  sidecar doctor -- docker run --rm --gpus all IMAGE
  sidecar --host robot doctor
  sidecar doctor -n ml --label live"""
WITHOUT_A_GPU = "With no GPU, `sidecar demo` shows a recording, and `sidecar report` reads other machines' captures."


def parser() -> Parser:
    made = command_parser("doctor", EXAMPLES, "sidecar doctor [OPTIONS] [-- COMMAND...]")
    made.add_argument("--json", action="store_true", help="Print the findings as JSON.")
    options.add_keys(made.add_argument, ("gpu", "service", "nsys", "ncu"))
    options.add_cluster(made.add_argument)
    options.add_store(made.add_argument)
    about = "With -n: the chart's profile to try (default: the namespace's own, or trace)."
    made.add_argument("--label", metavar="PROFILE", help=about)
    made.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return made


def main(arguments: list[str]) -> int:
    parsed = parser().parse_args(arguments)
    if parsed.namespace or parsed.label or options.kubectl_options(parsed):
        return _of_namespace(parsed)
    profile = options.profile_of(parsed)

    from sidecar.capture.doctor.diagnosis import diagnose
    from sidecar.capture.remote import routes

    route = routes.of(parsed.host, command := options.command_of(parsed))
    if isinstance(route, routes.Route):
        from sidecar.capture.remote import near

        diagnosis = near.diagnose(route, profile)
    elif route:
        from sidecar.capture.remote import job

        diagnosis = job.diagnose(route, profile)
    else:
        diagnosis = diagnose(profile, command)
    code = 0 if "system" in diagnosis.facts else SidecarError.exit_code  # The machine itself could not be asked.
    if parsed.json:
        printing.as_json(diagnosis)
        return code
    lines = [f"{name + ':':12}{fact}" for name, fact in diagnosis.facts.items()]
    lines += printing.of_findings(diagnosis.findings) if code else _about_modes(diagnosis)
    printing.lines(lines)
    return code


def _about_modes(diagnosis: "Diagnosis") -> list[str]:
    """Give each mode's verdict, and then each finding once, under the modes that it concerns."""
    modes = diagnosis.modes
    lines = ["", *(f"--mode {mode}: {_verdict(prospect)}" for mode, prospect in modes.items())]
    by_heading: dict[str, list[findings.Finding]] = {}
    for finding in diagnosis.findings:
        concerned = [mode for mode, prospect in modes.items() if finding in prospect.findings]
        heading = "For every mode:" if len(concerned) == len(modes) else f"For {', '.join(concerned)}:"
        by_heading.setdefault(heading, []).append(finding)
    for heading, found in by_heading.items():
        lines += ["", heading, *printing.of_findings(found, "  ")]
    if diagnosis.facts["GPUs"] == "none" and not any(prospect.works for prospect in modes.values()):
        lines += ["", WITHOUT_A_GPU]
    return lines


def _verdict(prospect: "Prospect") -> str:
    if not prospect.works:
        return "does not work"
    has_warning = any(each.severity == "warning" for each in prospect.findings)
    return "may not work in full" if has_warning else "works"


def _of_namespace(parsed: argparse.Namespace) -> int:
    from sidecar.cluster import preview
    from sidecar.cluster.kubectl import Kubectl

    if not parsed.namespace or parsed.host or options.command_of(parsed):
        raise UsageError(
            "In a cluster, doctor looks at a whole namespace.", "Give -n NAMESPACE, and no command or host."
        )
    found = preview.of(Kubectl(options.kubectl_options(parsed)), parsed.namespace, parsed.store_namespace, parsed.label)
    code = SidecarError.exit_code if findings.has_error(found.findings) else 0
    if parsed.json:
        printing.as_json(found)
        return code
    lines = [f"With the label gpu-sidecar/profile={found.profile} on {found.namespace}, once its pods restart:"]
    lines += printing.of_findings(found.findings)
    for each in found.workloads:
        cpu, memory, disk = each.adds.values()
        more = f"{cpu:g} CPU, {size_text(memory)} of memory and {size_text(disk)} of disk"
        cost = f"Each of its {each.replicas} pod(s) would request a further {more}."
        what = f"{', '.join(each.containers)} would be armed for mode {each.mode}. {cost}"
        lines += ["", f"{each.name}: {what if each.mode else 'would run as it is.'}"]
        lines += printing.of_findings(each.findings, "  ")
    printing.lines(lines if found.workloads else [*lines, "Nothing there asks for a GPU, so nothing would change."])
    return code
