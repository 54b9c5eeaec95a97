"""Upgrade the chart from the last release, with bundles in its store and its pods running.

This builds that release's image from git, so it runs only with TESTS_THOROUGH=1.
"""

import json
from pathlib import Path

import pytest

from tests.support import images
from tests.support.cluster import (
    HOME,
    LABEL,
    LIVE_IMAGE,
    VALUES,
    apply,
    bare,
    get,
    helm,
    job,
    kubectl,
    load,
    pod,
    stored,
    wait,
)
from tests.support.command import REPOSITORY, call, eventually, lacking, only_bundle, sidecar

RELEASE, OLD_IMAGE = "94449c9", "gpu-sidecar:released"
WORKLOAD = {"memory": "1Gi"}
pytestmark = pytest.mark.thorough


@pytest.fixture
def released(cluster):
    """Its sources get a folder of their own. In the working folder, Python would run them in place of ours."""
    unpack = 'git -C "$0" archive --prefix=old/ "$1" | tar -x'
    if call("bash", "-o", "pipefail", "-c", unpack, REPOSITORY, RELEASE).returncode:
        lacking(f"this checkout does not have the commit {RELEASE}")
    arguments = [f"--build-arg={name}={value}" for name, value in images.BUILD_ARGUMENTS.items()]
    arguments += ["--file=old/images/Dockerfile", f"--tag={OLD_IMAGE}"]
    built = call("docker", "build", "--network=host", *arguments, "old", timeout=900)
    assert built.returncode == 0, built.stderr[-3000:]
    load(OLD_IMAGE)
    values = VALUES | {"image": VALUES["image"] | {"tag": "released"}, "workload": WORKLOAD}
    Path("old.json").write_text(json.dumps(values))
    result = call("helm", "install", HOME, "old/helm/gpu-sidecar", "-f", "old.json", f"--namespace={HOME}", "--wait")
    assert result.returncode == 0, result.stderr


def test_nothing_is_lost_on_the_way_up_or_back(released, namespaces, image, cluster):
    namespace = namespaces({LABEL: "trace"})
    apply(job("before", pod(image, "steps count 7"), {LABEL: "job"}), "-n", namespace)
    apply(bare("old", pod(image, "steps serve")), "-n", namespace)
    wait(namespace, "pod/old", "condition=ready")
    authority = get("-n", HOME, "secret/gpu-sidecar-tls")["data"]
    (first,) = eventually(lambda: stored(namespace), 120)
    files = {path: path.read_bytes() for path in cluster.glob("*/*.tar")}

    chart = REPOSITORY / "helm/gpu-sidecar"
    images_now = f"--set=image.tag=,workload.live.image={LIVE_IMAGE}"
    options = [f"--namespace={HOME}", "--reset-then-reuse-values", images_now, "--wait"]
    result = call("helm", "upgrade", HOME, chart, *options)
    assert result.returncode == 0, result.stderr
    assert get("-n", HOME, "secret/gpu-sidecar-tls")["data"] == authority
    eventually(lambda: list(cluster.glob("*/*.summary.gz")))
    kept = ("id", "place", "started", "mode", "workload", "exit_code")
    assert [[each[key] for key in kept] for each in stored(namespace)] == [[first[key] for key in kept]]
    assert {path: path.read_bytes() for path in cluster.glob("*/*.tar")} == files
    assert (sidecar("reports", "get", "-n", namespace, first["id"]).returncode, only_bundle().steps) == (0, 7)

    assert sidecar("capture", "-n", namespace, "old", "--duration=0.5s", "--out=later").returncode == 0
    eventually(lambda: len(stored(namespace)) == 2)
    status = get("-n", namespace, "pod/old")["status"]
    assert {each["restartCount"] for each in status["containerStatuses"] + status["initContainerStatuses"]} == {0}
    assert "The store has" in kubectl("-n", namespace, "logs", "old", "-c", "gpu-sidecar")

    assert call("helm", "rollback", HOME, "1", f"--namespace={HOME}", "--wait").returncode == 0
    eventually(lambda: sidecar("reports", "list", "-n", namespace).stdout.count("store:") == 2)
    helm("upgrade", None, "--wait")
    eventually(lambda: sidecar("reports", "list", "-n", namespace).stdout.count("store:") == 2)
