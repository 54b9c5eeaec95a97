"""Test a run's record, its claim, and a collector's workspaces."""

import os
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from sidecar.capture.collect import containers, lifetime, workspace
from sidecar.capture.collect.claim import Claim
from sidecar.capture.collect.workspace import Workspace
from sidecar.capture.run import staging
from sidecar.capture.targets.engine import Engine
from sidecar.capture.targets.pod.policy import PodSettings
from sidecar.cluster.pod import collecting
from sidecar.cluster.pod.context import PodContext
from sidecar.core.bundle import manifest as manifests
from sidecar.core.bundle.manifest import Manifest
from sidecar.core.settings.profile import Profile
from sidecar.protocol import layout


@pytest.fixture
def run(use_own_cache):
    use_own_cache()
    engine = Engine("docker", ["docker"])
    return Workspace(manifest=Manifest(id="run"), profile=Profile(), out="out", engine=engine, label="a=b")


def test_a_run_has_one_collector_at_a_time(run):
    with lifetime.create(run) as first:
        assert (first.is_ours, Claim(run.folder).is_ours) == (True, False)
    with Claim(run.folder) as second:
        assert second.is_ours


def test_another_engine_cannot_say_that_the_containers_are_gone(run, monkeypatch):
    answers = SimpleNamespace(engine="first", found=["c"])
    monkeypatch.setattr(Engine, "identity", lambda _: answers.engine)
    monkeypatch.setattr(containers, "connect", lambda _: SimpleNamespace(containers=lambda *_, **__: answers.found))
    lifetime.create(run).release()
    assert containers.of(run, running=False) == ["c"]
    run.record_exit_code(3)
    answers.found = []
    assert containers.of(run, running=False) == []
    answers.engine = "second"
    assert containers.of(run, running=False) is None
    assert run.as_recorded().manifest.exit_code == 3


def test_a_pods_bundle_names_its_pod_and_a_restarted_collector_replaces_its_workspace(use_own_cache, monkeypatch):
    use_own_cache()
    Path("scratch/main").mkdir(parents=True)
    monkeypatch.setattr(layout, "CONTAINER_ROOT", os.getcwd())
    monkeypatch.setattr(layout, "READY", "ready")
    monkeypatch.setattr(collecting, "TERMINATION_LOG", "last-words")
    monkeypatch.setattr(staging, "profiler_or_lack", lambda _: (None, []))
    sizes = {"scratch_bytes": 1 << 30, "import_bytes": 0, "grace_s": 30}
    own = PodSettings(containers=["main"], images={"main": "app"}, job="j", rank=1, has_claim=True, **sizes)
    stop = threading.Event()
    stop.set()
    for out in ("first", "second"):
        collecting._collect(PodContext("ml", "p", own, Profile(out=os.path.abspath(out))), stop)

    (bundle,) = Path("second").iterdir()
    made = manifests.read(bundle)
    assert (made.namespace, made.pod, made.service, made.image, made.job, made.rank) == (
        "ml",
        "p",
        "main",
        "app",
        "j",
        1,
    )
    (left,) = workspace.recorded()
    assert (left.out, left.is_raw, left.import_limit) == (os.path.abspath("second"), True, None)
