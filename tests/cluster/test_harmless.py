"""Test that the label neither keeps a pod from starting nor changes how it ends, with no cluster."""

import signal
import subprocess
import sys
from unittest import mock

import pytest
from msgspec.structs import replace

from sidecar.agent import environments
from sidecar.agent.files import text_of
from sidecar.agent.process.pod_shutdown import expects
from sidecar.capture.targets.pod import allowance
from sidecar.capture.targets.pod.mutation import Cluster, inject
from sidecar.capture.targets.pod.policy import Light, Policy
from sidecar.cluster import pod_attach, status, trial
from sidecar.cluster.pod import keeper, outbox
from sidecar.cluster.webhook import pulls
from tests.support.cluster import GPU, LABEL, bare, collector_of, own_settings_of, pod
from tests.support.command import eventually

POLICY = Policy(image="ours", live=Light(image="small"), store="https://store")
RESERVING = replace(POLICY, reserve=True)
BURSTABLE = {"limits": GPU["limits"] | {"memory": "512Mi"}}
GUARANTEED = {"limits": GPU["limits"] | {"memory": "512Mi", "cpu": "2"}}


class Namespace(Cluster):
    def __init__(self, quota=None, secrets=(), objection=None):
        self.objection = objection
        self.quota = quota
        self.secrets = secrets

    def quotas(self):
        return [{"metadata": {"name": "q"}, "spec": self.quota}] if self.quota else []

    def refusal(self, armed, original):
        return self.objection

    def has_secret(self, name):
        return name in self.secrets


def made(profile="live", cluster=None, policy=POLICY, spec=None, **keys):
    return inject(bare("p", pod("app", "c", **keys) | (spec or {})), "ml", {LABEL: profile}, policy, cluster=cluster)


@pytest.mark.parametrize("profile", ["live", "trace"])
@pytest.mark.parametrize(
    "key", ["cpu", "memory", "requests.memory", "limits.cpu", "limits.memory", "ephemeral-storage"]
)
def test_a_collector_takes_nothing_of_a_quota(profile, key):
    result = made(profile, Namespace({"hard": {key: "1000Gi"}}), resources=BURSTABLE)
    kind, _, resource = key.rpartition(".")
    specs = (result.pod["spec"], pod("app", "c", resources=BURSTABLE))
    after, before = (allowance.of_pod(spec, kind or "requests", resource) for spec in specs)
    assert (result.profile.mode, after) == (profile, before)
    for ours in (each["resources"] for each in result.pod["spec"]["initContainers"]):
        assert ours[kind or "requests"][resource] == "0"
        assert all(
            allowance.amount(ours["requests"][name]) <= allowance.amount(most) for name, most in ours["limits"].items()
        )


def test_a_pod_keeps_its_class_under_a_quota():
    declined = made(cluster=Namespace({"hard": {"limits.memory": "1000Gi"}}), resources=GUARANTEED)
    assert (declined.profile, "gpu-sidecar/reserve=true" in declined.warnings[0]) == (None, True)
    best_effort = made(cluster=Namespace({"hard": {"pods": "0"}, "scopes": ["NotBestEffort"]})).pod["spec"]
    assert {allowance.of_pod(best_effort, kind, name) for kind in allowance.KINDS for name in ("cpu", "memory")} == {0}


@pytest.mark.parametrize("profile", ["live", "trace"])
@pytest.mark.parametrize(
    "resources", [GPU, BURSTABLE, GUARANTEED, {"limits": GPU["limits"] | {"ephemeral-storage": 9}}]
)
def test_a_pod_needs_no_more_of_its_node_than_it_did(profile, resources):
    result = made(profile, resources=resources)
    before = pod("app", "c", resources=resources)
    for name in allowance.RESOURCES:
        assert allowance.of_pod(result.pod["spec"], "requests", name) == allowance.of_pod(before, "requests", name)
    assert bool(result.profile) == (resources is not GUARANTEED)


def test_a_pod_or_its_namespace_or_the_chart_may_say_that_there_is_room():
    asked = {"gpu-sidecar/reserve": "true"}
    spec = pod("app", "c", resources=GUARANTEED)
    for own, namespace, policy in ((asked, {}, POLICY), ({}, asked, POLICY), ({}, {}, RESERVING)):
        result = inject(bare("p", spec, annotations=own), "ml", {LABEL: "live"} | namespace, policy)
        assert (result.profile.mode, result.warnings, allowance.is_guaranteed(result.pod["spec"])) == ("live", [], True)


@pytest.mark.parametrize(
    ("resources", "quota", "policy", "imports", "held_mib", "kernels_mib", "is_capped"),
    [
        (BURSTABLE, None, POLICY, True, 2048, 6144, False),
        (BURSTABLE, {"hard": {"memory": "9Gi"}}, POLICY, False, 256, 4352, False),
        (BURSTABLE, {"hard": {"limits.memory": "9Gi"}}, POLICY, False, 256, 0, False),
        (BURSTABLE, {"hard": {"limits.memory": "9Gi"}}, RESERVING, False, 256, 1024, True),
        (GUARANTEED, None, RESERVING, False, 256, 1024, True),
        (GUARANTEED, None, Policy(reserve=True, claim="no workers"), True, 2048, 6144, False),
    ],
)
def test_the_kernels_limit_is_out_of_a_collectors_reach(
    resources, quota, policy, imports, held_mib, kernels_mib, is_capped
):
    armed = made("trace", Namespace(quota), policy, resources=resources).pod
    own = own_settings_of(armed)
    assert (own["import_bytes"] > 0, own["memory_bytes"] >> 20, "is_capped" in own) == (imports, held_mib, is_capped)
    assert int(collector_of(armed)["resources"]["limits"]["memory"]) >> 20 == kernels_mib


def test_a_collector_borrows_only_what_its_node_can_spare():
    def allowed_mib(others_gib, borrows=True):
        reading = {"ram_total": 100 << 30, "ram": (others_gib + 1) << 30, "workload": 1 << 30}
        return keeper.allowed_bytes(reading, 2 << 30, borrows=borrows) >> 20

    assert [allowed_mib(10), allowed_mib(79), allowed_mib(95), allowed_mib(95, False)] == [2048, 1024, 256, 2048]
    assert own_settings_of(made("trace").pod)["borrows_memory"]
    assert "borrows_memory" not in own_settings_of(made("trace", policy=RESERVING).pod)


def test_a_pod_that_a_policy_would_refuse_with_our_containers_is_left_alone():
    reason = trial.reason_in('pods "trial-x7" is forbidden: Only\n our images.')
    result = made(cluster=Namespace(objection=reason))
    assert result.pod["spec"] == bare("p", pod("app", "c"))["spec"]
    assert result.warnings[0].endswith("with our containers. Only our images.")


@pytest.mark.parametrize(
    ("profile", "others", "raised"),
    [("live", [], False), ("trace", [], False), ("job", [], True), ("job", [{"name": "proxy"}], False)],
)
def test_the_grace_period_grows_only_where_an_agent_keeps_the_workloads_own(profile, others, raised):
    spec = {"terminationGracePeriodSeconds": 15, "containers": pod("app", "c")["containers"] + others}
    result = made(profile, spec=spec)
    found = result.pod["spec"]["terminationGracePeriodSeconds"], own_settings_of(result.pod).get("own_grace_s")
    assert found == ((120, 15) if raised else (15, None))


@pytest.mark.parametrize(
    ("code", "is_expected"),
    [
        ("time.sleep(99)", False),
        ("signal.signal(15, print); time.sleep(99)", True),
        ("signal.pthread_sigmask(signal.SIG_BLOCK, [15]); time.sleep(99)", True),
        ("signal.pthread_sigmask(signal.SIG_BLOCK, [15]); signal.sigwait([15])", True),
    ],
)
def test_a_first_process_gets_only_the_signals_that_it_expects(code, is_expected):
    with subprocess.Popen([sys.executable, "-ISc", f"import signal, time; {code}"]) as child:
        try:
            eventually(lambda: any(word in text_of(f"/proc/{child.pid}/wchan") for word in ("sleep", "sigtimedwait")))
            assert expects(child.pid, signal.SIGTERM) == is_expected
        finally:
            child.kill()


@pytest.mark.parametrize("own", [{}, {"LD_AUDIT": "/own.so"}, {"GLIBC_TUNABLES": "a=1", "LD_AUDIT": ""}])
def test_variables_from_env_from_reach_the_workload(own):
    environment = dict(own)
    for each in made(envFrom=[{"configMapRef": {"name": "c"}}]).pod["spec"]["containers"][0]["env"]:
        environment[each["name"]] = environment.get(each["value"][2:-1], each["value"])  # The kubelet does this.
    encoded = {name.encode(): value.encode() for name, value in environment.items()}
    assert environments.without_hook(encoded, "/.sidecar") == {name.encode(): own[name].encode() for name in own}


def test_a_private_image_goes_only_where_there_is_a_secret():
    private = Policy(needs_pull_secret=True, pull_secrets=["ours"])
    assert "has no pull secret" in made(cluster=Namespace(), policy=private).warnings[0]
    assert made(cluster=Namespace(secrets=["ours"]), policy=private).profile
    assert made(cluster=Namespace(), policy=private, spec={"imagePullSecrets": [{"name": "own"}]}).profile


def waiting(owner, reason="ErrImagePull", image="small"):
    found = made().pod
    found["metadata"] |= {"namespace": "ml", "uid": "u"}
    found["metadata"]["ownerReferences"] = [{"kind": owner, "name": "o", "controller": True}] if owner else []
    found["spec"]["initContainers"][0]["image"] = image
    state = {"name": "gpu-sidecar", "image": image, "state": {"waiting": {"reason": reason}}}
    return found | {"status": {"phase": "Pending", "initContainerStatuses": [state]}}


def freed(monkeypatch, stuck):
    """Give what became of the pod: deleted, offered a shell, or a container's new image."""
    done = []

    def call(_, *arguments, body=None):
        if body:
            done.append("deleted")
        elif "binaryData" in arguments[2]:
            done.append("shell")
        elif "spec" in arguments[2]:
            done.append(arguments[2]["spec"]["initContainers"][0]["image"])

    monkeypatch.setattr(pulls, "call", call)
    monkeypatch.setattr(pulls, "later", lambda work: work())
    monkeypatch.setattr(pulls, "events", mock.Mock())
    pulling = pulls.Pulls(mock.Mock())
    pulling.look_at(stuck)
    return done, pulling


@pytest.mark.parametrize(
    ("owner", "fate"), [("ReplicaSet", ["deleted"]), ("Job", ["shell", "app"]), (None, ["shell", "app"])]
)
def test_a_pod_that_cannot_pull_our_image_is_freed_and_its_namespace_is_remembered(monkeypatch, owner, fate):
    assert status.of(waiting(owner), None).state == "stuck"
    done, pulling = freed(monkeypatch, waiting(owner))
    assert (done, pulling.has_failed("ml", "small"), pulling.has_failed("other", "small")) == (fate, True, False)


def test_a_collector_that_no_image_can_stand_in_for_is_left_alone(monkeypatch):
    changed = waiting("Job")
    changed["spec"]["initContainers"][0]["command"] = ["wrapper"]
    assert freed(monkeypatch, changed)[0] == []


def test_a_pod_whose_image_has_no_shell_is_made_again(monkeypatch):
    for reason, fate in (("RunContainerError", ["deleted"]), ("ErrImagePull", [])):
        stood_in = waiting("Job", reason, image="app")
        stood_in["metadata"]["annotations"]["gpu-sidecar/unpulled"] = "small"
        assert freed(monkeypatch, stood_in)[0] == fate


def test_correcting_the_workloads_image_frees_its_pod(monkeypatch):
    corrected = waiting(None, "PodInitializing")
    corrected["spec"]["containers"].insert(0, {"name": "proxy", "image": "mesh"})
    assert freed(monkeypatch, corrected)[0] == []
    corrected["spec"]["containers"][1]["image"] = "corrected"
    assert freed(monkeypatch, corrected)[0] == ["corrected"]


def test_status_shows_a_pod_that_the_label_missed_and_one_that_cannot_upload():
    missed = bare("p", pod("app", "c")) | {"status": {"phase": "Running"}}
    missed["metadata"]["namespace"] = "ml"
    assert (status.of(missed, "live").state, status.of(missed, "off"), status.of(missed, None)) == (
        "unarmed",
        None,
        None,
    )
    failed = "The upload of a failed, and will be tried again: timed out"
    assert outbox.problem_in(f"sidecar: The store answers.\nsidecar: {failed}\nsidecar: Recording.") == failed
    assert outbox.problem_in(f"sidecar: {failed}\nsidecar: The store has a.") is None


def test_attaching_chooses_the_container_with_a_claim():
    containers = [{"name": "proxy"}, {"name": "model", "resources": {"claims": [{"name": "gpu"}]}}]
    assert pod_attach._target({"spec": {"containers": containers}}) == "model"
