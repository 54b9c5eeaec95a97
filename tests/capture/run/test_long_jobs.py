"""Test that a long job is recorded only until there is enough, and that its disk and memory stay its own."""

import sys
from pathlib import Path

import pytest

from sidecar.report.analysis.opening import Opener
from tests.support import images
from tests.support.command import SIDECAR, Live, bundles, call, exported, only_bundle, sidecar

GOES_ON = "the workload goes on"


@pytest.fixture(scope="module")
def burst(compile_c):
    return compile_c("burst.c", "-O2")


def test_the_answer_comes_while_the_job_runs_and_again_at_its_end(burst):
    script = f"{burst} 1500000 2000; until [ -e end ]; do sleep 0.1; done; exit 7"
    with Live(*SIDECAR, "run", "--", "sh", "-c", script) as live:
        live.expect(GOES_ON)
        bundle = only_bundle()
        Path("end").touch()
        assert live.finish() == 7
    assert (live.text.count("Bundle: "), len(bundles())) == (2, 1)
    assert (bundle.codes, 400 < bundle.steps < 800) == ({"no-cuda-data", "recorded-enough"}, True)
    assert bundle.ranges["step/operator"]["count"] > (bundle.steps - 1) * 999


@pytest.mark.thorough
def test_duration_all_records_the_whole_of_it(burst):
    assert sidecar("run", "--duration=all", "--", burst, "1300000", "1000").returncode == 0
    assert (only_bundle().steps, only_bundle().codes) == (1300, {"no-cuda-data"})


@pytest.mark.parametrize("options", [["--steps=20-30"], ["--duration=2s"], ["--mode=live", "--duration=2s"]], ids=str)
def test_stop_ends_a_job_and_all_its_processes_once_it_is_recorded(steps, options):
    result = sidecar("run", *options, "--stop", "--", "sh", "-c", f"{steps} serve; sleep 1000")
    assert (result.returncode, result.stdout, only_bundle().steps >= 20) == (0, "serving\ndrained\n", True)


@pytest.mark.parametrize("mode", ["trace", "live"])
def test_stop_does_not_end_a_job_whose_start_outlasts_the_duration(steps, mode):
    script = f"sleep 1; {steps} serve; sleep 1000"
    result = sidecar("run", f"--mode={mode}", "--duration=0.5s", "--stop", "--", "sh", "-c", script)
    assert (result.returncode, result.stdout, only_bundle().steps > 0) == (0, "serving\ndrained\n", True)


NUMBERED = """
import itertools, nvtx, time
for step in itertools.count(1):
    with nvtx.annotate(f"step {step}"):
        for _ in range(50):
            nvtx.mark("work")
        time.sleep(0.0005)
"""


@pytest.mark.thorough
def test_the_steps_that_were_skipped_before_late_ones_are_counted_exactly(nsys):
    sidecar("run", "--steps=12000-12010", "--stop", "--", sys.executable, "-c", NUMBERED)
    coverage = only_bundle().manifest["coverage"]
    trace = Opener().open(only_bundle().path).contents.trace
    is_covered = trace.ranges.start >= coverage["since_ns"] - trace.epoch_ns
    first = trace.ranges.label[is_covered][trace.ranges.start[is_covered].argmin()]
    assert trace.labels[first].name == f"step {coverage['steps']['skipped'] + 1}"


def test_steps_and_stop_work_in_a_container(image):
    result = sidecar(
        "run", "--steps=50", "--stop", "--", "docker", "run", "--rm", "--network=none", image, "steps", "serve"
    )
    assert (result.returncode, only_bundle().steps >= 50) == (0, True)


@pytest.mark.parametrize("ranges", ["2000000", "400000000"])
@pytest.mark.thorough(after=1)
def test_a_burst_in_a_small_container_is_not_killed(docker, image_files, burst, ranges):
    image = images.build(docker, image_files | {"/bin/burst": burst})
    result = sidecar("run", "--", "docker", "run", "--rm", "--network=none", "-m", "300m", image, "burst", ranges)
    assert (result.returncode, result.stdout) == (0, "done\n"), result.stderr
    memory = only_bundle().summary["resources"]
    assert (memory["workload_max_bytes"] or 0) < 20e6 < memory["profiler_max_bytes"] < 200e6
    assert only_bundle().steps > 50


def test_the_job_keeps_three_quarters_of_the_free_disk_for_its_checkpoint(burst, small_disk, use_own_cache):
    disk = use_own_cache(small_disk("400m"))
    script = f"{burst} 3000000 && head -c 290000000 /dev/zero >{disk}/checkpoint"
    assert sidecar("run", "--duration=all", "--", "sh", "-c", script).returncode == 0
    assert ("window-cut-short" in only_bundle().codes, only_bundle().steps > 50) == (True, True)


def test_nsys_own_report_holds_no_argument_of_any_process(nsys):
    script = "import nvtx, time; nvtx.mark('a'); time.sleep(0.3)"
    sidecar("run", "--", "sh", "-c", '"$0" -c "$1" --token hunter2hunter2; true', sys.executable, script)
    with exported(nsys, only_bundle()):
        assert call("grep", "-rl", "hunter2", "export.sqlite", "profiles").stdout == ""
