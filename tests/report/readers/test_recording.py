"""Test the reader of report.live on files that are written here from the format in protocol/records.py."""

import json
import struct
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.core.errors import SidecarError
from sidecar.report.analysis.opening import Opener
from tests.support.command import sidecar

OPENED = 1_800_000_000 * 10**9
KERNEL, CALL, PUSH, POP = 3, 6, 7, 8
NAMES = {"gemm": 101, "cuLaunchKernel": 103, "step": 105, "cuStreamBeginCapture_v2": 107, "cuStreamEndCapture": 109}


def header(version=1):
    return struct.pack("<32sI4xQ", b"gpu-sidecar recording\n", version, OPENED)


def record(kind, name=0, start=0, end=0, correlation=0, flags=0):
    fields = (kind, flags, 0, 9, NAMES.get(name, name), 7, correlation, OPENED + start, OPENED + end, 0)
    return struct.pack("<BBHIQIIQQQ", *fields)


def text(identity, words):
    whole = words.encode() + b"\0"
    return b"".join(struct.pack("<BxH4xQ32s", 1, at // 32, identity, whole[at:]) for at in range(0, len(whole), 32))


def step(at, number):
    call = record(CALL, "cuLaunchKernel", at + 10, at + 20, number)
    return record(PUSH, "step", at) + call + record(POP, 0, at + 30) + record(KERNEL, "gemm", at + 40, at + 90, number)


def recording(body):
    closing = json.dumps({"closed": OPENED + 1000, "attached": False, "turned_away": 0})
    names = b"".join(text(identity, name) for name, identity in NAMES.items())
    return header() + names + body + text(2, closing) + record(2, 2)


def report(content):
    Path("report.live").write_bytes(content)
    return json.loads(sidecar("report", "report.live", "--json").stdout)


def test_the_documented_format_is_read_and_unknown_kinds_are_passed_over():
    summary = report(recording(step(0, 1) + record(99) + step(100, 2)))
    assert [(each["name"], each["count"], each["total_ns"]) for each in summary["kernels"]] == [("gemm", 2, 100)]
    assert [(each["path"], each["kernel_count"]) for each in summary["ranges"]] == [(["step"], 2)]
    assert summary["findings"] == []


@pytest.mark.parametrize(
    ("calls", "is_loss"), [("B.E", False), (".E", False), ("B.", False), ("BE.", True), (".BE", True), (".", True)]
)
def test_launches_that_are_captured_into_a_graph_are_not_lost(calls, is_loss):
    names = {"B": ["cuStreamBeginCapture_v2"], "E": ["cuStreamEndCapture"], ".": ["cuLaunchKernel"] * 3000}
    body = (record(CALL, name, at, at, at) for at, name in enumerate((n for each in calls for n in names[each]), 100))
    codes = [each["code"] for each in report(recording(step(0, 1) + b"".join(body)))["findings"]]
    assert ("trace-incomplete" in codes) == is_loss


def test_a_window_with_launches_and_no_kernels_is_not_called_idle():
    (finding,) = report(recording(record(CALL, "cuLaunchKernel", 10, 20, 1)))["findings"]
    assert (finding["code"], finding["fix"].startswith("Record for longer.")) == ("no-cuda-data", True)


def test_a_file_that_is_cut_short_says_so():
    summary = report(recording(step(0, 1) + step(100, 2))[:-60])
    assert (summary["gpu"]["kernel_count"], summary["findings"][0]["code"]) == (2, "trace-incomplete")


def test_no_range_is_paired_across_dropped_records():
    lost = record(PUSH, "step", 100) + record(POP, 0, 700, flags=1)
    (steps,) = report(recording(step(0, 1) + lost + step(800, 2)))["ranges"]
    assert steps["count"] == 2


@pytest.mark.parametrize(("content", "words"), [(header(2), "format 2"), (header()[:30], "cut short")])
def test_what_cannot_be_read_is_refused_with_the_reason(content, words):
    Path("report.live").write_bytes(content)
    result = sidecar("report", "report.live")
    assert (result.returncode, words in result.stderr) == (125, True)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(48, 700), st.integers(0, 255)), max_size=12))
def test_whatever_a_workload_writes_in_its_ring_is_read_or_refused(tmp_path_factory, changes):
    content = bytearray(recording(step(0, 1) + step(100, 2)))
    for at, value in changes:
        content[at] = value
    (path := tmp_path_factory.getbasetemp() / "changed.live").write_bytes(content)
    try:
        work = Opener().file(path).contents.trace.work
    except SidecarError:
        return
    assert (work.end >= work.start).all()
