"""Test the chart as Helm renders it."""

import shutil
import sys

import msgspec
import pytest
import yaml

from sidecar import __version__
from sidecar.capture.targets.pod.policy import Policy
from sidecar.cluster.dcgm.settings import Settings
from sidecar.cluster.store import records
from tests.support.cluster import CHART
from tests.support.command import REPOSITORY, call, lacking

pytestmark = pytest.mark.slow


def rendered(*values):
    if not shutil.which("helm"):
        lacking("there is no helm")
    return call("helm", "template", CHART, *(f"--set={each}" for each in values))


def test_the_chart_and_the_code_agree():
    documents = list(yaml.safe_load_all(rendered("image.repository=r", "dcgm.enabled=true").stdout))
    containers = [
        each["spec"]["template"]["spec"]["containers"][0] for each in documents if each["kind"] == "Deployment"
    ]
    variables = {each["name"]: each["value"] for container in containers for each in container["env"]}
    policy = msgspec.json.decode(variables["GPU_SIDECAR_POLICY"], type=Policy)
    assert (policy.image, policy.allow_sys_admin, policy.memory) == (f"r:{__version__}", False, Policy().memory)
    assert (policy.live, policy.budget_percent, policy.queue) == (Policy().live, Policy().budget_percent, None)
    assert msgspec.json.decode(variables["GPU_SIDECAR_LIMITS"], type=records.Limits) == records.Limits()
    assert msgspec.json.decode(variables["GPU_SIDECAR_DCGM"], type=Settings) == Settings()
    assert ("Secret" in [each["kind"] for each in documents], policy.authority) == (False, "")
    assert "dcgm" not in [
        each["metadata"]["name"][12:] for each in yaml.safe_load_all(rendered("image.repository=r").stdout)
    ]
    assert (
        call(sys.executable, REPOSITORY / "scripts/values_schema.py").stdout
        == (CHART / "values.schema.json").read_text()
    )


def test_the_usual_values_reach_every_pod():
    digest, role = "sha256:" + "0" * 64, "app\\.kubernetes\\.io/component"
    values = [f"image.digest={digest}", "priorityClassName=high", "podLabels.team=ml", f"podLabels.{role}=wrong"]
    values += [
        "image.repository=r",
        "dcgm.enabled=true",
        "networkPolicy.enabled=true",
        "store.affinity.nodeAffinity.a=b",
    ]
    documents = list(yaml.safe_load_all(rendered(*values).stdout))
    templates = [each["spec"]["template"] for each in documents if each["kind"] == "Deployment"]
    for template in templates:
        labels, spec = template["metadata"]["labels"], template["spec"]
        assert (labels["team"], spec["priorityClassName"], "wrong" in labels.values()) == ("ml", "high", False)
        assert spec["containers"][0]["image"].endswith(f"@{digest}")
    assert sorted(bool(each["spec"]["affinity"]) for each in templates) == [False, False, False, True]
    assert "NetworkPolicy" in [each["kind"] for each in documents]


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ("image.repository=", "Set image.repository"),
        ("webhook.replica=2", "replica"),
        ("profiles.x.mode=hot", "mode"),
        ("profiles.x.out=/etc", "out"),
        ("workload.memory=lots", "memory"),
    ],
)
def test_bad_values_are_refused(value, said):
    result = rendered("image.repository=r", value)
    assert (result.returncode, said in result.stderr) == (1, True)


def test_the_pod_monitor_and_the_dashboard_fit_the_pods():
    values = ("node.enabled=true", "node.counters=true", "metrics.podMonitor=true", "metrics.dashboard=true")
    found = {each["kind"]: each for each in yaml.safe_load_all(rendered("image.repository=r", *values).stdout)}
    monitor, template = found["PodMonitor"]["spec"], found["DaemonSet"]["spec"]["template"]
    assert monitor["selector"]["matchLabels"].items() <= template["metadata"]["labels"].items()
    assert monitor["podMetricsEndpoints"][0]["port"] in [
        each["name"] for each in template["spec"]["containers"][0]["ports"]
    ]
    assert (template["spec"]["hostPID"], found["ConfigMap"]["data"]) == (
        True,
        {"gpu-sidecar.json": (CHART / "dashboard.json").read_text()},
    )


def test_the_chart_renders_the_same_each_time_also_for_cert_manager_and_nri():
    assert rendered("image.repository=r").stdout == rendered("image.repository=r").stdout != ""
    values = ("tls.certManager.enabled=true", "node.enabled=true", "node.nri=true", "node.runtimeClassName=nvidia")
    documents = list(yaml.safe_load_all(rendered("image.repository=r", "metrics.alerts=true", *values).stdout))
    found = {(each["kind"], each["metadata"]["name"].removeprefix("gpu-sidecar-")): each for each in documents}
    issued = found["Certificate", "services"]["spec"]
    assert ("Issuer", issued["issuerRef"]["name"].removeprefix("gpu-sidecar-")) in found
    for part in ("webhook", "store", "analysis"):
        volumes = found["Deployment", part]["spec"]["template"]["spec"]["volumes"]
        assert [each["secret"]["secretName"] for each in volumes if "secret" in each] == [issued["secretName"]]
    sampler = found["DaemonSet", "node"]["spec"]["template"]
    wanted = f"nvidia.cdi.k8s.io/container.{sampler['spec']['containers'][0]['name']}"
    assert sampler["metadata"]["annotations"][wanted] == "management.nvidia.com/gpu=all"
    assert "runtimeClassName" not in sampler["spec"]
    assert found["PrometheusRule", "gpu-sidecar"]["spec"] == yaml.safe_load((CHART / "alerts.yaml").read_text())


def test_values_that_lack_the_defaults_are_told_how_to_upgrade():
    assert "--reset-then-reuse-values" in rendered("image.repository=r", "tls.certManager=null").stderr
