"""Test the limits on waits, pauses and objects in a cluster, with stand-ins for kubectl and the API server."""

import os
import signal
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from starlette.exceptions import HTTPException

from sidecar.capture.run import watch_mode
from sidecar.cluster import pod_capture
from sidecar.cluster.api import Caller
from sidecar.cluster.dcgm import leases
from sidecar.cluster.dcgm.settings import Settings
from sidecar.cluster.kubectl import Kubectl
from sidecar.cluster.store import access_tokens
from tests.support import manual
from tests.support.command import sidecar


@pytest.fixture
def kubectl(monkeypatch):
    manual.put_on_path(monkeypatch)
    return lambda body: manual.script("bin/kubectl", body)


def test_a_silent_pod_is_given_up_although_a_plugin_holds_its_pipe(kubectl, monkeypatch):
    kubectl("echo ready; sleep 600 & echo $! >plugin; wait")
    monkeypatch.setattr(pod_capture, "DELIVERY_LIMIT_S", 0)
    pod = {"metadata": {"name": "p", "namespace": "ml"}, "spec": {"initContainers": [{"name": "gpu-sidecar"}]}}
    (result,) = pod_capture.capture(Kubectl([]), [pod | {"status": {"phase": "Running"}}], 1, Path("out"))
    os.kill(int(Path("plugin").read_text()), signal.SIGKILL)
    assert result.problem == "It sent nothing for 1 s."


def test_a_refusal_asks_for_the_right_and_not_for_another_namespace(kubectl):
    who = '{"status": {"userInfo": {}}}'
    kubectl(
        f"""case "$*" in *selfsubject*) echo '{who}' ;; *) echo "Error from server (Forbidden)" >&2; exit 1 ;; esac"""
    )
    said = sidecar("reports", "list", "-n", "ml").stderr
    assert ("store.readers" in said, "--store-namespace" in said) == (True, False)


def test_max_seconds_bounds_a_nodes_pause_over_any_number_of_leases(monkeypatch):
    made, began = [], time.time()
    monkeypatch.setattr(leases, "find", lambda *_: None)
    monkeypatch.setattr(leases, "call", lambda _, __, lease: made.append(lease))
    held = leases.Leases(mock.Mock(), Settings(max_seconds=100))

    def ask(after, node="a"):
        monkeypatch.setattr(leases, "time", SimpleNamespace(time=lambda: began + after))
        held._renew(f"lease-{after}", Caller("ml", "p", "uid", node))

    for after in (0, 40, 80):
        ask(after)
    with pytest.raises(HTTPException, match="100 s"):
        ask(120)
    assert [each["spec"]["acquireTime"] for each in made] == [made[0]["spec"]["acquireTime"]] * 3


def test_too_many_tickets_are_all_deleted(monkeypatch):
    api, asked = mock.Mock(), []
    monkeypatch.setattr(
        access_tokens, "call", lambda route, *_, **__: asked.append(route) or {"metadata": {"continue": "x"}}
    )
    access_tokens.AccessTokens(api).clear_expired()
    assert asked[-1] is api.custom.delete_collection_namespaced_custom_object


def test_a_detached_watch_outlasts_an_engine_that_does_not_answer_for_a_moment(monkeypatch):
    monkeypatch.setattr(watch_mode, "ASK_EVERY_S", 0)
    monkeypatch.setattr(watch_mode, "select", SimpleNamespace(select=lambda *_: ([0], [], [])))
    monkeypatch.setattr(watch_mode, "os", SimpleNamespace(read=lambda *_: b""))
    answers = [["c"], None, ["c"], [], None]
    monkeypatch.setattr(watch_mode.containers, "of", lambda workspace, running: answers.pop(0))
    workload = watch_mode._Workload(None)
    assert ([workload.has_ended() for _ in range(4)], workload.doubts) == ([False, False, False, True], [])
    monkeypatch.setattr(watch_mode, "ENGINE_LIMIT_S", 0)
    assert (workload.has_ended(), workload.doubts[0].code) == (True, "trace-ended-early")


def test_no_pod_opens_its_window_before_the_slowest_is_ready(kubectl):
    kubectl('case "$*" in *slow*) sleep 1 ;; esac; echo ready >>log; echo ready; read go; echo go >>log')
    pod = {"spec": {"initContainers": [{"name": "gpu-sidecar"}]}, "status": {"phase": "Running"}}
    pods = [pod | {"metadata": {"name": name, "namespace": "ml"}} for name in ("quick", "slow")]
    pod_capture.capture(Kubectl([]), pods, 1, Path("out"))
    assert Path("log").read_text().split() == ["ready", "ready", "go", "go"]
