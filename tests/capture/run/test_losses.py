"""Test that what a trace loses is told, and that our own failures keep the workload's exit code."""

import json
import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.conftest import RELEASED
from tests.support.command import SIDECAR, Live, bundles, call, descendants, eventually, exported, only_bundle, sidecar
from tests.support.faults import pids_of
from tests.support.shared_files import OFFLINE

POOL = """
import multiprocessing, nvtx, sys, time
def work(_):
    with nvtx.annotate("work"):
        time.sleep(float(sys.argv[1]))
if sys.argv[2:]:
    nvtx.push_range("main")
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.map(work, [0])
"""


@pytest.fixture
def own_cache(nsys, use_own_cache):
    return use_own_cache()


def messages(bundle):
    return " ".join(each["message"] for each in bundle.summary["findings"])


def test_a_job_in_the_background_of_a_subshell_is_told_of(steps):
    sidecar(
        "run",
        "--",
        "sh",
        "-c",
        f"({steps} serve >out; true) >&- 2>&- & echo $! >job; until [ -s out ]; do sleep 0.1; done",
    )
    for pid in descendants(int(Path("job").read_text())):
        os.kill(pid, signal.SIGKILL)
    assert "steps still ran" in messages(only_bundle())


@pytest.mark.parametrize("seconds", ["0", "1"])
@pytest.mark.parametrize(("first", "code"), [([], "ended-abruptly"), (["first"], "forks-not-traced")])
def test_workers_whose_ranges_may_be_lost_are_told_of(nsys, seconds, first, code):
    sidecar("run", "--", sys.executable, "-c", POOL, seconds, *first)
    assert only_bundle().codes == {"no-cuda-data", code}


def test_a_fork_that_marks_nothing_is_no_loss(nsys):
    script = "import nvtx, os; nvtx.mark('main'); os.wait() if os.fork() else os._exit(0)"
    sidecar("run", "--", sys.executable, "-c", script)
    assert only_bundle().codes == {"no-cuda-data"}


@pytest.mark.parametrize("options", [[], ["--mode=live", "--duration=1m"]], ids=str)
def test_a_child_with_a_cleared_environment_is_told_of(steps, options):
    sidecar("run", *options, "--", "sh", "-c", f"{steps} count 2; env -i {steps} count 60; true")
    assert (only_bundle().steps, "steps started with a cleared" in messages(only_bundle())) == (2, True)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSEGV, signal.SIGHUP], ids=str)
def test_a_process_that_is_killed_keeps_its_ranges(steps, number):
    feed = f"seq 50; until [ $(wc -l <said) = 50 ]; do sleep 0.1; done; sleep 1; kill -{number:d} $(cat pid)"
    script = f"({feed}) | sh -c 'echo $$ >pid; exec {steps} chat >>said'"
    Path("said").touch()
    sidecar("run", "--", "sh", "-c", script)
    assert only_bundle().steps == 50
    assert "ended-abruptly" in only_bundle().codes


def test_a_signal_to_every_process_of_the_job_as_slurm_sends_it_leaves_a_report(steps):
    with Live(*SIDECAR, "run", "--", "sh", "-c", f"{steps} count 20; exec {steps} serve") as live:
        live.expect("serving")
        for pid in descendants(live.process.pid):
            os.kill(pid, signal.SIGTERM)
        assert live.finish() == 3
    assert (only_bundle().steps >= 20, "profiler-failed" in only_bundle().codes) == (True, False)


# The agent removes a link when nsys hangs. A process that has the real path is like one that came just before that.
PAST_THE_LINK = "export GPU_SIDECAR_NSYS=$(realpath $GPU_SIDECAR_NSYS)"


def is_loading_nsys(live, command):
    pids = [pid for pid, words in descendants(live.process.pid).items() if words.strip() == command]
    return any("libToolsInjection64" in Path(f"/proc/{pid}/maps").read_text() for pid in pids)


@pytest.mark.thorough
def test_a_process_that_starts_just_as_nsys_hangs_runs_untraced_and_hears_nothing_of_it(steps):
    script = f"{steps} count 5; {PAST_THE_LINK}; echo idle; read _; {steps} count 1 2>said; echo code $?; read _"
    with Live(*SIDECAR, "run", "--", "sh", "-c", script, terminal=True) as live:
        live.expect("idle")
        (daemon,) = pids_of("daemon", descendants(live.process.pid))
        os.kill(daemon, signal.SIGSTOP)
        live.type("\n")
        live.expect("code 0")
        os.kill(daemon, signal.SIGCONT)
        live.type("\n")
        assert live.finish() == 0
    assert (Path("said").read_text(), only_bundle().steps) == ("", 5)
    assert only_bundle().codes == {"no-cuda-data", "profiler-failed"}


def test_a_second_ctrl_c_skips_the_analysis_and_keeps_the_raw_files(steps):
    script = f"{steps} count 5; {PAST_THE_LINK}; echo idle; read _; {steps} serve"
    with Live(*SIDECAR, "run", "--", "sh", "-c", script, terminal=True) as live:
        live.expect("idle")
        (daemon,) = pids_of("daemon", descendants(live.process.pid))
        os.kill(daemon, signal.SIGSTOP)  # This stands for a long saving.
        live.type("\n")
        eventually(lambda: is_loading_nsys(live, f"{steps} serve"))  # It now waits for the daemon.
        live.type("\x03")
        live.expect("the profiler is saving")
        live.type("\x03")
        live.expect("analysis will be skipped")
        os.kill(daemon, signal.SIGCONT)
        assert live.finish() in (130, -signal.SIGINT)
    raw = only_bundle().path
    assert (f"sidecar report {raw.absolute()}" in live.text, (raw / "report.qdstrm").exists()) == (True, True)
    assert json.loads(sidecar("report", raw, "--json").stdout)["ranges"][0]["count"] == 5


def test_windows_that_are_skipped_until_the_end_are_told_of(steps):
    options = ("--mode=live", "--every=0.3s", "--duration=0.1s", "--delay=0.5s")
    with Live(*SIDECAR, "run", *options, "--", "sh", "-c", f"echo started; {steps} count 300; touch ended") as live:
        live.expect("started")
        os.kill(live.process.pid, signal.SIGSTOP)
        eventually(Path("ended").exists)
        call("sleep", "0.5")
        os.kill(live.process.pid, signal.SIGCONT)
        live.finish()
    assert "after this one were skipped" in messages(bundles()[-1])


def test_an_ignored_sigpipe_stays_ignored_and_a_full_standard_error_keeps_the_code(nsys):
    script = 'trap "" PIPE; "$@" sh -c "kill -PIPE \\$\\$; exit 7" 2>/dev/full; echo $?'
    assert call("sh", "-c", script, "sh", *SIDECAR, "run", "--").stdout == "7\n"


def test_a_deleted_cache_is_named_and_the_workload_sees_nothing(own_cache, steps):
    with Live(
        *SIDECAR, "run", "--", "sh", "-c", f"{steps} count 1; until [ -e go ]; do sleep 0.1; done; exit 7"
    ) as live:
        live.expect("done")
        shutil.rmtree(own_cache)
        Path("go").touch()
        assert live.finish() == 125
    assert "was deleted while the workload ran" in live.text and "exited with code 7" in live.text


def test_a_full_destination_prints_the_code_and_three_lists_at_once_all_wait_for_the_bundle(
    own_cache, steps, small_disk
):
    out = small_disk("2M")
    script = f"{steps} count 1; head -c 3000000 /dev/zero >{out}/filler; exit 7"
    result = sidecar("run", "--out", out, "--", "sh", "-c", script)
    assert (result.returncode, "exited with code 7" in result.stderr) == (125, True)
    (out / "filler").unlink()
    with ThreadPoolExecutor() as pool:
        listed = pool.map(lambda _: json.loads(sidecar("reports", "list", "--json").stdout)["bundles"], range(3))
    assert [[each["exit_code"] for each in found] for found in listed] == [[7]] * 3


def test_sigterm_while_we_deliver_exits_143(own_cache, steps):
    with Live(*SIDECAR, "run", "--", steps, "count", "1", "7") as live:
        eventually(lambda: list(Path("profiles").glob(".*.part")) or list(Path("profiles").glob("*/manifest.json")))
        live.process.terminate()
        assert (live.finish(), "exited with code 7" in live.text) == (143, True)


def test_a_kill_of_the_whole_job_leaves_no_nsys(own_cache, steps):
    with Live(*SIDECAR, "run", "--on-demand", "--", steps, "serve") as live:
        live.expect("serving")
        (daemon,) = pids_of("daemon", descendants(live.process.pid))
    eventually(lambda: not Path(f"/proc/{daemon}/exe").exists())


def test_a_bundle_that_was_copied_into_a_folder_with_a_latin_1_name_is_listed_and_fetched(monkeypatch):
    monkeypatch.setenv("SIDECAR_CACHE", os.path.abspath("cache"))
    folder = Path(os.fsdecode(b"caf\xe9"))
    name = json.loads((RELEASED / "bundles/failed/manifest.json").read_text())["id"]
    shutil.copytree(RELEASED / "bundles/failed", folder / name)
    (entry,) = json.loads(sidecar("reports", "list", folder, "--json").stdout)["bundles"]
    assert Path(entry["place"]) == (folder / name).absolute()
    for number, words in enumerate(([name], [name, folder], [entry["place"]])):
        assert sidecar("reports", "get", *words, "--out", f"out/{number}").returncode == 0
        assert Path(f"out/{number}", name, "manifest.json").exists()


def test_a_current_summary_needs_no_nsight_and_the_stores_tar_is_read(steps):
    sidecar("run", "--", steps, "count", "3")
    bare = OFFLINE | {"SIDECAR_CACHE": os.path.abspath("empty")}
    assert json.loads(sidecar("report", only_bundle().path, "--json", env=bare).stdout) == only_bundle().summary
    (tar,) = RELEASED.glob("store/*/*.tar")
    assert json.loads(sidecar("report", tar, "--json").stdout)["gpu"]["kernel_count"] == 420


def test_a_payload_with_an_unknown_string_handle_costs_no_events(compile_c):
    """JAX makes these. nsys's importer fails on one, and drops the events that follow it, kernels too."""
    sidecar("run", "--", compile_c("unknown_handle.c"))
    assert (only_bundle().steps, only_bundle().codes) == (30, {"no-cuda-data"})


@pytest.mark.thorough(after=1)
@pytest.mark.parametrize(("count", "ending"), [(5000, ["kill"]), (1_100_000, [])], ids=["killed", "fast"])
def test_the_real_nsys_imports_every_call_that_the_escort_hands_it(nsys, compile_c, count, ending):
    """Records that two threads handed to nsys were shuffled, and it refused the whole recording."""
    sidecar("run", "--duration=all", "--", compile_c("fast_calls.c", "-rdynamic"), count, *ending)
    assert "import-failed" not in only_bundle().codes
    with exported(nsys, only_bundle()) as database:
        assert database.execute("SELECT count(*) FROM CUPTI_ACTIVITY_KIND_RUNTIME").fetchone() == (count,)


def test_nsys_lists_no_process_but_the_workloads(nsys, steps):
    """On a busy machine an id can go from one stranger to another, and the import then fails."""
    sidecar("run", "--duration=0.5s", "--delay=0.5s", "--stop", "--", steps, "serve")
    with exported(nsys, only_bundle()) as database:
        listed = dict(database.execute("SELECT pid, name FROM PROCESSES"))
    assert (os.getpid() in listed, any(name.endswith("steps") for name in listed.values())) == (False, True)
