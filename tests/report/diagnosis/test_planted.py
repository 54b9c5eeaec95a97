"""Hold the diagnosis against faults that were planted in real programs, and against the programs' own timing."""

import pytest

from sidecar.report.analysis.opening import Opener
from sidecar.report.diagnosis.graph import stretches
from tests.conftest import FIXTURES
from tests.support.exports import by_path, summarise

RECORDINGS = FIXTURES / "recordings"


@pytest.mark.parametrize(
    ("name", "ms", "code", "share"),
    [
        ("healthy", 20.6, "gpu-busy", 0.97),
        ("sync", 33.3, "host-sync", 0.35),
        ("pageable", 38.6, "pageable-copy", 0.47),
        ("malloc", 28.3, "allocation", 0.27),
        ("loader", 178.7, "input-wait", 0.88),
        ("fp32", 85.2, "no-tensor-cores", 0.76),
        ("checkpoint", 49.9, "periodic-stall", 0.59),
        ("small", 8.3, "launch-bound", 0.77),
    ],
)
def test_each_planted_fault_comes_first(name, ms, code, share):
    """Each is 45 steps of planted/train_images.py. The share is the slowdown against a run with no fault."""
    summary = summarise(RECORDINGS / f"images-{name}.sqlite.xz")
    assert (summary["steps"]["count"], summary["steps"]["mean_ns"]) == (45, pytest.approx(ms * 1e6, rel=0.06))
    assert (summary["limits"][0]["code"], summary["limits"][0]["share"]) == (code, pytest.approx(share, abs=0.05))


def test_a_sample_of_steps_gives_the_saving_of_all_though_earlier_steps_fill_the_queue(monkeypatch):
    def saving():
        return Opener().open(RECORDINGS / "images-fp32.sqlite.xz").summary.limits[0].saving

    sampled = saving()
    monkeypatch.setattr(stretches, "MOST_LAUNCHES", 10**6)
    assert sampled == pytest.approx(saving(), abs=0.02)


def test_a_decoders_bandwidth_is_that_of_its_tokens():
    summary = summarise(RECORDINGS / "graph-nodes.sqlite.xz")
    steps = summary["steps"]
    assert (summary["limits"][0]["code"], steps["decoding"]["requests"]) == ("memory-bound", 2)
    assert (steps["dram_bytes"], 1e9 / steps["decoding"]["between_tokens_ns"]) == pytest.approx((5.1e9, 391), rel=0.03)


@pytest.mark.parametrize("name", ["one-thread", "graph-nodes"])
def test_three_models_that_share_a_kernel_are_told_apart(name):
    counts = by_path(summarise(RECORDINGS / f"three-models-{name}.sqlite.xz"), "kernel_count")
    assert (counts["detector"], counts["segmenter"], counts["tracker"]) == (140, 220, 60)
