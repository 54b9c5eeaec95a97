"""Test the ranked causes, on simulated programs with one fault each and on real recordings."""

import io
import json
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sidecar.core.bundle.manifest import as_json
from sidecar.report.analysis.opening import Opener
from sidecar.report.render.exports import markdown, perfetto
from sidecar.report.render.page import report_page
from tests.conftest import FIXTURES
from tests.support.command import sidecar
from tests.support.exports import Export, by_path, summarise
from tests.support.program import ALL_REDUCE, PAGEABLE, SLOW_GEMM, TO_DEVICE, TO_HOST, Program, shares, trained
from tests.support.readings import with_readings

HEALTHY_NS = 8_493_000


def read_each(program, _):
    for _ in range(300):
        program.launch("argmax", 2)
        program.item()


def load_slowly(program, _):
    program.item()
    program.sleep(30_000)


def empty_cache(program, _):
    program.wait("cudaFree_v3020", more=4000)
    program.call("cudaMalloc_v3020", 2000)


def checkpoint(program, step):
    for _ in range(20 * (step % 10 == 7)):
        program.copy(TO_HOST, 10**7, 1000, PAGEABLE)
        program.wait()
        program.sleep(5000)


def evaluate(program, step):
    for _ in range(30 * (step % 10 == 7)):
        program.forward()


def think(program, _):
    program.launch("first", 10)
    program.sleep(20_000)
    program.launch("second", 10)


FAULTS = {
    "input-wait": load_slowly,
    "host-sync": read_each,
    "allocation": empty_cache,
    "pageable-copy": lambda program, _: (program.copy(TO_DEVICE, 10**5, 9000, PAGEABLE), program.wait()),
    "copy": lambda program, _: program.copy(TO_HOST, 10**8, 9000),
    "communication": lambda program, _: program.launch(ALL_REDUCE, 9000),
    "periodic-stall": checkpoint,
    "periodic-stall, busy": evaluate,
    "unexplained": think,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_cause_comes_first_with_the_share_of_its_slowdown(fault):
    summary = trained(FAULTS[fault]).summary()
    first = summary["limits"][0]
    assert first["code"] == fault.partition(",")[0]
    assert first["share"] == pytest.approx(1 - HEALTHY_NS / summary["steps"]["mean_ns"], abs=0.08)
    assert summary["verdict"]["message"].startswith(first["message"])
    assert not [each for each in summary["limits"] if each["code"] == "gpu-busy" and "communic" in each["message"]]
    assert ALL_REDUCE not in summary["verdict"]["next"]


def test_a_busy_gpu_is_not_called_healthy():
    summary = trained(lambda program, _: program.item()).summary()
    assert "healthy" not in json.dumps(summary).replace("test_a_busy_gpu_is_not_called_healthy", "")
    assert summary["steps"]["busy_fraction"] > 0.98


def test_small_kernels_are_launch_bound_even_with_a_wait_in_each_step():
    summary = trained(lambda program, _: program.item(), us=2).summary()
    assert (summary["limits"][0]["code"], summary["limits"][0]["share"] > 0.5) == ("launch-bound", True)
    assert summary["steps"]["untraced_ns"] < 0.6 * summary["steps"]["mean_ns"]


def replaying(launch_us, host_us):
    program = Program()
    for _ in range(40):
        program.replay(20, 100, launch_us)
        program.item()
        program.sleep(host_us)
    return {limit["code"]: limit for limit in program.summary()["limits"]}


def test_a_slow_launch_of_a_traced_graph_is_not_blamed_on_the_wait_before_it():
    limits = replaying(launch_us=600, host_us=30)
    assert limits["launch-bound"]["share"] == pytest.approx(0.22, abs=0.03)
    assert "profiler's own overhead" in limits["launch-bound"]["message"]
    assert not any(limit["saving"] for limit in limits.values())


def test_a_pause_after_a_graph_is_the_hosts():
    limits = replaying(launch_us=30, host_us=600)
    assert limits["host-work"]["share"] + limits["host-sync"]["share"] == pytest.approx(0.24, abs=0.02)


@pytest.mark.parametrize(
    ("own_us", "own", "others", "code"),
    [(900, 70, 0, "memory-bound"), (900, 10, 80, "gpu-busy"), (100, 80, 80, "gpu-busy")],
    ids=["alone", "between its kernels", "within its samples"],
)
def test_the_traffic_of_another_process_does_not_make_this_one_memory_bound(own_us, own, others, code):
    program = Program()
    for step in range(40):
        program.now = step * 4000 + 10
        program.launch("small", own_us)
    reads = [own, others, others, others] * 40
    program.export.samples(10**6, {"DRAM Read Bandwidth": reads, "DRAM Write Bandwidth": [0] * len(reads)})
    assert shares(program.summary()).keys() & {"memory-bound", "gpu-busy"} == {code}


def test_the_gaps_after_a_wait_are_the_waits_if_the_host_could_have_been_ahead():
    def run(waits):
        program = Program()
        for _ in range(20):
            program.copy(TO_DEVICE, 1000, 2)
            for _ in range(200):
                program.launch("small", 2)
            program.launch("large", 3000)
            if waits:
                program.wait()
        return program.summary()

    free, waiting = run(False), run(True)
    assert (free["limits"][0]["code"], waiting["limits"][0]["code"]) == ("gpu-busy", "host-sync")
    slowdown = 1 - free["steps"]["mean_ns"] / waiting["steps"]["mean_ns"]
    assert shares(waiting)["host-sync"] == pytest.approx(slowdown, abs=0.05)


def test_a_gap_is_explained_when_another_stream_ends_it():
    program = Program()
    for _ in range(20):
        program.wait("cudaFree_v3020", more=5000)
        done, program.done, program.stream = program.done, program.now + 100, 8
        program.copy(TO_DEVICE, 10**6, 50)
        program.done, program.stream = done, 7
        program.forward()
    assert program.summary()["limits"][0]["code"] == "allocation"


@pytest.mark.parametrize(
    ("major", "name", "code"), [(9, "H100", "no-tensor-cores"), (6, "P100", ""), (7, "GTX 1660", "")]
)
def test_tensor_cores_are_missed_only_where_there_are_some(major, name, code):
    program = trained(gemm=SLOW_GEMM)
    program.export.tables["TARGET_INFO_GPU"][0] |= {"computeMajor": major, "name": name}
    assert program.summary()["limits"][0]["code"] == (code or "gpu-busy")


def test_a_copy_that_kernels_overlap_costs_nothing():
    program = trained()
    other = Program(program.export, tid=2, stream=8)
    other.now = program.done - 200_000
    for _ in range(20):
        other.copy(TO_HOST, 10**8, 9000)
    assert shares(program.summary())["copy"] < 0.01


def test_one_busy_gpu_among_idle_ones_is_judged_by_itself():
    program = trained()
    idle = Program(program.export, tid=2, device=1)
    idle.now = program.done - 250_000
    for _ in range(5):
        idle.launch("rare", 10)
        idle.sleep(50_000)
    summary = program.summary()
    assert (summary["judged_gpu"], summary["limits"][0]["code"]) == (0, "gpu-busy")
    assert [device["limits"][0]["code"] for device in summary["gpu"]["devices"]] == ["gpu-busy", "unexplained"]


def test_the_straggler_is_named_with_its_own_cause():
    export = Export()
    ranks = [Program(export, pid=at + 1, device=at) for at in range(2)]
    for _ in range(20):
        ranks[1].sleep(10_000)
        for rank in ranks:
            rank.train()
        together = max(rank.done for rank in ranks) + 1000
        for rank in ranks:
            rank.launch(ALL_REDUCE, together - rank.done)
            rank.wait()
    summary = export.summary()
    first = summary["limits"][0]
    assert (summary["judged_gpu"], first["code"], first["share"]) == (0, "straggler", pytest.approx(0.51, abs=0.02))
    assert "for GPU 1, which arrives last. There: The GPU waits 9.85 ms a step" in first["message"]
    assert shares(summary)["communication"] == pytest.approx(0.05, abs=0.01)


def test_a_backward_pass_counts_for_the_range_that_waits_for_it():
    export = Export()
    for at, name in enumerate(("detector", "tracker")):  # They run at the same time, and share PyTorch's thread.
        program = Program(export, tid=at + 1, stream=7 + at)
        program.sleep(3 * at)
        for _ in range(5):
            with program.range(name):
                program.forward(layers=10 + at)
                program.backward()
                program.launch("update", 10)
    summary = export.summary()
    assert by_path(summary, "kernel_count") == {"detector": 5 * 42, "tracker": 5 * 44}
    assert summary["backward"] == {"launches": 200, "without_owner": 0}


def test_a_backward_pass_with_two_possible_owners_counts_for_neither():
    program, other = Program(), Program(tid=2)
    other.export = program.export
    for each in (program, other):
        with each.range(f"model {each.tid}"):
            each.forward()
            each.backward() if each is program else each.sleep(10_000)
            each.launch("update", 10)
    summary = program.summary()
    assert by_path(summary, "kernel_count") == {"model 1": 22, "model 2": 22}
    assert summary["backward"] == {"launches": 20, "without_owner": 20}


def test_a_worker_thread_does_not_count_for_the_range_of_a_thread_that_sleeps():
    program = Program()
    with program.range("sleeping"):
        program.launch("k", 10)
        worker = Program(program.export, tid=2)
        worker.now = program.now
        worker.forward()
        program.sleep(10_000)
    assert by_path(program.summary(), "kernel_count") == {"sleeping": 1}


@pytest.mark.parametrize(("mhz", "reasons", "is_told"), [(1100, 0x20, True), (1900, 0x4, False), (1100, 0x2, False)])
def test_a_gpu_is_called_throttled_only_if_a_limit_holds_its_clock_well_down(mhz, reasons, is_told):
    state = {"memory_total": 80, "clock_mhz": mhz, "top_clock_mhz": 1980, "slowed_by": reasons}
    summary = with_readings(trained(), lambda at: {"gpus": {"GPU-abc0": state | {"memory": min(at, 50)}}})
    told = ["GPU 0 ran at 1,100 of its 1,980 MHz, held down by its temperature."]
    assert [each.message for each in summary.findings] == told * is_told
    assert summary.gpu.devices[0].memory_used_max_bytes == 50


def test_pauses_under_a_used_up_cpu_quota_are_not_blamed_on_a_line():
    program = trained(lambda program, step: step % 7 == 3 and (program.wait(), program.sleep(60_000)))
    summary = with_readings(program, lambda at: {"cpu_quota": 0.5, "cpu_periods": at, "cpu_throttled": at})
    assert [each.code for each in summary.findings] == ["cpu-throttled"]
    assert "its CPU quota of 0.5 cores" in summary.limits[0].message


def test_fail_on_gates_on_a_cause():
    path = trained(read_each).export.save()
    results = [sidecar("report", path, "--fail-on", code) for code in ("host-sync", "copy", "slow")]
    assert [each.returncode for each in results] == [1, 0, 2]
    assert "OK: this capture does not show copy taking 10% of the time or more." in results[1].stderr
    empty = Export()
    empty.range("step", 0, 10)
    assert sidecar("report", empty.save(), "--fail-on", "copy").returncode == 124


def test_a_real_bundle_gives_the_cause_and_the_line_in_every_form(nsys):
    bundle = FIXTURES / "empty-cache"
    first_lines = sidecar("report", bundle, "--perfetto", "trace.json").stdout.splitlines()[:3]
    assert first_lines[0].startswith("14 steps of 36.6 ms")
    assert first_lines[1].endswith("train_images.py:51  [allocation]") and "empty_cache()" in first_lines[2]
    summary = summarise(bundle)
    assert [line["where"] for line in summary["python"]["lines"][:2]] == ["train_images.py:45", "train_images.py:43"]
    (call,) = (each for each in summary["limits"][0]["calls"] if each["name"] == "cudaFree")
    assert f"{call['longest_start_ns'] / 1e9:.6f} s" in sidecar("report", bundle, "--markdown").stdout
    with open("trace.json") as file:
        events = json.load(file)["traceEvents"]
    assert call["longest_start_ns"] / 1000 in [event["ts"] for event in events if event["name"] == "cudaFree"]


ACTIONS = st.sampled_from(
    [
        Program.train,
        Program.forward,
        Program.item,
        Program.wait,
        Program.backward,
        lambda p: p.sleep(5000),
        lambda p: p.call("cudaMalloc", 700),
        lambda p: p.call("cuModuleLoad", 9000),
        lambda p: p.launch(ALL_REDUCE, 900),
        lambda p: p.launch("instant", 0),
        lambda p: p.copy(TO_DEVICE, 10**7, 800, PAGEABLE),
        lambda p: p.copy(TO_HOST, 10**7, 800),
        lambda p: p.export.range("step", p.now * 1000, p.now * 1000 + 300_000, tid=p.tid),
        lambda p: vars(p).update(stream=15 - p.stream, done=0),
        lambda p: vars(p).update(tid=3 - p.tid),
        lambda p: vars(p).update(device=1 - p.device),
    ]
)


@settings(
    max_examples=int(os.environ.get("TESTS_EXAMPLES", "100")),
    derandomize="TESTS_EXAMPLES" not in os.environ,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@pytest.mark.filterwarnings("error::RuntimeWarning")  # numpy warns of a mean of nothing, and goes on with NaN.
@given(st.lists(st.tuples(st.lists(ACTIONS, max_size=6), st.integers(1, 8)), max_size=3))
def test_any_program_has_all_of_its_time_counted_once(loops):
    program = Program()
    for actions, turns in loops:
        for action in actions * turns:
            action(program)
    analysis = Opener().file(Path(program.export.save()))
    for device in analysis.summary.gpu.devices:
        assert not device.limits or sum(limit.share for limit in device.limits) == pytest.approx(1)
        assert all(0 <= (limit.saving or 0) <= 1 for limit in device.limits)
    assert as_json(analysis.summary) and report_page.render(analysis) and markdown.render(analysis.summary)
    perfetto.write(analysis.timeline, analysis.diagnoses, io.BytesIO())


@pytest.mark.parametrize("has_calls", [True, False])
def test_a_long_gap_is_never_blamed_on_launches(has_calls):
    program = trained(lambda program, _: (program.call("cuModuleLoad", 30_000), program.launch("compiled", 5)))
    if not has_calls:
        del program.export.tables["CUPTI_ACTIVITY_KIND_RUNTIME"]
    assert program.summary()["limits"][0]["code"] == ("compilation" if has_calls else "unexplained")


def test_a_load_with_no_compiler_in_sight_is_not_said_to_compile():
    program = trained(lambda program, _: (program.call("cuLibraryLoadData", 30_000), program.launch("ready", 5)))
    assert program.summary()["limits"][0]["message"].startswith("The program loads new kernels in ")


def test_the_gap_after_a_copy_in_the_start_up_is_still_counted():
    program = Program()
    program.copy(TO_DEVICE, 10**7, 800, PAGEABLE)
    program.wait()
    program.train()
    program.train()
    program.stream, program.done = 15 - program.stream, 0
    program.train()
    assert sum(limit["share"] for limit in program.summary()["limits"]) == pytest.approx(1)


@pytest.mark.parametrize(("threads", "is_told"), [(64, True), (4, False)])
def test_more_busy_threads_than_cores_are_told_of(threads, is_told):
    program = trained(lambda program, _: (program.wait(), program.sleep(20_000)))
    summary = with_readings(program, lambda _: {"busy_threads": threads, "cores": 4})
    assert [each.code for each in summary.findings] == ["too-many-threads"] * is_told


def test_the_small_launches_between_the_reads_of_each_item_count_for_those_reads():
    def score_each(program, _):
        for _ in range(100):
            for kernel in ("select", "compare", "reduce"):
                program.sleep(20)
                program.launch(kernel, 2)
            program.item()

    found = shares(trained(score_each).summary())
    assert (found["host-sync"] > 0.5, found.get("launch-bound", 0) < 0.02) == (True, True)
