"""Test on recordings that are too large to ship or are not ours, from TESTS_SAMPLES or next to the checkout."""

from pathlib import Path

import pytest

from tests.support.exports import by_path, codes, summarise
from tests.support.shared_files import SAMPLES

pytestmark = [
    pytest.mark.skipif(not SAMPLES.is_dir(), reason="the samples are not here"),
    pytest.mark.usefixtures("nsys"),
]
MODELS = ("detector", "segmenter", "tracker")


@pytest.mark.thorough(after=3)
@pytest.mark.parametrize(
    ("name", "count", "ns"),
    [
        ("public/orin-nano-trt-2024.5.nsys-rep", 1786, 446_385_088),
        ("public/h100-2gpu-nvtx-2026.2.sqlite", 3442, 44_829_522),
        ("public/t4-nvtx-2025.3.sqlite", 3689, 1_131_742_684),
        ("public/v100-julia-2023.1.sqlite", 1, 2272),
        ("public/rtx3070-2020.3.ncu-rep", 1, 336_704),
        ("public/a10g-2023.1.ncu-rep", 4, 1_211_328),
        ("public/cc75-numba-details.csv", 1, 21_058_944),
        ("recorded/three-models-one-pass.ncu-rep", 21, 1_075_968),
    ],
)
def test_totals_with_no_false_alarm(name, count, ns):
    summary = summarise(SAMPLES / name)
    expected = {"steps-doubtful": "info"} if "h100" in name else {}  # It holds only the layers of a text encoder.
    assert (summary["gpu"]["kernel_count"], summary["gpu"]["kernel_ns"], codes(summary)) == (count, ns, expected)
    read = {"rtx3070": 40_114_816, "three": 1_409_345_024}.get(Path(name).name.partition("-")[0])
    assert summary["memory"]["dram_read_bytes"] == read
    if "orin" in name:
        assert (summary["gpu"]["graph_count"], summary["gpu"]["graph_ns"]) == (127, 2_104_041_376)


def test_three_models_with_their_memory_traffic():
    summary = summarise(SAMPLES / "recorded/three-models-memory.nsys-rep")
    assert [by_path(summary, "kernel_count")[model] for model in MODELS] == [7000, 11000, 3000]
    assert summary["verdict"]["kind"] == "memory-bound"
    assert [summary["memory"][f"dram_{way}_bytes"] for way in ("read", "write")] == pytest.approx(
        [1409e9] * 2, rel=0.02
    )


def test_unlike_models():
    summary = summarise(SAMPLES / "recorded/unlike-models.nsys-rep")
    assert [summary["memory"][f"dram_{way}_bytes"] for way in ("read", "write")] == pytest.approx(
        [536.9e9, 268.4e9], rel=0.02
    )
    assert by_path(summary, "dram_read_bytes")["reader"] == pytest.approx(536.9e9, rel=0.1)
    assert by_path(summary, "dram_write_bytes")["writer"] == pytest.approx(268.4e9, rel=0.1)


def test_chat():
    summary = summarise(SAMPLES / "recorded/chat.nsys-rep")
    assert (summary["gpu"]["kernel_count"], by_path(summary, "count")["reply"]) == (99_307, 3)
    assert (summary["verdict"]["kind"], codes(summary)) == ("launch-bound", {})


def test_the_full_set():
    (kernel,) = summarise(SAMPLES / "recorded/three-models-full.ncu-rep")["kernels"]
    assert "CPIStall" in {rule["name"] for rule in kernel["rules"]}
    roofline = kernel["counters"]["roofline"]  # Each of 2**24 floats takes one multiply-add.
    assert roofline["flops_per_s"] * kernel["total_ns"] / 1e9 == pytest.approx(2 * 2**24, rel=0.01)
    assert (roofline["precision"], kernel["counters"]["occupancy_fraction"]) == (
        "fp32",
        pytest.approx(0.698, abs=0.001),
    )


def test_text_files():
    assert summarise(SAMPLES / "public/orin-raw.csv")["gpu"]["kernel_count"] == 27
    assert codes(summarise(SAMPLES / "public/failed-k8s-dcgm.csv")) == {"counters-in-use": "error"}
    jetson = summarise(SAMPLES / "public/tegrastats-five-boards.log")["jetson"]
    assert (jetson["samples"], jetson["ram_used_max_bytes"]) == (5, 12575 << 20)


def test_a_real_backward_pass_counts_for_its_range():
    ranges = summarise(SAMPLES / "public/rtx3070ti-pytorch-steps.nsys-rep")["ranges"]
    for name, count, ns in (("Warm-up Step 2", 1978, 217_191_974), ("Backward", 6642, 760_790_753)):
        own = [each for each in ranges if each["path"][-1] == name]
        assert (sum(each["kernel_count"] for each in own), sum(each["kernel_ns"] for each in own)) == (count, ns)


def test_a_public_pytorch_trace():
    summary = summarise(SAMPLES / "public/v100-training.pt.trace.json.gz")
    assert (summary["gpu"]["kernel_count"], summary["gpu"]["kernel_ns"], summary["steps"]["count"]) == (
        4350,
        468_153_602,
        5,
    )


def test_the_blocks_of_a_real_text_encoder_are_no_steps_and_no_models():
    summary = summarise(SAMPLES / "public/h100-2gpu-nvtx-2026.2.sqlite")
    assert (summary["steps"], [model["name"] for model in summary["models"]]) == (None, ["(no range)"])


def test_a_slow_first_reply_is_the_warm_up():
    steps = summarise(SAMPLES / "recorded/chat.nsys-rep")["steps"]
    assert (steps["count"], steps["steady_count"], steps["decoding"]["requests"]) == (72, 48, 3)
