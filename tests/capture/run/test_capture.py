"""Test `--on-demand`, `sidecar capture`, `docker run -d` and `sidecar reports`, with real nsys."""

import json
import os
import re
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

from sidecar.capture.collect import recovery, workspace
from sidecar.capture.collect.claim import Claim
from tests.support.command import SIDECAR, Bundle, Live, bundles, call, descendants, eventually, only_bundle, sidecar

DETACHED = ["docker", "run", "-d", "--network", "none"]


def armed_name(live):
    live.expect("serving")
    return re.search(r"sidecar capture (\S+)", live.text)[1]


def listed(*where):
    return json.loads(sidecar("reports", "list", "--json", *where).stdout)["bundles"]


def supervisors():
    """List the supervisors of the containers that were started from this folder."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if b"collect.supervisor" in (process / "cmdline").read_bytes() and (process / "cwd").samefile("."):
                found.append(int(process.name))
        except OSError:
            continue
    return found


@pytest.fixture
def serve(image, container_name):
    def start(*options, flags=(), command=("steps", "serve")):
        result = sidecar("run", *options, "--", *DETACHED, *flags, "--name", container_name, image, *command)
        assert result.returncode == 0, result.stderr
        assert re.fullmatch("[0-9a-f]{64}\n", result.stdout)
        eventually(lambda: call("docker", "logs", container_name).stdout)
        return container_name

    return start


def test_a_container_gives_any_number_of_windows_with_no_restart(serve):
    name = serve("--on-demand")
    for count in (1, 2):
        result = sidecar("capture", name, "--duration", "0.5s", "--json")
        assert len(bundles()) == count
        assert str(bundles()[-1].path.absolute()) in result.stderr
        assert json.loads(result.stdout)["ranges"][0]["count"] == bundles()[-1].steps > 5
    assert call("docker", "logs", name).stdout == "serving\n"
    call("docker", "stop", name)
    assert call("docker", "wait", name).stdout == "3\n"
    eventually(lambda: not supervisors())
    assert [each["id"] for each in listed("profiles")] == [bundle.manifest["id"] for bundle in bundles()]
    assert len(bundles()) == 2


def test_a_second_request_is_told_so_and_an_exit_in_mid_window_keeps_the_bundle(steps):
    with Live(*SIDECAR, "run", "--on-demand", "--", steps, "serve") as live:
        name = armed_name(live)
        with Live(*SIDECAR, "capture", name, "--duration", "1h") as first:
            first.expect("Recording for")
            second = sidecar("capture", name)
            assert second.returncode == 125
            assert "Another window is open" in second.stderr
            os.kill(live.process.pid, signal.SIGTERM)
            assert (live.finish(), first.finish()) == (3, 0)
    assert only_bundle().manifest["exit_code"] == 3
    assert only_bundle().steps > 5
    assert only_bundle().path.name in first.text


def test_an_armed_run_that_nobody_asked_says_so(steps):
    result = sidecar("run", "--on-demand", "--strict", "--", steps, "count", "3")
    assert (result.returncode, bundles()) == (124, [])
    assert "nothing was recorded" in result.stderr


def test_after_nsys_dies_the_workload_goes_on_and_capture_says_why(steps):
    with Live(*SIDECAR, "run", "--on-demand", "--", steps, "serve") as live:
        name = armed_name(live)
        for pid, command in descendants(live.process.pid).items():
            if "nsys" in command.split(" ")[0]:
                os.kill(pid, signal.SIGKILL)
        result = sidecar("capture", name, "--duration", "0.2s", "--strict")
        assert result.returncode in (124, 125)
        assert "nsys" in result.stderr
        os.kill(live.process.pid, signal.SIGTERM)
        assert live.finish() == 3


def test_a_container_that_is_stopped_and_started_again_is_still_armed(image, container_name):
    sidecar(
        "run",
        "--on-demand",
        "--",
        "docker",
        "run",
        "-d",
        "--network=none",
        "--name",
        container_name,
        image,
        "steps",
        "serve",
    )
    run_id = call(
        "docker", "inspect", '--format={{index .Config.Labels "gpu-sidecar.run"}}', container_name
    ).stdout.strip()
    eventually(lambda: "serving" in call("docker", "logs", container_name).stdout)
    call("docker", "stop", container_name)
    eventually((workspace.runs_folder() / run_id / workspace.DORMANT).exists)
    call("docker", "start", container_name)
    eventually(lambda: call("docker", "logs", container_name).stdout.count("serving") == 2)
    result = sidecar("capture", container_name, "--duration", "0.3s")
    assert (result.returncode, [each.steps > 0 for each in bundles()]) == (0, [True]), result.stderr


def test_a_listing_waits_no_longer_for_an_ended_run_that_starts_again(monkeypatch):
    looks = iter([[], [], ["an agent"]])
    run = SimpleNamespace(id="run", folder=Path(), engine=None, is_open=lambda: True, living_agents=lambda: next(looks))
    Path(recovery.ADOPTED).touch()
    monkeypatch.setattr(recovery, "active", lambda: [run])
    with Claim(run.folder):  # Its supervisor still runs.
        assert (recovery.wait_for_ended(), list(looks)) == ([], [])


def test_a_missing_stopped_or_unarmed_container_is_named_with_the_remedy(serve, image, container_name):
    def refusal():
        result = sidecar("capture", container_name)
        assert result.returncode == 125
        assert "sidecar run --on-demand" in result.stderr
        return result.stderr

    assert "There is no container" in refusal()
    call(*DETACHED, "--name", container_name, image, "steps", "serve")
    assert "sidecar did not start it" in refusal()
    call("docker", "kill", container_name)
    assert "is stopped" in refusal()
    call("docker", "rm", container_name)
    serve()
    assert "runs without --on-demand" in refusal()


def test_capture_replaces_a_supervisor_that_was_killed(serve):
    name = serve("--on-demand")
    (supervisor,) = supervisors()
    os.kill(supervisor, signal.SIGKILL)
    sidecar("capture", name, "--duration", "0.3s")
    assert only_bundle().steps > 5


def test_the_supervisor_follows_restarts_and_ends_with_the_container(serve):
    serve(flags=["--restart", "on-failure:2"], command=["steps", "count", "7", "4"])
    eventually(lambda: not supervisors())
    assert [(bundle.steps, bundle.manifest["exit_code"]) for bundle in bundles()] == [(7, 4)] * 3


def test_removing_a_container_between_windows_is_no_failure(serve):
    name = serve("--on-demand")
    sidecar("capture", name, "--duration", "0.3s")
    call("docker", "rm", "--force", name)
    eventually(lambda: not supervisors())
    assert only_bundle().manifest["window"] == 1


def test_a_restarted_container_is_still_armed(serve):
    name = serve("--on-demand")
    call("docker", "restart", name)
    sidecar("capture", name, "--duration", "0.3s")
    assert only_bundle().steps > 5


@pytest.mark.thorough
def test_bundles_in_a_volume_are_listed_kept_and_fetched(serve, container_name):
    try:
        name = serve("--on-demand", "--keep", "1", "--out", f"volume:{container_name}")
        for _ in range(2):
            assert "step" in sidecar("capture", name, "--duration", "0.3s").stderr
        (entry,) = listed(f"volume:{name}")
        assert entry["id"].endswith("-w002")
        assert entry["place"] in sidecar("reports", "list").stdout
        copy = Path(sidecar("reports", "get", entry["id"], "--out", "copies").stdout.strip())
        assert Bundle(copy).steps > 5
        assert sidecar("report", copy).returncode == 0
        assert "There is no bundle" in sidecar("reports", "get", entry["id"].replace("w002", "w001")).stderr
    finally:
        call("docker", "rm", "--force", container_name)
        call("docker", "volume", "rm", container_name)
