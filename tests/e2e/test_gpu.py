"""Test on a real GPU, with `scripts/test -m gpu -n 0`. These need nvcc, and skip without a GPU."""

import importlib.util
import signal
import sys
from pathlib import Path

import pytest

from tests.conftest import WORKLOADS
from tests.support.command import SIDECAR, Live, bundles, call, exported, only_bundle, sidecar
from tests.support.gpu import BYTES_A_ROUND, MARKS, PRINTED, RUN, TRUTH, per_model

pytestmark = MARKS
KERNELS = ["run", "--strict", "--mode", "kernels"]
SECRET = "hf_0123456789secret"


def leaks(*paths):
    return [path.name for path in paths if SECRET.encode() in path.read_bytes()]


@pytest.mark.parametrize("flags", [[], ["--read-only", "--cap-drop", "ALL", "--user", "1234"]], ids=" ".join)
def test_trace_in_docker(gpu_image, nsys, flags):
    result = sidecar("run", "--strict", "--", *RUN, *flags, "-e", f"HF_TOKEN={SECRET}", gpu_image, "three_models")
    assert (result.returncode, result.stdout) == (0, PRINTED), result.stderr
    bundle = only_bundle()
    assert (per_model(bundle), per_model(bundle, "count")) == (TRUTH, dict.fromkeys(TRUTH, 20))
    assert bundle.codes == set()
    exported(nsys, bundle)
    assert not leaks(Path("export.sqlite"), *bundle.path.iterdir())


def test_a_workload_that_drops_its_rights_is_traced(gpu_image):
    drop = ["setpriv", "--reuid", "1234", "--regid", "1234", "--clear-groups"]
    assert sidecar("run", "--strict", "--", *RUN, gpu_image, *drop, "three_models").stdout == PRINTED
    assert per_model(only_bundle()) == TRUTH


def test_graphs_are_counted_whole(programs):
    assert sidecar("run", "--strict", "--", programs["three_models"], "graphs").returncode == 0
    assert per_model(only_bundle(), "graph_count") == dict.fromkeys(TRUTH, 20)


def test_a_window_in_mid_run_is_healthy(programs):
    options = ["--strict", "--delay", "1s", "--duration", "0.5s"]
    assert sidecar("run", *options, "--", programs["three_models"], "threads", "5000").returncode == 0
    assert 100 < only_bundle().summary["gpu"]["kernel_count"] < 105_000
    assert only_bundle().codes == set()


@pytest.mark.parametrize("mode", ["trace", "kernels"])
def test_every_kind_of_range_in_two_processes(gpu_image, mode):
    assert sidecar("run", "--strict", "--mode", mode, "--", *RUN, gpu_image, "range_kinds").returncode == 0
    bundle = only_bundle()
    counts = {path: each["kernel_count"] for path, each in bundle.ranges.items() if each["kernel_count"]}
    assert counts == {"session": 12, "session/plain: a/b": 8, "registered": 6}
    assert (bundle.ranges["registered"]["domain"], bundle.summary["unattributed"]["kernel_count"]) == ("Engine", 2)


def test_kernels_in_docker(gpu_image):
    program = ("three_models", "threads", "20", f"--token={SECRET}")  # It ignores a third argument.
    result = sidecar(*KERNELS, "--", *RUN, "-e", f"HF_TOKEN={SECRET}", gpu_image, *program)
    assert (result.returncode, result.stdout) == (0, PRINTED), result.stderr
    assert "==PROF==" not in result.stderr
    bundle = only_bundle()
    assert per_model(bundle) == TRUTH
    assert bundle.summary["memory"]["dram_read_bytes"] == pytest.approx(420 * 2**26, rel=0.05)
    assert not leaks(*bundle.path.iterdir())


@pytest.mark.parametrize(
    ("options", "count"),
    [
        (["--range", "plain: a/b"], 8),
        (["--range", "Engine@registered"], 6),
        (["--kernel", "tou.h", "--skip", "2", "--launches", "3"], 3),
        (["--section", "Occupancy", "--launches", "2"], 2),
        (["--full", "--launches", "1"], 1),
    ],
    ids=str,
)
def test_kernels_can_be_narrowed_and_widened(programs, options, count):
    assert sidecar(*KERNELS, *options, "--", programs["range_kinds"]).returncode == 0
    (kernel,) = only_bundle().summary["kernels"]
    assert kernel["count"] == count
    assert (kernel["counters"]["occupancy_fraction"] is not None) == (options[0] in ("--section", "--full"))


def test_a_filter_that_matches_nothing_is_an_error(programs):
    assert sidecar(*KERNELS, "--kernel", "absent", "--", programs["three_models"]).returncode == 124
    assert only_bundle().codes == {"filter-matched-nothing"}


def test_under_ncu_the_workload_inherits_what_it_would_have(gpu_image):
    command = [*RUN, "-i", "-w", "/work", "--user", "1234", "--read-only", gpu_image, "sh", "-c"]
    command.append("observer facts; cat; endings return; exit 9")
    profiled = sidecar(*KERNELS, "--launches", "2", "--", *command, input="typed\n")
    assert profiled.returncode == 9

    def facts(text):  # ncu's library opens descriptors of its own, and needs a writable TMPDIR.
        return [line for line in text.splitlines() if not line.startswith(("descriptor", "TMPDIR"))]

    assert facts(profiled.stdout) == facts(call(*command, input="typed\n").stdout)
    assert only_bundle().summary["gpu"]["kernel_count"] == 2


def test_under_ncu_the_terminal_and_signals_work(gpu_image, container_name):
    command = [*RUN, "-it", "--name", container_name, gpu_image, "sh", "-c", "endings return; exec observer signals"]
    with Live(*SIDECAR, *KERNELS, "--launches", "2", "--", *command, terminal=True) as live:
        live.expect("ready")
        live.type("\x03")
        live.expect("signal 2")
        call("docker", "stop", container_name)
        assert live.finish() == 7
    assert (live.text.count("signal 2"), live.text.count(f"signal {signal.SIGTERM:d}")) == (1, 1)
    assert only_bundle().summary["gpu"]["kernel_count"] == 2


def test_the_demo_uses_the_gpu():
    assert sidecar("run", "--out=three", "--", sys.executable, "-m", "sidecar.demo.three_models").returncode == 0
    assert per_model(only_bundle("three")) == TRUTH
    assert "recording" not in sidecar("demo").stderr
    slow, fixed = (each.summary["limits"][0] for each in bundles())
    assert (slow["code"], slow["where"].split(":")[0], fixed["code"]) == ("host-sync", "train.py", "gpu-busy")


def test_a_language_model():
    if not importlib.util.find_spec("transformers"):
        pytest.skip("there is no transformers")
    result = sidecar("run", "--strict", "--", sys.executable, WORKLOADS / "chat_model.py", "8", input="a\nb\n")
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("tokens/s") == 2
    assert only_bundle().ranges["reply"]["count"] == 2
    assert only_bundle().ranges["reply"]["kernel_count"] > 10_000


def test_beside_another_sampler(gpu_image, other_sampler):
    command = ["--", *RUN, gpu_image, "three_models"]
    refused = sidecar(*KERNELS, "--out", "refused", *command)
    assert (refused.returncode, refused.stdout) == (125, "")
    assert only_bundle("refused").summary["findings"][0]["code"] == "counters-in-use"
    assert sidecar(*KERNELS, "--on-error", "continue", "--out", "unprofiled", *command).stdout == PRINTED
    assert sidecar("run", "--strict", *command).returncode == 0
    assert per_model(only_bundle()) == TRUTH
    assert "counters-in-use" in sidecar("doctor").stdout


def test_two_runs_queue_and_both_succeed(gpu_image, programs):
    with Live(*SIDECAR, *KERNELS, "--launches", "20", "--gpu", "0", "--", *RUN, gpu_image, "three_models") as first:
        first.expect("ncu will pause")
        sampled = ["--strict", "--gpu", "0", "--mode", "memory", "--out", "second"]
        second = sidecar("run", *sampled, "--", programs["three_models"], "threads", "500")
        assert (first.finish(), second.returncode) == (0, 0), first.text + second.stderr
    assert "Waiting up to" in second.stderr
    assert only_bundle().summary["gpu"]["kernel_count"] == 20
    assert only_bundle("second").summary["memory"]["dram_read_bytes"] == pytest.approx(500 * BYTES_A_ROUND, rel=0.03)


def test_doctor_sees_the_gpu_from_inside_a_container(gpu_image):
    assert sidecar("doctor", "--", *RUN, gpu_image).stdout.count(": works") == 6
    assert "Add `--gpus all`" in sidecar("doctor", "--", *RUN[:-2], gpu_image).stdout
