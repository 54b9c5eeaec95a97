"""Free the pods that cannot pull our image, and remember it, so that the namespace's next pods are left alone.

A pod's images can be changed, and nothing else of its containers. So a pod that its owner makes again at no cost is
deleted. In any other, the workload's own image takes the place of ours, and `containers.STAND_IN` runs in it.
A ConfigMap brings the spare shell, in case that image has none.
"""

import base64
import threading
import time
from collections.abc import Callable
from http import HTTPStatus

from prometheus_client import Counter

from sidecar.capture.targets.injection import COLLECTOR
from sidecar.capture.targets.pod import containers, image_variables, membership, names, spare_shell
from sidecar.cluster import events, unpulled
from sidecar.cluster.api import Api, Caller, Document, Refused, call
from sidecar.core.console import say
from sidecar.core.kit.agent import native

REMEMBERED_S = 300  # After this, the next pod tries again.
REPLACING = ("ReplicaSet", "StatefulSet", "DaemonSet")  # A Job would count a deleted pod as a failure.
PAGE = 50
MOUNT_S = 5  # The kubelet fills a volume in the background, and a first try with no shell would fail the pod.
FREED = Counter("gpu_sidecar_pods_freed", "Pods that could not pull our image, and were freed of it.")


class Pulls:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._failed: dict[tuple[str, str], float] = {}  # The key is a namespace and an image.

    def has_failed(self, namespace: str, image: str) -> bool:
        return time.monotonic() < self._failed.get((namespace, image), 0)

    def look_at_pending(self) -> None:
        """Find the pods that were stuck before we began to watch, or that could not be freed at the first try."""
        chosen = {"label_selector": names.ARMED_LABEL, "field_selector": "status.phase=Pending", "limit": PAGE}
        following = ""
        while True:
            listed = call(self._api.core.list_pod_for_all_namespaces, **chosen, _continue=following)
            for pod in listed["items"]:
                self.look_at(pod)
            following = listed["metadata"].get("continue")
            if not following:
                return

    def look_at(self, pod: Document) -> None:
        if not pod["metadata"].get("deletionTimestamp"):
            _attempt(pod, lambda: self._tend(pod))

    def _tend(self, pod: Document) -> None:
        if pod["status"].get("phase") == "Pending":
            self._follow_workloads_image(pod)
        if unpulled.has_stand_in(pod):
            self._delete_if_still_stuck(pod)
        elif wait := unpulled.wait_of(pod, unpulled.PULL_FAILURES):
            self._failed[pod["metadata"]["namespace"], wait.image] = time.monotonic() + REMEMBERED_S
            self._free(pod, wait)

    def _follow_workloads_image(self, pod: Document) -> None:
        """Someone who corrects the name of the workload's image must not be left waiting for the wrong one."""
        if outdated := image_variables.outdated_readers(pod["spec"]):
            self._patch(pod, {}, outdated)

    def _free(self, pod: Document, wait: unpulled.Wait) -> None:
        ours = [each for each in pod["spec"]["initContainers"] if each["name"] in unpulled.OURS]
        (collector,) = (each for each in ours if each["name"] == COLLECTOR)
        can_stand_in = any(containers.COLLECT in word for word in collector["command"])
        is_pending = pod["status"].get("phase") == "Pending"
        if is_pending and (membership.controller_of(pod) or {}).get("kind") in REPLACING:
            self._delete(pod)
            outcome = "Its owner makes another."
        elif can_stand_in:
            _attempt(pod, lambda: self._offer_spare_shell(pod["metadata"]["namespace"]))
            self._patch(pod, {names.UNPULLED: wait.image}, [])  # Any change makes the kubelet look at the volumes.
            later(lambda: _attempt(pod, lambda: self._replace_image(pod, ours, _workloads_image(pod), wait)))
            outcome = "It runs unprofiled."
        else:
            return
        message = f"The pod cannot pull {wait.image}. {outcome} {wait}"
        if events.tell(self._api, Caller.of_pod(pod), "ImageNotPulled", message, once=True):
            FREED.inc()

    def _offer_spare_shell(self, namespace: str) -> None:
        files = {"sh": native("spare_shell"), "hook.so": native("hook.so")}
        offer = {
            "metadata": {"name": spare_shell.CONFIG_MAP, "labels": {"app.kubernetes.io/name": names.HOME}},
            "binaryData": {name: base64.b64encode(path.read_bytes()).decode() for name, path in files.items()},
        }
        try:
            call(self._api.core.replace_namespaced_config_map, spare_shell.CONFIG_MAP, namespace, offer)
        except Refused as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            call(self._api.core.create_namespaced_config_map, namespace, offer)

    def _delete_if_still_stuck(self, pod: Document) -> None:
        """If no shell runs in the image, another pod is the only way, even if it costs a Job a try."""
        is_stuck = pod["status"].get("phase") == "Pending" and unpulled.wait_of(pod, unpulled.START_FAILURES)
        if is_stuck and membership.controller_of(pod):
            self._delete(pod)

    def _delete(self, pod: Document) -> None:
        metadata = pod["metadata"]
        options = {"preconditions": {"uid": metadata["uid"]}, "gracePeriodSeconds": 1}  # Its workload has not started.
        call(self._api.core.delete_namespaced_pod, metadata["name"], metadata["namespace"], body=options)

    def _replace_image(self, pod: Document, ours: list[Document], image: str, wait: unpulled.Wait) -> None:
        self._patch(pod, {names.UNPULLED: wait.image}, [{"name": each["name"], "image": image} for each in ours])

    def _patch(self, pod: Document, annotations: dict[str, str], init_containers: list[Document]) -> None:
        metadata = pod["metadata"]
        patch: Document = {"metadata": {"uid": metadata["uid"], "annotations": annotations}}
        if init_containers:
            patch["spec"] = {"initContainers": init_containers}
        call(self._api.core.patch_namespaced_pod, metadata["name"], metadata["namespace"], patch)


def later(work: Callable[[], None]) -> None:
    """If the webhook ends meanwhile, `look_at_pending` finds the pod again."""
    timer = threading.Timer(MOUNT_S, work)
    timer.daemon = True
    timer.start()


def _attempt(pod: Document, work: Callable[[], None]) -> None:
    try:
        work()
    except Refused as error:
        if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):  # The other replica came first.
            say(f"error: {pod['metadata']['name']} could not be freed: {error}")


def _workloads_image(pod: Document) -> str:
    profiled = pod["metadata"]["annotations"][names.INJECTED].partition(": ")[2].split(",")
    return str(next(each["image"] for each in pod["spec"]["containers"] if each["name"] in profiled))
