"""`sidecar try` on a real GPU, which nothing else may be using."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from sidecar.capture.trials import checking, edits
from sidecar.capture.trials.choosing import Candidate
from sidecar.report.model.switches import SWITCHES
from tests.capture.trials.test_sandbox import folder_of_the_user, state_of, trial
from tests.conftest import WORKLOADS
from tests.support import images
from tests.support.command import Live, sidecar
from tests.support.gpu import MARKS, RUN

pytestmark = MARKS
PROGRAM = WORKLOADS / "tried/lacking.py"
DEBUGGING = {"CUDA_LAUNCH_BLOCKING": "1", "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
NEIGHBOUR = """
import torch
square = torch.randn(8192, 8192, device="cuda")
for step in range(10**9):
    (square @ square).sum().item()
    if step == 100:
        print("loading", flush=True)
"""


def run(name, *switches):
    variables = DEBUGGING if name == "no-debugging" else {}
    ran = trial(sys.executable, PROGRAM, name, switches=switches, variables=variables, limit_s=300, in_place=True)
    assert ran.reading and not ran.has_failed, ran.last_output
    return ran


def answer_of(*arguments):
    result = sidecar("try", "--json", *arguments, timeout=600)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("name", SWITCHES)
def test_a_switch_takes_hold_and_keeps_the_results(name):
    baseline = run(name)
    switched = run(name, name)

    assert "The switch is off" in baseline.last_output
    assert "The switch is on" in switched.last_output
    assert name in baseline.reading.sites
    found = checking.check(switched, baseline, baseline, rounds=SWITCHES[name].rounds, by_chance=None)
    assert found.results in ("same", "close"), found.reason
    for edit in edits.of(Candidate(SWITCHES[name]), switched):
        assert edit.where is None or edit.where.startswith(f"{PROGRAM}:")


def test_workers_that_repeat_a_stream_are_caught():
    answer = answer_of("--in-place", "--switch", "workers", "--", sys.executable, PROGRAM, "stream")

    (tried,) = answer["trials"]
    assert (tried["name"], tried["results"], tried["accepted"]) == ("workers", "different", False)
    assert tried["reason"] == "each worker repeats the data of the iterable data set SlowStream"


def test_a_gpu_that_another_loads_is_refused_or_else_named():
    with Live(sys.executable, "-c", NEIGHBOUR) as neighbour:
        neighbour.expect("loading")
        refused = sidecar("try", "--in-place", "--", "true")
        shared = trial("true", in_place=True, shared_gpu=True)
    alone = trial("true", in_place=True)

    assert refused.returncode != 0
    assert "busy with other work" in refused.stderr
    assert shared.notes == ["Others were loading GPU 0, so the times may be wrong."]
    assert alone.notes == []


def test_in_docker_a_switch_wins_and_the_files_stay_the_same(docker):
    """The container borrows this machine's Python and libraries."""
    image = images.build(docker, images.with_shell())
    work = folder_of_the_user()
    shutil.copy(PROGRAM, work)
    state = state_of(work)
    borrowed = {"/usr", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache", sys.prefix, sys.base_prefix}
    mounts = [word for path in borrowed if Path(path).exists() for word in ("-v", f"{path}:{path}:ro")]
    options = ["-v", f"{work}:/work", "-w", "/work", "-e", "USER=me", "-e", "LD_LIBRARY_PATH=/usr/local/nvidia/lib64"]
    script = f"echo changed > kept && echo more >> log && echo new > checkpoint && {sys.executable} lacking.py bf16"

    answer = answer_of("--switch", "bf16", "--", *RUN, *mounts, *options, image, "sh", "-c", script)

    assert state_of(work) == state
    (tried,) = answer["trials"]
    assert (tried["accepted"], tried["results"]) == (True, "close")
    assert tried["edits"][0]["where"].startswith("/work/lacking.py:")
    assert json.loads(Path(answer["bundle"], "summary.json").read_text())["gpu"]["kernel_count"] > 0
