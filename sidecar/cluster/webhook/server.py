"""Start the webhook's parts, and serve."""

from pathlib import Path

from sidecar.capture.targets.pod import names
from sidecar.capture.targets.pod.policy import Policy
from sidecar.cluster import serving
from sidecar.cluster.api import Api, Document
from sidecar.cluster.pod.client import Client
from sidecar.cluster.watches import ChangeWatch
from sidecar.cluster.webhook import admission, certificates, endings, holding, lookups, namespaces, pulls

TRUST_EVERY_S = 5
PENDING_EVERY_S = 60
HELD = Path("/tmp/held")


def serve(api: Api, policy: Policy, *, makes_certificate: bool) -> None:
    trust = certificates.Trust(api, policy, serving.TLS, makes_certificate=makes_certificate)
    trust.tend()
    serving.repeat(trust.tend, TRUST_EVERY_S)

    pulling = pulls.Pulls(api)

    def changed(pod: Document) -> None:
        endings.tell(api, pod)
        pulling.look_at(pod)

    ChangeWatch(api.core.list_pod_for_all_namespaces, selector=names.ARMED_LABEL).start(changed)
    serving.repeat(pulling.look_at_pending, PENDING_EVERY_S)

    def client(url: str | None) -> Client:
        return Client(url or "", policy.authority, Path(names.TOKENS, names.STORE))

    held = holding.Holding(api, HELD)
    serving.repeat(lambda: held.pass_on(client(policy.store)), holding.EVERY_S)

    labels_of = namespaces.Namespaces(api).labels_of
    look_up = lookups.Lookups(api, pulling).in_namespace
    serving.serve(admission.application(labels_of, policy, look_up, *held.routes()))
    held.empty(client(policy.store), client(policy.holder))
