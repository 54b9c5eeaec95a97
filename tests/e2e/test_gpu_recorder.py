"""Test mode live and --attach on a real GPU, which nothing else may be using."""

import importlib.util
import sys
from pathlib import Path

import pytest

from sidecar.core.host import driver
from sidecar.core.kit import cupti
from tests.conftest import WORKLOADS
from tests.support.command import SIDECAR, Live, bundles, call, eventually, only_bundle, sidecar
from tests.support.cuda import recorder_sources
from tests.support.gpu import BYTES_A_ROUND, MARKS, RUN, TRUTH, per_model

pytestmark = MARKS
WHOLE = ("run", "--strict", "--mode", "live", "--duration", "5m", "--")


@pytest.mark.parametrize("way", ["threads", "graphs"])
def test_kernel_counts_are_exact(gpu_image, way):
    result = sidecar(*WHOLE, *RUN, gpu_image, "three_models", way)
    assert result.returncode == 0, result.stderr
    assert per_model(only_bundle()) == TRUTH


def test_a_window_has_the_true_dram_traffic(programs):
    assert sidecar(*WHOLE, programs["three_models"], "threads", 3000).returncode == 0
    memory = only_bundle().summary["memory"]
    print(share := memory["dram_read_bytes"] / (3000 * BYTES_A_ROUND * memory["sampled_fraction"]))
    assert (share, memory["sampled_fraction"]) == (pytest.approx(1, abs=0.02), pytest.approx(1, abs=0.2))


def test_a_server_with_a_graph_keeps_its_tokens_through_many_windows():
    """The server exits if a token ever differs."""
    if not importlib.util.find_spec("torch"):
        pytest.skip("there is no PyTorch")
    server = ["sh", "-c", 'yes | "$0" "$1"', sys.executable, WORKLOADS / "graph_server.py"]
    with Live(*SIDECAR, "run", "--mode=live", "--delay=30s", "--every=2s", "--duration=0.3s", "--", *server) as live:
        eventually(lambda: len(bundles()) >= 20, 180)
        assert live.process.poll() is None
    summaries = [each.summary for each in bundles()[:20]]
    assert [(each["findings"], each["gpu"]["kernel_count"] > 0) for each in summaries] == [([], True)] * 20


@pytest.fixture(scope="module")
def fast_windows(programs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fast")
    assert not call("cc", "-O2", "-c", *recorder_sources(), cwd=folder).returncode
    sources = [WORKLOADS / "fast_windows.cu", *folder.glob("*.o")]
    assert not call("nvcc", "-arch=native", "-o", folder / "windows", *sources, "-ldl").returncode
    return lambda *words: call(
        folder / "windows", *words, cupti.choose(driver.cuda_version(), cupti.FOR_TRACING).program
    )


@pytest.mark.parametrize(
    ("work", "least"),
    [("launches", 1000), ("graphs", 1000), ("streams", 1000), ("modules", 500), ("long-loads", 200), ("waits", 20)],
)
def test_a_stream_of_windows_under_two_busy_threads_crashes_nothing(fast_windows, work, least):
    result = fast_windows(work, 75)  # Each window first watches for 50 ms for loads that it cannot see.
    assert (result.returncode, int(result.stdout or 0) > least) == (0, True), result


def test_the_first_window_crashes_no_process_that_is_building_graphs(fast_windows):
    """Without the recorder's hold on other threads, about one such process in five crashes."""
    assert [fast_windows("graphs", 0.001).returncode for _ in range(20)] == [0] * 20


def test_a_workload_that_has_filled_the_gpu_outlives_a_window():
    if not importlib.util.find_spec("torch"):
        pytest.skip("there is no PyTorch")
    script = """
import contextlib, os, time, torch
x, kept, count = torch.zeros(1, device="cuda", dtype=torch.int64).add_(0), [], 0
for bits in range(36, 19, -1):
    with contextlib.suppress(torch.OutOfMemoryError):
        while True: kept.append(torch.empty(1 << bits, dtype=torch.uint8, device="cuda"))
print("full", torch.cuda.mem_get_info(), flush=True)
while not os.path.exists("end"): x.add_(1); count += 1; time.sleep(0.001)
print("right", int(x) == count)
"""
    Path("full.py").write_text(script)
    with Live(*SIDECAR, "run", "--mode=live", "--", sys.executable, "full.py") as live:
        live.expect("full (")
        told = sidecar("capture", "full.py", "--duration=1s").stderr
        Path("end").touch()
        assert (live.finish(), "right True" in live.text) == (0, True), live.text
    assert "cannot start on a full one" in told or only_bundle().summary["gpu"]["kernel_count"], told


def test_attaching_records_a_running_program_and_leaves_it_running(programs):
    with Live(programs["three_models"], "threads", 10**6) as live:
        eventually(lambda: not sidecar("capture", "--attach", live.process.pid, "--duration=1s", "--strict").returncode)
        assert live.process.poll() is None
    assert bundles()[-1].summary["gpu"]["kernel_count"] > 100


def test_kernel_counts_equal_those_of_nsys():
    if not importlib.util.find_spec("transformers"):
        pytest.skip("there is no transformers")
    counts = []
    for mode in ("trace", "live"):
        options = ["--strict", f"--mode={mode}", "--duration=5m", f"--out={mode}", "--no-sample=dram"]
        result = sidecar("run", *options, "--", sys.executable, WORKLOADS / "chat_model.py", "8", input="a\nb\n")
        assert result.returncode == 0, result.stderr
        bundle = only_bundle(mode)
        counts.append((bundle.ranges["reply"]["kernel_count"], sorted(k["count"] for k in bundle.summary["kernels"])))
    print(counts)
    assert counts[0] == counts[1]


def test_it_gives_way_to_torch_profiler():
    if not importlib.util.find_spec("torch"):
        pytest.skip("there is no PyTorch")
    script = """
import torch
x = torch.ones(64, device="cuda")
for _ in range(100): x.add_(1)
with torch.profiler.profile() as profile:
    for _ in range(7): x.mul_(1)
    torch.cuda.synchronize()
print(sum(each.device_type == torch.profiler.DeviceType.CUDA for each in profile.events()), int(x[0]))
"""
    result = sidecar("run", "--mode=live", "--duration=5m", "--", sys.executable, "-c", script)
    assert (result.returncode, result.stdout) == (0, "7 101\n"), result.stderr
    assert "cupti-subscriber-conflict" in only_bundle().codes


def test_a_trigger_catches_the_line_of_a_stall():
    script = """import time
from sidecar.demo.three_models import Gpu
gpu = Gpu()
model, began = gpu.model(floats=1 << 25), time.monotonic()
while time.monotonic() - began < 3: model(10)
time.sleep(5)
"""
    Path("stall.py").write_text(script)
    result = sidecar("run", "--mode=live", "--trigger=idle", "--duration=1s", "--", sys.executable, "stall.py")
    print(result.stderr)
    assert (result.returncode, len(bundles()), "stall.py:6" in result.stderr) == (0, 1, True)


def test_attaching_to_a_container(gpu_image, container_name):
    with Live(
        *RUN,
        "--init",
        "--name",
        container_name,
        gpu_image,
        "sh",
        "-c",
        "while sleep 0.01; do echo; done | checked_server",
    ) as live:
        live.expect("tokens/s")
        result = sidecar("capture", "--attach", container_name, "--duration=1s", "--strict")
        assert (result.returncode, live.process.poll()) == (0, None), result.stderr
    assert only_bundle().summary["gpu"]["kernel_count"] > 100
