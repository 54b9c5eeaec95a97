"""Say how each labelled pod stands, and turn the recording of armed ones off and on."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

from msgspec import Struct

from sidecar.capture.targets.injection import COLLECTOR
from sidecar.capture.targets.pod import membership, names
from sidecar.capture.targets.pod.requested import asks_for_gpu
from sidecar.cluster import unpulled
from sidecar.cluster.kubectl import Document, Kubectl
from sidecar.core.console import say
from sidecar.core.errors import SidecarError

MOST_LOGS = 200  # Each takes a kubectl process.
LOGS_AT_ONCE = 8
LOG_LINES = 200
UNARMED = "It started before the label was set, or while the webhook was down. Restart it to arm it."


class PodStatus(Struct):
    namespace: str
    pod: str
    owner: str | None
    node: str | None
    state: str
    mode: str | None
    containers: list[str]
    warning: str | None


def listed(kubectl: Kubectl, *, everywhere: bool) -> list[PodStatus]:
    pods = kubectl.all_pods(everywhere=everywhere)
    spaces = {pod["metadata"]["namespace"] for pod in pods}
    labelled = _profiles_of_namespaces(kubectl, spaces) if spaces else {}
    found = list(filter(None, (of(pod, labelled.get(pod["metadata"]["namespace"])) for pod in pods)))
    armed = [each for each in found if each.state == "armed"]
    if len(armed) > MOST_LOGS:
        say(f"Uploads are checked for the first {MOST_LOGS} armed pods. For the others, name a namespace.")
    with ThreadPoolExecutor(LOGS_AT_ONCE) as pool:
        list(pool.map(lambda each: _check_uploads(kubectl, each), armed[:MOST_LOGS]))
    return found


def _profiles_of_namespaces(kubectl: Kubectl, spaces: set[str]) -> dict[str, str | None]:
    chosen = ["--", *spaces] if len(spaces) == 1 else [f"--selector={names.PROFILE_LABEL}"]
    try:
        answer = kubectl.ask("get", "namespaces", "--output=json", *chosen)
    except SidecarError as error:
        say(f"A pod that only its namespace's label should have armed is not listed. {error.problem}")
        return {}
    found = (each["metadata"] for each in answer.get("items", [answer]))
    return {each["name"]: each.get("labels", {}).get(names.PROFILE_LABEL) for each in found}


def of(pod: Document, namespaces_profile: str | None) -> PodStatus | None:
    """Give None for a pod that was never meant to be profiled."""
    metadata = pod["metadata"]
    annotations = metadata.get("annotations", {})
    mode, _, containers = annotations.get(names.INJECTED, "").partition(": ")
    if mode:
        state, problem = _state(pod)
    elif names.WARNING in annotations:
        state, problem = "declined", None
    elif _should_be_armed(pod, namespaces_profile):
        state, problem = "unarmed", UNARMED
    else:
        return None
    return PodStatus(
        namespace=metadata["namespace"],
        pod=metadata["name"],
        owner=membership.owner_of(pod),
        node=pod["spec"].get("nodeName"),
        state=state,
        mode=mode or None,
        containers=containers.split(",") if mode else [],
        warning=problem or annotations.get(names.WARNING),
    )


def _should_be_armed(pod: Document, namespaces_profile: str | None) -> bool:
    metadata = pod["metadata"]
    profile = metadata.get("labels", {}).get(names.PROFILE_LABEL, namespaces_profile)
    has_gpu = any(map(asks_for_gpu, pod["spec"]["containers"])) or names.CONTAINERS in metadata.get("annotations", {})
    is_alive = pod["status"].get("phase") in ("Pending", "Running") and not metadata.get("deletionTimestamp")
    return profile not in (None, names.OPT_OUT) and has_gpu and is_alive


def _state(pod: Document) -> tuple[str, str | None]:
    """Give an injected pod's state, and what is wrong with it."""
    phase = pod["status"].get("phase")
    annotations = pod["metadata"]["annotations"]
    if wait := unpulled.wait_of(pod, unpulled.PULL_FAILURES + unpulled.START_FAILURES):
        return "stuck", str(wait)
    if unpulled.has_stand_in(pod):
        return "unarmed", f"It could not pull {annotations[names.UNPULLED]}, and runs unprofiled."
    if phase != "Running":
        return "starting" if phase == "Pending" else "ended", None
    if annotations.get(names.DISARMED) == "true":
        return "disarmed", None
    statuses = pod["status"].get("initContainerStatuses", ())
    has_collector = any(each["name"] == COLLECTOR and "running" in each["state"] for each in statuses)
    return "armed" if has_collector else "no collector", None


def _check_uploads(kubectl: Kubectl, pod: PodStatus) -> None:
    """A collector has no rights in the cluster, so its log is the only place in which it can say so."""
    from sidecar.cluster.pod import outbox

    with contextlib.suppress(SidecarError):  # The pod has gone, or its log is not ours to read.
        log = kubectl.within(pod.namespace).output("logs", f"--tail={LOG_LINES}", "-c", COLLECTOR, f"pod/{pod.pod}")
        if problem := outbox.problem_in(log.decode(errors="replace")):
            pod.state = "cannot upload"
            pod.warning = problem


def switch(kubectl: Kubectl, pods: list[Document], *, is_off: bool) -> None:
    change = f"{names.DISARMED}=true" if is_off else f"{names.DISARMED}-"
    for namespace in dict.fromkeys(pod["metadata"]["namespace"] for pod in pods):
        own = [f"pod/{pod['metadata']['name']}" for pod in pods if pod["metadata"]["namespace"] == namespace]
        kubectl.within(namespace).output("annotate", "--overwrite", *own, change)
