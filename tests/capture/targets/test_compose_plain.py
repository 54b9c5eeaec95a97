"""Test a plain `docker compose up` with the override of `sidecar compose`, and our own image."""

import os
import shutil
import sys
import threading
import time
from pathlib import Path

import pytest

from sidecar import __version__
from sidecar.capture.collect import lifetime
from sidecar.capture.run import collector
from sidecar.capture.targets.injection import Expected
from sidecar.core.settings.profile import Profile
from tests.support import images, manual
from tests.support.command import SIDECAR, Live, bundles, call, eventually, lacking, only_bundle, sidecar
from tests.support.compose import COMPOSE, GPU, SEES_GPU, endings, resolved, write


def override(*arguments):
    Path("compose.override.yaml").write_text("")  # A shell's > empties the file first.
    result = sidecar("compose", *arguments)
    assert result.returncode == 0, result.stderr
    Path("compose.override.yaml").write_text(result.stdout)


def running():
    return call(*COMPOSE, "ps", "--services").stdout.split()


def test_the_image_runs_as_nobody_with_its_kit_and_no_gui(own_image):
    run = ["docker", "run", "--rm", "--network", "none"]
    assert call(*run, own_image, "--version").stdout == f"sidecar {__version__}\n"
    assert "Bundle: /profiles/" in call(*run, own_image, "demo").stderr
    script = "id -u; find /opt/gpu-sidecar/kit -name '*-ui*' -o -name 'libQt*'; sidecar kit list"
    said = call(*run, "--entrypoint", "sh", own_image, "-c", script).stdout
    assert said.startswith("65532\nDriver")
    assert ("nsys 2025.3" in said, "ncu 2025.3" in said) == (True, True)


@pytest.mark.thorough
def test_batch_services_end_and_then_the_collector_does(project, image, own_image):
    locked = {"user": "1234", "read_only": True, "cap_drop": ["ALL"]}
    write(
        image,
        first={"command": "steps count 2", "deploy": {"replicas": 2}, **locked},
        then={"command": "steps count 3 4", "depends_on": {"first": {"condition": "service_completed_successfully"}}},
    )
    override("first", "then")
    os.chown("profiles", 1500, 1600)
    result = call(*COMPOSE, "up")
    assert (result.returncode, running()) == (0, []), result.stderr
    assert endings() == [("first", 0, 2), ("first", 0, 2), ("then", 4, 3)]
    assert "then: delivered ./profiles/" in result.stderr
    assert {(path.stat().st_uid, path.stat().st_gid) for path in Path("profiles").rglob("*")} == {(1500, 1600)}

    call(*COMPOSE, "down", "--volumes")
    assert len(bundles()) == 3


def test_exit_code_from_is_the_workloads_and_the_report_is_finished(project, image, own_image):
    write(image, job="steps count 5 6")
    override("job", "--out", "deep/$out")
    for number in (1, 2):
        assert call(*COMPOSE, "up", "--exit-code-from", "job").returncode == 6
        assert endings("deep/$out") == [("job", 6, 5)] * number


@pytest.mark.thorough
def test_the_workload_cannot_tell(project, docker, image_files, own_image):
    jemalloc = next(Path("/usr/lib").glob("*/libjemalloc.so.2"), None) or lacking("there is no jemalloc")
    image = images.build(docker, image_files | {"/opt/j.so": jemalloc} | images.libraries_of(jemalloc))
    script = 'observer facts; echo "$${LD_AUDIT-none} $$GLIBC_TUNABLES"; steps chat'
    variables = {"LD_PRELOAD": "/opt/j.so", "GLIBC_TUNABLES": "glibc.malloc.check=0"}
    write(image, job={"command": ["sh", "-c", script], "environment": variables})
    plain = call(*COMPOSE, "run", "--rm", "job", input="hi\n")
    override("job")
    override("job")  # It writes over its own earlier file.
    assert call(*COMPOSE, "run", "--rm", "job", input="hi\n").stdout == plain.stdout
    assert "none glibc.malloc.check=0\nyou said: hi" in plain.stdout
    eventually(lambda: not running())
    assert endings() == [("job", 0, 1)]


def test_a_server_is_recorded_on_demand_through_restarts(project, image, own_image):
    healthy = {"test": ["CMD", "steps", "count", "1"], "interval": "1s"}
    write(image, llm={"command": "steps serve", "restart": "unless-stopped", "healthcheck": healthy})
    override("llm", "--on-demand")
    assert call(*COMPOSE, "up", "--wait").returncode == 0
    asked = sidecar("capture", "llm", "--duration", "0.3s")
    assert (asked.returncode, "Bundle: ./profiles/" in asked.stderr) == (0, True), asked.stderr
    for service in ("llm", "gpu-sidecar"):
        assert call(*COMPOSE, "restart", service).returncode == 0
        assert call(*COMPOSE, "up", "--wait").returncode == 0
        inside = call(*COMPOSE, "exec", "gpu-sidecar", "sidecar", "capture", "llm", "--duration", "0.3s")
        assert inside.returncode == 0, inside.stderr
    probe = call(*COMPOSE, "exec", "llm", "steps", "count", "1")
    assert (probe.stdout, probe.stderr) == ("done\n", "")
    assert call(*COMPOSE, "down").returncode == 0
    assert [(service, steps > 10) for service, _, steps in endings()] == [("llm", True)] * 3


@pytest.mark.thorough
def test_mode_live_records_a_service_from_the_collector_and_from_the_host(project, cuda_image, own_image):
    write(cuda_image, llm={"command": "with-cupti serve", **SEES_GPU})
    for start in (COMPOSE, [*SIDECAR, "run", "--mode", "live", "--", *COMPOSE, "-f", "compose.yaml"]):
        override("llm", "--mode", "live")
        assert call(*start, "up", "-d").returncode == 0
        eventually(lambda: "serving" in call(*COMPOSE, "logs").stdout)
        asked = sidecar("capture", "llm", "--duration", "0.5s", "--strict")
        assert asked.returncode == 0, asked.stderr
        call(*COMPOSE, "down")
    assert [bundle.ranges["step"]["kernel_count"] > 0 for bundle in bundles()] == [True, True]


@pytest.mark.thorough
def test_each_restart_has_a_bundle_and_a_stop_finishes_the_last(project, image, own_image):
    write(image, flaky={"command": "steps count 3 7", "restart": "on-failure:1"}, server="steps serve")
    override("flaky", "server")
    with Live(*COMPOSE, "up", terminal=True) as live:
        live.expect("serving")
        live.expect("flaky: delivered", 2)
        live.type("\x03")
        live.finish()
    assert [each[:2] for each in endings()] == [("flaky", 7), ("flaky", 7), ("server", 3)]


def test_the_workload_starts_without_its_collector(project, image, own_image):
    write(image, job="steps count 1")
    override("job")
    Path("broken.yaml").write_text("services: {gpu-sidecar: {command: [collect, --root, /proc/none, --stage, job]}}")
    files = [word for name in ("compose", "compose.override", "broken") for word in ("-f", f"{name}.yaml")]
    assert "done" in call(*COMPOSE, *files, "up").stdout
    assert bundles() == []


@pytest.mark.thorough
def test_a_volume_takes_the_reports_and_a_kill_is_no_success(project, image, own_image):
    write(image, server="sh -c 'steps count 3; exec steps serve'")
    override("server", "--out", f"volume:{project}")
    call(*COMPOSE, "up", "-d")
    eventually(lambda: "serving" in call(*COMPOSE, "logs").stdout)
    call(*COMPOSE, "kill", "server")
    eventually(lambda: not running())
    call(*COMPOSE, "cp", "gpu-sidecar:/profiles", "profiles")
    assert only_bundle().codes - {"no-cuda-data"} == {"killed-before-finalize", "workload-killed", "from-spare-copy"}
    assert only_bundle().steps >= 3


@pytest.mark.thorough
def test_up_wait_outlasts_a_servers_failed_collector(project, image, own_image):
    write(
        image, llm={"command": "steps serve", "healthcheck": {"test": ["CMD", "steps", "count", "1"], "interval": "1s"}}
    )
    override("llm")
    text = Path("compose.override.yaml").read_text()
    Path("compose.override.yaml").write_text(
        text.replace("    - collect\n", '    - collect\n    - "--root=/proc/none"\n')
    )
    assert call(*COMPOSE, "up", "--wait").returncode == 0
    assert "Nothing is collected" in call(*COMPOSE, "logs", "gpu-sidecar").stdout


def test_two_services_get_their_own_settings_and_a_service_behind_a_profile_is_named(project):
    write("absent", train={}, llm={**GPU, "profiles": ["big"]})
    assert "COMPOSE_PROFILES=big" in sidecar("compose").stderr
    assert "COMPOSE_PROFILES=big" in sidecar("run", "--", *COMPOSE, "up").stderr
    Path("sidecar.yaml").write_text("profiles: {serving: {mode: live}}")
    override("train", "llm=serving")
    made = resolved("--profile", "big")
    (first,), (second,) = (made["services"][name]["depends_on"] for name in ("train", "llm"))
    assert [made["services"][each]["environment"].get("SIDECAR_MODE") for each in (first, second)] == [None, "live"]
    assert [each["labels"] for each in made["volumes"].values()] == [{"gpu-sidecar.temporary": "true"}] * 4


def test_docker_from_snap_gets_no_option_that_it_cannot_start(project):
    manual.script("usr/snap", f'exec {shutil.which("docker")} "$@"')
    Path("usr/docker").symlink_to("snap")
    write("absent", train={})
    assert "no-new-privileges" in sidecar("compose", "train").stdout
    made = sidecar("compose", "train", env={"PATH": f"{Path('usr').absolute()}:{os.environ['PATH']}"}).stdout
    assert ("gpu-sidecar-kit" in made, "no-new-privileges" in made) == (True, False)


def test_the_override_adds_nothing_but_the_injection(project, monkeypatch):
    write("absent", llm={**GPU, "profiles": ["big"], "environment": {"HF_TOKEN": "${TOKEN}"}}, web={})
    monkeypatch.setenv("TOKEN", "hf_0123456789")
    before = resolved("--profile", "big")["services"]
    override("llm", "--match", "a b", "--match", "$c", "--every", "1.5m", "--duration", "10s")
    assert "hf_0123456789" not in Path("compose.override.yaml").read_text()
    assert list(resolved()["services"]) == ["web"]
    after = resolved("--profile", "big")["services"]
    collector, llm = after.pop("gpu-sidecar"), after["llm"]
    assert collector["environment"]["SIDECAR_MATCH"] == "'a b' '$$c'"
    assert collector["environment"]["SIDECAR_EVERY"] == "90"
    assert not [each for each in collector["volumes"] if "sock" in each["source"]]
    assert llm.pop("depends_on") == {"gpu-sidecar": {"condition": "service_healthy", "required": False}}
    del llm["volumes"], llm["stop_grace_period"], llm["environment"]["LD_AUDIT"], llm["environment"]["GLIBC_TUNABLES"]
    assert after == before
    assert "profiled already" in sidecar("run", "--", *COMPOSE, "up", "llm").stderr


@pytest.mark.parametrize(
    ("arguments", "said"),
    [(["trian"], "It has: train."), ([], "asks for a GPU"), (["train", "--mode", "hot"], "on the host")],
    ids=str,
)
def test_bad_requests(project, arguments, said):
    write("absent", train={})
    result = sidecar("compose", *arguments)
    assert (result.returncode, result.stdout, said in result.stderr) == (2, "", True), result.stderr


def test_it_needs_no_compose_for_named_services():
    result = sidecar("compose", "train", env={"PATH": "/none"})
    assert ("train:1:no" in result.stdout, "taken on trust" in result.stderr) == (True, True)


@pytest.mark.thorough
def test_with_no_profiler_the_workload_is_unharmed_and_the_cause_is_told(project, image, own_image):
    write(image, job="steps count 1 7")
    override("job")
    text = Path("compose.override.yaml").read_text()
    Path("compose.override.yaml").write_text(
        text.replace("SIDECAR_ON_ERROR:", "SIDECAR_NSYS: /none\n      SIDECAR_ON_ERROR:")
    )
    result = call(*COMPOSE, "up", "--exit-code-from", "job")
    assert (result.returncode, "| done" in result.stdout, "ld.so" in result.stdout + result.stderr) == (7, True, False)
    assert all("no nsys to run at /none" in str(each.summary["findings"]) for each in eventually(bundles))


def test_the_collector_stays_where_its_end_would_fail_a_wait(project):
    waits = {"depends_on": {"warm": {"condition": "service_completed_successfully"}}}
    for more, stays in (({}, False), ({"healthcheck": {"test": ["CMD", "true"]}}, True)):
        write("absent", warm={}, web=waits | more)
        assert ("--stay" in sidecar("compose", "warm").stdout) == stays


@pytest.fixture
def run(nsys):
    """Give a collector's workspace for the service `job`."""
    Path("scratch/job").mkdir(parents=True)
    profile = Profile(out=os.path.abspath("profiles"))
    with collector.workspaces(Path.cwd(), profile, [collector.manifest_of("job", profile)]) as (workspace,):
        yield workspace
        lifetime.close(workspace)


def test_the_collector_never_ends_before_a_workload_has(run, monkeypatch):
    monkeypatch.setattr(collector, "UNSEEN_LIMIT_S", 0)
    expected = [Expected("job")]
    stop = threading.Event()
    threading.Timer(1, stop.set).start()
    collector.Collector([run], expected).run(stop)
    assert (stop.is_set(), only_bundle().codes) == (True, {"hook-not-run"})


def test_the_collectors_wait_for_another_start_counts_from_the_end_of_a_long_job(run, monkeypatch):
    monkeypatch.setattr(collector, "LINGER_S", 4)
    expected = [Expected("job")]
    agent = "from sidecar.agent.capture import *; c = Capture('scratch/job/capture-1', '')"
    with Live(
        sys.executable, "-c", f"{agent}; c.create(); time.sleep(4); c.conclude(); print(time.monotonic())"
    ) as job:
        eventually(run.living_agents)
        collector.Collector([run], expected).run(threading.Event())
        assert job.finish() == 0
    assert time.monotonic() - float(job.text) > 3


@pytest.mark.thorough
def test_the_override_keeps_the_images_own_tunables(project, docker, image_files):
    write(images.build(docker, image_files, "ENV GLIBC_TUNABLES=glibc.malloc.arena_max=2"), llm=GPU)
    override("llm")
    assert resolved()["services"]["llm"]["environment"]["GLIBC_TUNABLES"].startswith("glibc.malloc.arena_max=2:")
