"""`sidecar disarm` stops armed pods from recording, with no restart."""

from sidecar.capture.targets.pod import names
from sidecar.cli import Parser, command_parser, options
from sidecar.cluster import status
from sidecar.cluster.kubectl import Kubectl
from sidecar.core.console import say
from sidecar.core.errors import SidecarError, UsageError

EXAMPLES = """\
  sidecar disarm -n ml deploy/llm
  sidecar disarm -A
  sidecar disarm -n ml --undo"""


def parser() -> Parser:
    made = command_parser("disarm", EXAMPLES)
    about = "For example pod/NAME or deploy/NAME. The default is every pod of the namespace."
    made.add_argument("target", nargs="?", metavar="TARGET", help=about)
    made.add_argument("-l", "--selector", help="The pods with these labels.")
    made.add_argument("--undo", action="store_true", help="Let them record again.")
    options.add_cluster(made.add_argument)
    options.add_all_namespaces(made.add_argument)
    return made


def main(arguments: list[str]) -> int:
    parsed = parser().parse_args(arguments)
    if sum(map(bool, (parsed.target, parsed.selector, parsed.all_namespaces))) > 1:
        raise UsageError("TARGET, -l and -A each choose the pods.", "Give at most one of them.")
    kubectl = Kubectl(options.kubectl_options(parsed))
    within = kubectl.within(parsed.namespace)
    is_chosen = parsed.target or parsed.selector
    pods = (
        within.pods(parsed.target, parsed.selector) if is_chosen else within.all_pods(everywhere=parsed.all_namespaces)
    )
    if not (armed := [pod for pod in pods if names.INJECTED in pod["metadata"].get("annotations", {})]):
        raise SidecarError("None of those pods is armed.", "`sidecar status` lists those that are.")
    status.switch(kubectl, armed, is_off=not parsed.undo)
    say(f"{len(armed)} pod(s) will {'record again' if parsed.undo else 'stop recording'}, within a minute.")
    if not parsed.undo:
        say(f"A new pod is armed as before, until you remove the label {names.PROFILE_LABEL}.")
    return 0
