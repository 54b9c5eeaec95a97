"""Test the faults of docs/long-jobs.md, with real nsys on a real engine. test_cluster.py has Kubernetes's part."""

import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from sidecar.core.kit import cache
from tests.support import images, manual
from tests.support.command import (
    REPOSITORY,
    SIDECAR,
    Live,
    bundles,
    call,
    descendants,
    eventually,
    lacking,
    only_bundle,
    sidecar,
)
from tests.support.faults import WAYS, Workload, marked, pids_of

LIMITED = {"keys": {"mem_limit": "400m", "memswap_limit": "400m"}, "flags": ["--memory=400m", "--memory-swap=400m"]}


# sidecar runs a Compose service as the `docker run` that it stands for, so that way adds least, and comes last.
@pytest.fixture(params=sorted(WAYS, key="compose".__eq__))
def start(request, project, image):
    if request.param == "override":
        request.getfixturevalue("own_image")
    return lambda *arguments, **keys: Workload(request.param, project, image, *arguments, **keys)


@pytest.mark.thorough(after=2)
def test_a_stop_arrives_once_and_the_report_is_whole(start):
    with start("steps count 7; exec observer signals") as workload:
        workload.await_output("ready")
        call("docker", "stop", workload.name)
        assert workload.finish() == 7
        assert workload.output().count("signal 15") == 1
    assert (only_bundle().steps, only_bundle().manifest["exit_code"]) == (7, 7)


@pytest.mark.thorough(after=1)
def test_a_stop_that_runs_out_of_time_is_a_finding(start):
    with start("trap '' TERM; steps count 1; steps count 9000") as workload:
        workload.await_output("done")
        call("docker", "stop", "--time=1", workload.name)
        assert workload.finish() == 137
    assert {"killed-before-finalize", "grace-period-overrun"} <= only_bundle().codes
    assert only_bundle().steps >= 1


@pytest.mark.thorough(after=1)
def test_a_kill_keeps_the_recording_that_was_open(start):
    with start("steps count 7; echo idle; exec sleep 1000") as workload:
        workload.await_output("idle")
        call("docker", "kill", workload.name)
        assert workload.finish() == 137
    assert (only_bundle().steps, "from-spare-copy" in only_bundle().codes) == (7, True)


@pytest.mark.thorough(after=1)
def test_a_kill_leaves_the_earlier_windows_whole(start):
    with start("exec steps serve", "--every", "2s", "--duration", "2s") as workload:
        eventually(bundles)
        call("docker", "kill", workload.name)
        assert workload.finish() == 137
    first, *later = bundles()
    assert (first.steps > 50, first.codes) == (True, {"no-cuda-data"})
    assert all(each.steps > 50 or "killed-before-finalize" in each.codes for each in later)


@pytest.mark.parametrize(
    ("ending", "code", "cause"), [("kill -SEGV $$", 139, "SIGSEGV"), ("exec steps grow", 137, "Memory ran out")]
)
@pytest.mark.thorough(after=2)
def test_a_crash_keeps_the_report_up_to_then(start, ending, code, cause):
    with start(f"steps count 9; {ending}", **LIMITED) as workload:
        assert workload.finish() == code
    assert (only_bundle().steps >= 9, cause in str(only_bundle().summary["findings"])) == (True, True)


@pytest.mark.thorough(after=1)
def test_an_oom_kill_of_the_whole_container_leaves_the_earlier_windows_whole(start):
    """The agent is made the kernel's first choice, and its end is the container's."""
    script = "trap 'echo 1000 >/proc/1/oom_score_adj; exec steps grow 2' USR1; while :; do steps count 20; done"
    with start(script, "--every", "3s", "--duration", "3s", **LIMITED) as workload:
        eventually(bundles)
        call("docker", "kill", "--signal=USR1", workload.name)
        assert (workload.finish(), workload.inspect("OOMKilled")) == (137, "true")
    (first,) = (each for each in bundles() if each.manifest["window"] == 1)
    assert (first.steps > 20, first.codes) == (True, {"no-cuda-data"})
    assert any({"killed-before-finalize", "out-of-memory"} <= each.codes for each in bundles())


@pytest.mark.thorough
def test_an_oom_kill_of_the_whole_container_keeps_the_recording_that_was_open(start):
    with start("steps count 7; echo 1000 >/proc/1/oom_score_adj; exec steps grow", **LIMITED) as workload:
        assert workload.finish() == 137
    assert sum(each.steps for each in bundles()) >= 7


@pytest.mark.thorough(after=1)
@pytest.mark.parametrize("part", ["nsys", "daemon"])
def test_a_dead_nsys_costs_only_the_rest_of_its_window(start, part):
    with start("steps count 4 >/dev/null; exec steps serve", "--duration", "1m") as workload:
        workload.await_output("serving")
        workload.signal(part, signal.SIGKILL)
        call("docker", "stop", workload.name)
        assert (workload.finish(), workload.output()) == (3, "serving\ndrained\n")
    assert sum(each.steps for each in bundles()) >= 4
    assert "profiler-failed" in {code for each in bundles() for code in each.codes}


@pytest.mark.thorough(after=1)
@pytest.mark.parametrize(("number", "options"), [(signal.SIGKILL, ["--on-demand"]), (signal.SIGSTOP, [])], ids=str)
def test_a_process_that_starts_while_nsys_is_dead_or_hung_is_unharmed(start, number, options):
    script = "trap 'steps count 2 4; exit $?' USR1; echo ready; while :; do sleep 0.1; done"
    with start(script, *options) as workload:
        workload.await_output("ready")
        (daemon,) = pids_of("daemon", descendants(agent := int(workload.inspect("Pid"))))
        os.kill(daemon, number)
        eventually(lambda: not list(Path(f"/proc/{agent}/cwd").glob("target-*")))
        call("docker", "kill", "--signal=USR1", workload.name)
        workload.await_output("done")
        if number == signal.SIGSTOP:
            os.kill(daemon, signal.SIGCONT)
        assert (workload.finish(), call("docker", "logs", workload.name).stderr) == (4, "")
    assert "profiler-failed" in {code for each in bundles() for code in each.codes}


@pytest.mark.parametrize(("failures", "code", "count"), [(1, 0, 3), (2, 125, 0)])
def test_an_nsys_that_loses_its_daemon_as_it_starts_gets_one_more_try(nsys, steps, failures, code, count):
    tries = Path("tries").absolute()
    fail = f"echo >>{tries}; [ $(wc -l <{tries}) -le {failures} ] && echo 'Connection to Agent lost.' && exit 1"
    manual.script("flaky/nsys", f'case $* in *--session-new=*) {fail} ;; esac\nexec {nsys.program} "$@"')
    Path("linux-host").mkdir()
    Path("linux-host/QdstrmImporter").symlink_to(nsys.importer)
    assert sidecar("run", "--nsys", "flaky/nsys", "--", steps, "count", "3").returncode == code
    assert (tries.read_text(), only_bundle().steps) == ("\n\n", count)


@pytest.mark.thorough(after=1)
def test_a_hung_nsys_is_given_up_within_the_grace_period(start):
    with start("exec steps serve") as workload:
        workload.await_output("serving")
        workload.signal("daemon", signal.SIGSTOP)
        call("docker", "stop", workload.name)
        assert (workload.finish(), workload.output()) == (3, "serving\ndrained\n")
    assert "stopped responding" in str(only_bundle().summary["findings"])


@pytest.mark.thorough(after=1)
@pytest.mark.parametrize("way", WAYS[:2])
@pytest.mark.parametrize("finder", [["reports", "list"], ["run", "--out", "other", "--", "true"]], ids=["list", "run"])
def test_what_a_killed_sidecar_left_is_delivered_later(project, image, way, finder):
    with Workload(way, project, image, "steps count 4; exec steps serve") as workload:
        workload.await_output("serving")
        workload.live.process.kill()
        call("docker", "stop", workload.name)
        assert workload.inspect("ExitCode") == "3"
    sidecar(*finder)
    (bundle,) = eventually(bundles)
    assert (bundle.steps > 4, bundle.manifest["exit_code"]) == (True, 3)


def test_what_a_killed_collector_left_is_delivered_by_the_next(project, image, own_image):
    with Workload("override", project, image, "steps count 4; exec steps serve") as workload:
        workload.await_output("serving")
        workload.live.process.kill()
    call("docker", "compose", "kill", "gpu-sidecar")
    call("docker", "stop", workload.name)
    assert (workload.inspect("ExitCode"), bundles()) == ("3", [])
    call("docker", "compose", "up", "-d", "gpu-sidecar")
    assert eventually(bundles)[0].manifest["exit_code"] == 3


@pytest.fixture
def own_engine(docker, monkeypatch):
    """Start a second engine of tests/lab/docker, with the first one's programs."""
    first = Path(os.environ.get("DOCKER_CONFIG", "/none")).parent
    if not (first / "bin/dockerd").exists():
        lacking("the engine is not that of tests/lab/docker")
    with tempfile.TemporaryDirectory(dir="/tmp") as lab:  # Its sockets need a short path.
        for name in ("bin", "config"):
            Path(lab, name).symlink_to(first / name)
        monkeypatch.setenv("DOCKER_LAB", lab)
        monkeypatch.setenv("DOCKER_HOST", f"unix://{lab}/docker.sock")
        yield lambda verb: call(REPOSITORY / "tests/lab/docker", verb).check_returncode()
        call("docker", "rm", "--force", "server")
        call(REPOSITORY / "tests/lab/docker", "down")
        call("umount", "--lazy", f"{lab}/run/netns/default")


@pytest.mark.thorough
def test_the_supervisor_outlives_a_restart_of_the_engine(image_files, own_engine):
    own_engine("up")
    run = ["docker", "run", "-d", "--name=server", "--restart=always", "--network=none"]
    assert sidecar("run", "--", *run, images.build("docker", image_files), "steps", "serve").returncode == 0
    for starts, ending in enumerate((lambda: own_engine("down"), lambda: call("docker", "stop", "server")), 1):
        eventually(lambda starts=starts: call("docker", "logs", "server").stdout.count("serving") == starts)
        ending()
        eventually(lambda starts=starts: len(bundles()) == starts)
        time.sleep(4 if starts == 1 else 0)  # This is longer than a container's own restart may take.
        own_engine("up")
    assert [(each.manifest["exit_code"], each.steps > 0) for each in bundles()] == [(3, True)] * 2


@pytest.mark.thorough
def test_a_run_on_a_second_engine_keeps_the_mounts_of_a_container_that_is_stopped_on_the_first(
    image, image_files, container_name, request
):
    sidecar("run", "--", "docker", "run", "--name", container_name, "--network=none", image, "steps", "count", "2")
    first = {"DOCKER_HOST": os.environ["DOCKER_HOST"]}
    request.getfixturevalue("own_engine")("up")
    other = ["docker", "run", "--rm", "--network=none", images.build("docker", image_files), "steps", "count", "2"]
    assert sidecar("run", "--", *other).returncode == 0
    again = call("docker", "start", "--attach", container_name, env=first)
    call("docker", "rm", container_name, env=first)
    assert again.returncode == 0, again.stderr


@pytest.mark.parametrize("options", [[], ["--duration", "1m"]], ids=["whole", "window"])
def test_a_killed_agent_leaves_no_orphan(steps, options):
    with Live(*SIDECAR, "run", *options, "--", steps, "count", "300") as live:
        family = eventually(
            lambda: (found := descendants(live.process.pid)) and f"{steps} count 300 " in found.values() and found
        )
        (daemon,) = pids_of("daemon", family)
        home = next(
            each for each in Path(f"/proc/{daemon}/environ").read_text().split("\0") if each.startswith("HOME=")
        )
        os.kill(pids_of("agent", family)[0], signal.SIGKILL)
        live.finish()
        live.expect("done")
    eventually(lambda: not marked(home), 5)
    assert "killed-before-finalize" in only_bundle().codes


@pytest.mark.thorough(after=1)
@pytest.mark.parametrize("options", [[], ["--duration", "1m"]], ids=["whole", "window"])
def test_on_full_scratch_recording_stops_and_the_workload_goes_on(project, image, small_disk, use_own_cache, options):
    disk = use_own_cache(small_disk("400m"))
    with Workload("docker", project, image, "steps count 5; exec steps serve", *options) as workload:
        workload.await_output("serving")
        (disk / "filler").write_bytes(bytes(310 << 20))
        eventually(lambda: list(disk.rglob("report.qdstrm")) or bundles())
        call("docker", "stop", workload.name)
        assert (workload.finish(), workload.output()) == (3, "done\nserving\ndrained\n")
    assert (only_bundle().steps >= 5, "window-cut-short" in only_bundle().codes) == (True, True)


@pytest.mark.parametrize("options", [[], ["--duration", "1m"]], ids=["whole", "window"])
def test_a_process_that_starts_on_a_full_disk_is_unharmed(steps, small_disk, use_own_cache, options):
    disk = use_own_cache(small_disk("400m"))
    # The agent must not see the disk on its way to full, or it ends the recording in good time.
    unseen = f"kill -STOP $PPID; cat /dev/zero >{disk}/filler; kill -CONT $PPID"
    fill = f"{unseen}; while [ -e $GPU_SIDECAR_NSYS ]; do sleep 0.01; done"
    script = f"{steps} count 2; {fill}; {steps} count 1 6; code=$?; sleep 2; rm {disk}/filler; sleep 1; exit $code"
    assert sidecar("run", *options, "--", "sh", "-c", script).returncode == 6
    codes = {code for each in bundles() for code in each.codes}
    assert ("profiler-failed" in codes, "killed-before-finalize" in codes) == (True, False)
    assert sum(each.steps for each in bundles()) == 2


@pytest.mark.thorough(after=1)
@pytest.mark.parametrize("options", [[], ["--duration", "1m"]], ids=["whole", "window"])
def test_a_disk_that_fills_while_the_agent_watches_costs_neither_a_process_nor_the_earlier_steps(
    steps, small_disk, use_own_cache, options
):
    """The agent may end the recording in good time, or too late for nsys to save it, or not see the disk fill."""
    disk = use_own_cache(small_disk("400m"))
    fill = f"cat /dev/zero >{disk}/filler 2>/dev/null"
    script = f"{steps} count 2; {fill}; {steps} count 1 6 2>said; code=$?; sleep 1; rm {disk}/filler; exit $code"
    assert sidecar("run", *options, "--", "sh", "-c", script).returncode == 6
    codes = {code for each in bundles() for code in each.codes}
    assert (Path("said").read_text(), sum(each.steps for each in bundles()) in (2, 3)) == ("", True)
    assert codes & {"window-cut-short", "profiler-failed"} and "killed-before-finalize" not in codes


def test_when_the_destination_fills_the_raw_files_wait_for_room(steps, small_disk):
    disk = small_disk("1m")
    result = sidecar("run", "--out", disk, "--", "sh", "-c", f"{steps} count 6; cat /dev/zero >{disk}/filler; true")
    assert ("done" in result.stdout, "raw files are kept in" in result.stderr, result.returncode) == (True, True, 125)
    assert os.listdir(disk) == ["filler"]
    (disk / "filler").unlink()
    eventually(lambda: sidecar("reports", "list") and bundles(disk))
    assert only_bundle(disk).steps == 6


def test_when_the_analysis_fails_the_raw_bundle_is_delivered(steps, use_own_cache):
    # With the shared cache, this broken sidecar would also deliver the runs that other tests have abandoned.
    use_own_cache()
    Path("broken").mkdir()
    Path("broken/adbc_driver_sqlite.py").write_text("raise MemoryError")
    result = sidecar(
        "run",
        "--",
        steps,
        "count",
        "1",
        "4",
        env={"PYTHONPATH": f"{os.path.abspath('broken')}:{os.environ['PYTHONPATH']}"},
    )
    assert (result.returncode, "report-unreadable" in only_bundle().codes) == (4, True)
    assert sidecar("report", only_bundle().path).stdout.count("step") == 1


def test_scratch_may_hold_anything(steps, use_own_cache):
    use_own_cache()
    Path("outside").mkdir()
    Path("outside/private").write_text("private words")
    script = f"""
import glob, os, subprocess
subprocess.run(["{steps}", "count", "2"])
outside = os.path.abspath("outside")
root = open(f"/proc/{{os.getppid()}}/cmdline").read().split("\\0")[4]
os.chdir(root + "/scratch")
(own,) = glob.glob("capture-*")
for number in range(500):
    os.mkdir(f"capture-9{{number}} \\n$(x)")
os.symlink(outside, "capture-link"), os.symlink(outside, own + "/window-1")
os.symlink(outside + "/private", own + "/sensors.old"), os.mkfifo(own + "/report.ncu-rep")
with open("capture-90 \\n$(x)/report.qdstrm", "wb") as hole:
    hole.truncate(1 << 40)
for _ in range(1500):
    os.mkdir("d"), os.chdir("d")
"""
    assert sidecar("run", "--", "python3", "-c", script).returncode == 0
    assert sorted(each.steps for each in bundles()) == [0, 2]
    assert [path.name for path in Path("outside").iterdir()] == ["private"]
    assert not [path for path in Path("profiles").glob("*/*") if b"private words" in path.read_bytes()]
    assert not list((cache.root() / "runs").iterdir())


@pytest.mark.thorough
def test_twenty_runs_at_once_into_one_folder(steps):
    quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    runs = [subprocess.Popen([*SIDECAR, "run", "--", steps, "count", str(count)], **quiet) for count in range(1, 21)]
    assert [run.wait() for run in runs] == [0] * 20
    assert sorted(each.steps for each in bundles()) == list(range(1, 21))
