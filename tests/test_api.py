"""Test `sidecar.open` and `sidecar.diff` as a notebook or a test would use them."""

import html
import re
import sys
from pathlib import Path

import msgspec
import pyarrow.compute as pc
import pytest

import sidecar
from sidecar.core.errors import CannotProfile
from sidecar.core.kit import choose, conda
from sidecar.report.analysis import opening
from tests.conftest import FIXTURES, RELEASED
from tests.support.command import REPOSITORY, call
from tests.support.exports import Export
from tests.support.recordings import recorded
from tests.support.shared_files import hostile_export


def test_the_tables_agree_with_the_summary():
    capture = sidecar.open(recorded("slow"))
    summary, steps = capture.summary, capture.steps
    assert (capture.kernels.num_rows, pc.sum(capture.kernels["duration_ns"]).as_py()) == (16846, summary.gpu.kernel_ns)
    assert steps["number"].to_pylist() == list(range(1, 46))
    assert pc.mean(steps.filter(steps["is_steady"])["duration_ns"]).as_py() == pytest.approx(summary.steps.mean_ns)
    assert (capture.ranges.num_rows, "train_images.py:51" in str(capture)) == (0, True)


def test_each_launch_has_its_model_and_each_run_of_a_range_a_row():
    capture = sidecar.open(str(FIXTURES / "three-models.sqlite"))
    counted = capture.kernels.group_by("model").aggregate([([], "count_all")]).to_pylist()
    assert {each["model"]: each["count_all"] for each in counted} == {"detector": 140, "segmenter": 220, "tracker": 60}
    assert capture.ranges["name"].to_pylist().count("detector") == 20


def test_what_a_file_does_not_hold_is_null_or_an_error():
    Path("k.csv").write_text("ID,Kernel Name,gpu__time_duration.sum\n,,ns\n0,gemm,1200\n")
    measured = sidecar.open("k.csv")
    (row,) = measured.kernels.to_pylist()
    assert (row["name"], row["duration_ns"], row["start_ns"], measured.steps.num_rows) == ("gemm", 1200, None, 0)
    Path("saved.json").write_bytes(msgspec.json.encode(measured.summary))
    with pytest.raises(sidecar.SidecarError, match="has no tables"):
        sidecar.open("saved.json").kernels  # noqa: B018
    with pytest.raises(sidecar.SidecarError, match="absent"):
        sidecar.open("absent")
    assert sidecar.open(Export().save("empty.sqlite")).kernels.schema == measured.kernels.schema


def test_only_the_tables_need_pyarrow():
    script = "import sys, sidecar; sys.modules['pyarrow'] = None; c = sidecar.open(sys.argv[1]); print(c); c.kernels"
    result = call(sys.executable, "-c", script, FIXTURES / "three-models.sqlite")
    assert "detector" in result.stdout
    assert "SidecarError" in result.stderr and "pip install pyarrow" in result.stderr


def test_a_table_that_needs_nsight_says_why_and_how_much_before_it_downloads(monkeypatch, capsys):
    said_before = []

    def download(*_):
        said_before.append(capsys.readouterr().err)
        raise CannotProfile("The download failed.", "")

    monkeypatch.setenv("SIDECAR_CACHE", str(Path("cache").absolute()))
    monkeypatch.setattr(choose, "on_host", lambda _: [])
    package = conda.Package("nsight-compute", (2099, 1), "", 373 * 10**6, "", ())
    monkeypatch.setattr(conda, "search", lambda *_: [package])
    monkeypatch.setattr(conda, "unpack", download)
    bundle = RELEASED / "bundles/trace"
    stored = sidecar.open(bundle / "summary.json").summary
    monkeypatch.setattr(opening, "revision", lambda: stored.revision)  # Opening then has no use for Nsight.
    capture = sidecar.open(bundle)
    assert said_before == []
    with pytest.raises(sidecar.SidecarError, match="The download failed"):
        capture.kernels  # noqa: B018
    assert "need Nsight" in said_before[0] and "373 MB" in said_before[0]


def test_diff_judges_and_does_not_pass_an_empty_capture():
    slow, fixed = sidecar.open(recorded("slow")), recorded("fixed")
    worse = sidecar.diff(fixed, slow, fail_above=5)
    assert (worse.failed, worse.causes[0].name, "FAIL" in str(worse)) == (True, "allocation", True)
    assert "allocation" in html.unescape(worse._repr_html_())
    assert sidecar.diff(slow, fixed, fail_above=5).outcome == "passed"
    with pytest.raises(sidecar.CannotTell) as noisy:
        sidecar.diff(slow, slow, fail_above=5)
    assert (noisy.value.comparison.doubts[0].code, "CANNOT TELL" in str(noisy.value.comparison)) == ("too-noisy", True)
    with pytest.raises(sidecar.SidecarError):
        sidecar.diff(slow, Export().save("empty.sqlite"), fail_above=5)


def test_a_notebook_gets_the_page_in_one_frame_whatever_the_names():
    shown = sidecar.open(hostile_export())._repr_html_()
    assert (shown.count("<"), shown.count('"'), "<!doctype html>" in html.unescape(shown)) == (2, 6, True)


def test_the_docs_examples():
    for name in ("slow", "fixed"):
        recorded(name)
    page = (REPOSITORY / "docs/python.md").read_text()
    script = "\n".join(re.findall(r"```python\n(.*?)```", page, re.S))
    result = call(sys.executable, "-c", script)
    assert (result.stderr, result.stdout) == ("", "".join(re.findall(r"```text\n(.*?)```", page, re.S)))


def test_importing_it_loads_no_analysis():
    assert call(sys.executable, "-c", "import sidecar, sys; print('numpy' in sys.modules)").stdout == "False\n"
