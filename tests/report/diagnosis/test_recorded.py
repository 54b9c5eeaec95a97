"""Hold the diagnosis of real recordings, made on an H200, against what the programs and their fixes measured there."""

import pytest

from sidecar.report.analysis.opening import Opener
from tests.conftest import FIXTURES
from tests.support.recordings import recorded

# Each program of tests/workloads/busy has its first cause and line, and its unprofiled step before and after the fix.
BUSY = {
    "own_attention": ("unfused-attention", 22, 124.8, 57.3),
    "segment_roads": ("layout", 33, 48.9, 23.0),
    "classify_reviews": ("no-tensor-cores", 28, 175.7, 31.9),
    "predict_genes": ("unaligned-shapes", 18, 80.0, 19.7),
    "gated_mixer": ("unfused-kernels", 21, 35.5, 15.1),
}


def summary_of(name):
    return Opener().open(recorded(name, folder=FIXTURES / "recordings")).summary


@pytest.mark.parametrize("name", BUSY)
def test_a_busy_program_gets_its_cause_its_line_and_a_range_that_holds_the_saving(name):
    code, line, before_ms, after_ms = BUSY[name]
    summary = summary_of(name)
    first = summary.limits[0]
    least, most = first.saving_range
    assert (first.code, first.where) == (code, f"{name}.py:{line}")
    assert least <= 1 - after_ms / before_ms <= most
    assert summary.steps.untraced_ns / 1e6 == pytest.approx(before_ms, rel=0.02)
    assert summary.labelling.placed_fraction > 0.95


def test_a_compiled_twin_has_its_lines_and_loses_the_cause():
    summary = summary_of("gated_mixer-compiled")
    assert (summary.limits[0].code, summary.labelling.placed_fraction > 0.95) == ("gpu-busy", True)


def test_a_lone_sample_names_no_line():
    """All the launches came within a few milliseconds, and the one sample among them shows the next line."""
    first = summary_of("blur_volumes").limits[0]
    assert (first.code, first.where) == ("small-grid", None)
    assert first.saving_range[0] <= 1 - 0.656 / 6.955 <= first.saving_range[1]


def test_cudnns_attention_is_named_where_each_length_builds_a_kernel():
    first = summary_of("continue_stories").limits[0]
    assert (first.code, "enable_cudnn_sdp(False)" in first.fix) == ("compilation", True)


def test_the_probe_tells_steps_from_like_layers_and_short_kernels_can_block():
    summary = summary_of("like_layers-blocking")
    assert (summary.steps.count, summary.limits[0].fix) == (40, "Unset CUDA_LAUNCH_BLOCKING.")


def test_an_evaluation_has_its_own_line_and_not_the_models():
    first = summary_of("train_clicks-evaluate").limits[0]
    assert (first.code, first.where) == ("periodic-stall", "train_clicks.py:68")


def test_reads_with_no_launch_between_them_are_counted_each_and_named_at_their_own_line():
    """This is the demo's train.py. It waits for its kernels on one line, and then reads 512 numbers on another."""
    first = summary_of("read-backs").limits[0]
    assert (first.code, first.where) == ("host-sync", "train.py:27")
    assert first.message == "The CPU waits for the GPU 512 times a step, to read one number."
