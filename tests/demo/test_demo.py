"""Test the demo. The fast tier has no network and an empty cache, so these also show that it downloads nothing."""

import json
import sys

from sidecar.core import settings
from sidecar.demo import story
from tests.support.command import bundles, call, only_bundle, sidecar


def test_it_tells_its_story_from_recordings_and_leaves_bundles_that_open():
    for _ in range(2):  # A second time finds its bundles there.
        result = sidecar("demo", "--recorded")
    said = " ".join(result.stderr.split())
    assert (result.returncode, said.count("recording"), "FAILED" in said) == (0, 1, False)
    parts = ("train_images.py:51 [allocation] torch.cuda.empty_cache() Take", "steps of 20.7 ms", "39.5% shorter")
    assert sorted(parts, key=said.index) == list(parts)
    assert [each.codes for each in bundles()] == [set(), set()]
    assert json.loads(sidecar("report", "profiles/recorded-slow", "--json").stdout) == bundles()[1].summary
    (change,) = json.loads(sidecar("history", "--json").stdout)["changes"]
    assert (change["id"], round(change["percent"])) == ("recorded-fixed", -40)


def test_a_run_that_records_no_kernel_is_followed_by_the_recording(nsys, capfd):
    story.tell(settings.settled({"nsys": str(nsys.program)}), has_gpu=True)  # With no driver, the loop fails.
    said = capfd.readouterr().err
    assert ("That did not work here, so this shows a recording" in said) == ("FAILED" in said)
    assert "What moved most" in said


def test_its_programs_mark_their_ranges_with_no_library(nsys):
    program = (sys.executable, "-m", "sidecar.demo.three_models", "--no-gpu")
    assert call(*program).returncode == 0
    assert sidecar("run", "--", *program).returncode == 0
    counts = {each["path"][0]: each["count"] for each in only_bundle().summary["ranges"]}
    assert counts == {"detector": 20, "segmenter": 20, "tracker": 20}


def test_it_can_fill_a_volume(docker, container_name):
    try:
        assert sidecar("demo", "--recorded", "--out", f"volume:{container_name}").returncode == 0
        assert sidecar("reports", "get", f"volume:{container_name}/recorded-slow").returncode == 0
    finally:
        call(docker, "volume", "rm", container_name)
    assert bundles()[0].summary["limits"][0]["code"] == "allocation"
