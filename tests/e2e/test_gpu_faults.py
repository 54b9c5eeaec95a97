"""Test on a real GPU that a fault of nsys's harms no workload, and that no nsys outlives a watch."""

import os
import signal
import sys
from pathlib import Path

import pytest

from tests.support import manual
from tests.support.command import SIDECAR, Live, bundles, descendants, eventually, only_bundle, sidecar
from tests.support.faults import marked, pids_of
from tests.support.gpu import MARKS, PRINTED, TRUTH, per_model

pytestmark = MARKS
WATCH = ["watch", "--refresh=1s", "--strict"]


@pytest.mark.parametrize("before", ["", "cuda.cuInit(0)", "nvtx.mark('a')"], ids=["neither", "cuda", "nvtx"])
def test_a_process_that_first_uses_cuda_or_nvtx_after_nsys_has_died_is_unharmed(before):
    script = f"""
import ctypes, nvtx, time
from sidecar.agent.probes import gpu_probe
cuda = ctypes.CDLL("libcuda.so.1")
{before}
print("ready", flush=True)
time.sleep(2)
nvtx.mark("b")
print("kernel", gpu_probe.main())
"""
    with Live(*SIDECAR, "run", "--", sys.executable, "-c", script) as live:
        live.expect("ready")
        os.kill(*pids_of("daemon", descendants(live.process.pid)), signal.SIGKILL)
        assert (live.finish(), "ready\nkernel 0\n" in live.text) == (0, True), live.text
    assert "profiler-failed" in only_bundle().codes


def test_a_process_that_starts_on_a_full_disk_runs_its_kernels(nsys, programs, small_disk, use_own_cache):
    disk = use_own_cache(small_disk("400m"))
    fill = f"cat /dev/zero >{disk}/filler; while [ -e $GPU_SIDECAR_NSYS ]; do sleep 0.01; done"
    script = f"{fill}; {programs['three_models']}; code=$?; rm {disk}/filler; sleep 1; exit $code"
    result = sidecar("run", "--", "sh", "-c", script)
    assert (result.returncode, result.stdout) == (0, PRINTED), result.stderr
    assert "profiler-failed" in {code for each in bundles() for code in each.codes}


def test_the_second_try_of_nsys_records_every_kernel(nsys, programs):
    tried = Path("tried").absolute()
    fail = f"mkdir {tried} 2>/dev/null && echo 'Connection to Agent lost.' && exit 1"
    manual.script("flaky/nsys", f'case $* in *--session-new=*) {fail} ;; esac\nexec {nsys.program} "$@"')
    Path("linux-host").mkdir()
    Path("linux-host/QdstrmImporter").symlink_to(nsys.importer)
    result = sidecar("run", "--strict", "--nsys", "flaky/nsys", "--", programs["three_models"])
    assert (result.returncode, tried.exists(), per_model(only_bundle())) == (0, True, TRUTH), result.stderr


@pytest.fixture
def nsys_left(tmp_path, monkeypatch):
    """Give a function that lists the nsys processes that this test's sidecars started."""
    monkeypatch.setenv("SIDECAR_LOCKS", str(tmp_path / "locks"))
    return lambda: [line for line in marked(f"SIDECAR_LOCKS={tmp_path / 'locks'}").values() if "nsys" in line]


def test_a_watch_that_the_driver_refuses_leaves_no_nsys(nsys, other_sampler, nsys_left):
    assert "[counters-in-use]" in sidecar(*WATCH, f"--nsys={nsys.program}", "--duration=1s").stderr
    eventually(lambda: not nsys_left(), 10)


def test_a_killed_watch_leaves_no_nsys(nsys, nsys_left):
    watch = [*WATCH, f"--nsys={nsys.program}"]
    with Live(*SIDECAR, *watch) as live:
        live.expect("of peak")
        assert nsys_left()
        os.kill(live.process.pid, signal.SIGKILL)
    eventually(lambda: not nsys_left(), 20)
    eventually(lambda: "of peak" in sidecar(*watch, "--duration=1s").stdout, 15)  # The driver frees them a bit later.
