"""Check that the output which the README and the guides quote is what sidecar prints for those recordings."""

import re
from pathlib import Path

import pytest

from sidecar.report.diagnosis.advice.table import CODES
from tests.conftest import FIXTURES
from tests.report.analysis.test_dla import Board
from tests.support.command import REPOSITORY, call, sidecar
from tests.support.recordings import recorded
from tests.support.shared_files import SAMPLES


def check(page, *results):
    printed = " ".join(" ".join(each.stdout + each.stderr for each in results).split())
    quoted = "".join(re.findall(r"```text\n(.*?)```", (REPOSITORY / page).read_text(), re.S)).splitlines()
    assert quoted
    assert [line for line in quoted if " ".join(line.split()) not in printed] == [], f"{page} is out of date"


def test_the_demos_recordings():
    slow, fixed = recorded("slow"), recorded("fixed")
    check("README.md", report := sidecar("report", slow))
    check("docs/guides/slow-training.md", report, sidecar("diff", slow, fixed))
    check("docs/guides/ci.md", sidecar("diff", fixed, slow, "--fail-above=5"))


def test_models():
    check("docs/guides/models.md", sidecar("report", FIXTURES / "three-models.sqlite"))


def test_the_dla():
    before = Board().model("detector", 1, 0).sampled().save("a.sqlite")
    after = Board().model("detector", 1, 0, dla=0, gpu_ms=1).sampled().save("b.sqlite")
    check("docs/jetson.md", sidecar("diff", before, after))


def test_bandwidth():
    check("docs/guides/bandwidth.md", sidecar("report", FIXTURES / "recordings/graph-nodes.sqlite.xz"))


@pytest.mark.thorough
def test_the_llm_server():
    if not (packed := SAMPLES / "slow.tar.xz").exists():
        pytest.skip("TESTS_SAMPLES does not have that recording")
    call("tar", "-xf", packed, "--wildcards", "*vllm-live*")
    check("docs/guides/llm-server.md", sidecar("report", next(Path().rglob("vllm-live"))))


def test_an_empty_profile(steps):
    if Path("/dev/nvidiactl").exists():
        pytest.skip("this machine has a GPU")
    check(
        "docs/troubleshooting.md",
        sidecar("run", "--", steps, "count", "1"),
        sidecar("explain", "-", input="ERR_NVGPUCTRPERM"),
    )


def test_every_cause_has_its_code_before_and_after():
    page = (REPOSITORY / "docs/causes.md").read_text()
    sections = [section for section in re.split(r"^### ", page, flags=re.M)[1:] if "```diff" in section]
    shown = {code for section in sections for code in section.splitlines()[0].split(" and ")}
    assert shown == set(CODES) - {"gpu-busy", "unexplained"}


def test_the_manual_stays_short():
    pages = [REPOSITORY / "README.md", *REPOSITORY.glob("docs/**/*.md")]
    assert sum(len(page.read_text().split()) for page in pages) < 22_000
