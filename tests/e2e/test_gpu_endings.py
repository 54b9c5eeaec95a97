"""Stop, kill and crash programs on a real GPU, and hold their reports against what they really did."""

import pytest

from tests.support.command import SIDECAR, Live, only_bundle, sidecar
from tests.support.gpu import MARKS, step_times

pytestmark = MARKS
MODES = {"trace": [], "live": ["--mode=live", "--duration=5m"]}


@pytest.mark.parametrize("way", ["_exit", "abort", "term", "kill"])
def test_a_worker_that_is_idle_when_it_ends_abruptly_keeps_every_kernel(programs, way):
    script = f"{programs['endings']} return; {programs['endings']} {way} 1; true"
    assert sidecar("run", "--", "sh", "-c", script).returncode == 0
    assert (only_bundle().summary["gpu"]["kernel_count"], only_bundle().codes) == (100, {"ended-abruptly"})


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("way", ["_exit", "crash", "kill"])
def test_a_training_run_that_ends_abruptly_lacks_at_most_its_last_second(endless, mode, way):
    times = step_times(sidecar("run", *MODES[mode], "--", *endless, "250", way).stdout)
    assert sum(time < times[-1] - 1 for time in times) <= only_bundle().summary["steps"]["count"] <= 250


def test_a_clean_exit_keeps_every_step(endless):
    sidecar("run", "--", *endless, "60")
    assert (only_bundle().summary["steps"]["count"], only_bundle().codes) == (60, set())


def test_a_training_run_gets_its_answer_while_it_goes_on(endless):
    with Live(*SIDECAR, "run", "--", *endless) as live:
        live.expect("the workload goes on")
        live.process.terminate()
        assert live.finish() in (143, -15)
    assert (only_bundle().summary["steps"]["count"] > 100, only_bundle().codes) == (True, {"recorded-enough"})


@pytest.mark.parametrize("first", [20, 900])
def test_the_steps_that_are_asked_for_are_the_ones_reported(endless, first):
    result = sidecar("run", f"--steps={first}-{first + 20}", "--stop", "--", *endless)
    assert (result.returncode, only_bundle().summary["steps"]["count"], only_bundle().codes) == (0, 21, set())


@pytest.mark.parametrize("work", ["launches", "streams"])
def test_counts_are_exact_under_two_busy_threads(programs, work):
    result = sidecar("run", "--duration=all", "--", programs["busy_threads"], work, "2")
    assert (result.returncode, only_bundle().summary["gpu"]["kernel_count"]) == (0, int(result.stdout))


@pytest.mark.parametrize("work", ["launches", "graphs", "streams", "waits"])
def test_two_busy_threads_outlive_the_end_of_the_recording(programs, work):
    assert sidecar("run", "--steps=3", "--", programs["busy_threads"], work, "6").returncode == 0
    assert "profiler-failed" not in only_bundle().codes
