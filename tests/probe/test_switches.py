"""The switches of `sidecar try`, in the real PyTorch on the CPU. TESTS_TRANSFORMERS=PYTHON names one with that too."""

import ast
import os

import pytest

from sidecar.capture.trials import checking, edits, timing
from sidecar.capture.trials.choosing import Candidate
from sidecar.report.model.switches import SWITCHES
from tests.capture.trials.test_sandbox import trial
from tests.conftest import WORKLOADS

pytestmark = pytest.mark.slow
TRAIN = WORKLOADS / "tried/train.py"


def run(python, *switches, program=TRAIN, **variables):
    ran = trial(python, "-B", program, switches=switches, variables=variables, in_place=True)
    assert ran.reading and not ran.has_failed, ran.last_output
    return ran


def state_in(ran):
    return ast.literal_eval(ran.last_output.splitlines()[-1])


def line_of(mark, program=TRAIN):
    number = next(at for at, line in enumerate(program.read_text().splitlines(), 1) if line.endswith(f"# line: {mark}"))
    return f"{program}:{number}"


def edit_of(name, ran):
    (edit,) = edits.of(Candidate(SWITCHES[name]), ran)
    return edit.where, edit.text.partition("  #")[0]


def checked(ran, baseline, *, rounds=False):
    return checking.check(ran, baseline, baseline, rounds=rounds, by_chance=None)


def test_switches_change_the_program_and_name_its_lines(torch_python):
    baseline = run(torch_python, ANOMALY="1")
    names = [
        "no-debugging",
        "workers",
        "fused-optimizer",
        "channels-last",
        "cudnn-benchmark",
        "tf32",
        "bf16",
        "no-empty-cache",
    ]
    switched = run(torch_python, *names, ANOMALY="1")

    off = dict.fromkeys(("workers", "pinned", "fused", "channels-last", "benchmark", "tf32"), False)
    assert state_in(baseline) == off | {"anomaly": True, "threads": 1, "rounded-to": []}
    assert all(state_in(switched)[name] for name in off)
    assert not state_in(switched)["anomaly"]
    assert "torch.bfloat16" in state_in(switched)["rounded-to"]
    assert checked(switched, baseline, rounds=True).results == "close"
    assert len(switched.reading.loop.steps_ns) == 15
    assert set(names) < set(baseline.reading.sites)
    for name in ("no-debugging", "workers", "fused-optimizer", "no-empty-cache"):
        assert edit_of(name, switched)[0] == line_of(name)
    assert edit_of("channels-last", switched) == (line_of("model"), "net.to(memory_format=torch.channels_last)")


@pytest.mark.thorough
def test_the_seeds_are_fixed_and_a_change_in_the_results_shows(torch_python):
    baseline = run(torch_python, AUGMENT="1")
    assert run(torch_python, AUGMENT="1").reading.results == baseline.reading.results
    assert checked(run(torch_python, AUGMENT="1", RATE="0.002"), baseline, rounds=True).results == "different"


@pytest.mark.thorough
def test_fp16_scales_the_loss_and_still_makes_the_same_updates(torch_python):
    switched = run(torch_python, "fp16", "pin-memory", "cpu-threads")
    state = state_in(switched)
    assert (state["rounded-to"], state["pinned"], state["threads"] > 1) == (["torch.float16"], True, True)
    assert checked(switched, run(torch_python), rounds=True).results == "close"
    assert edits.of(Candidate(SWITCHES["fp16"]), switched)[-1].text == edits.WITH_A_SCALER


@pytest.mark.thorough
@pytest.mark.parametrize("style", ["plain", "closure", "scaler"])
def test_a_fused_optimizer_gives_the_same_gradients_however_it_is_called(torch_python, style):
    program = WORKLOADS / "tried/updates.py"
    baseline = run(torch_python, program=program, STYLE=style)
    switched = run(torch_python, "fused-optimizer", program=program, STYLE=style)
    assert len(baseline.reading.results.gradients) == 3
    assert checked(switched, baseline).results == "same"
    edit = (line_of("optimizer", program), "torch.optim.SGD(..., fused=True, foreach=False)")
    assert edit_of("fused-optimizer", switched) == edit


@pytest.mark.thorough
def test_workers_that_repeat_an_iterable_data_set_are_caught(torch_python):
    baseline = run(torch_python, DATA="stream")
    repeated = "each worker repeats the data of the iterable data set Stream"
    assert checked(run(torch_python, "workers", DATA="stream"), baseline) == ("different", repeated)
    assert checked(run(torch_python, DATA="stream", WORKERS="2"), baseline) == ("different", repeated)
    assert (
        "never calls get_worker_info"
        in checked(run(torch_python, "workers", DATA="stream", AUGMENT="1"), baseline).reason
    )
    assert checked(run(torch_python, "workers", DATA="shared-stream"), baseline).results == "unchecked"


@pytest.mark.thorough
def test_no_step_is_shorter_than_the_workers_allow(torch_python):
    ran = run(torch_python, WORKERS="4", STEPS="8", LOADING_S="0.4")
    assert timing.of_reading(ran.reading).step_ns >= 0.4e9 / 4


@pytest.mark.thorough
def test_an_endless_loop_of_inference_is_stopped_once_there_is_enough(torch_python):
    program = WORKLOADS / "tried/infer.py"
    baseline = run(torch_python, program=program, CUDA_LAUNCH_BLOCKING="1")
    switched = run(torch_python, "inference-mode", "no-debugging", program=program, CUDA_LAUNCH_BLOCKING="1")
    assert (baseline.ending, baseline.reading.loop.what, baseline.reading.trains) == (
        "enough",
        "a call of Linear",
        False,
    )
    assert (baseline.last_output.splitlines()[-1], switched.last_output.splitlines()[-1]) == (
        "records",
        "records nothing",
    )
    assert checked(switched, baseline).results == "same"
    assert edit_of("no-debugging", switched) == (None, "Leave CUDA_LAUNCH_BLOCKING unset")


@pytest.mark.thorough
def test_compile_compiles(torch_python):
    switched = run(torch_python, "compile", TORCH_LOGS="graph_code")
    assert "TRACED GRAPH" in switched.last_output
    assert edit_of("compile", switched) == (line_of("model"), "net = torch.compile(net)")


@pytest.mark.skipif("TESTS_TRANSFORMERS" not in os.environ, reason="TESTS_TRANSFORMERS is not set")
def test_the_switches_for_transformers():
    python, program = os.environ["TESTS_TRANSFORMERS"], WORKLOADS / "tried/generate.py"
    baseline = run(python, program=program)
    switched = run(python, "kv-cache", "attention", "bf16", program=program)
    assert state_in(baseline) == {"last-input": 23, "attention": "eager", "dtype": "torch.float32"}
    assert state_in(switched) == {"last-input": 1, "attention": "sdpa", "dtype": "torch.bfloat16"}
    assert checked(switched, baseline, rounds=True).results == "close"
    assert edit_of("kv-cache", switched) == (line_of("generate", program), "generate(..., use_cache=True)")
