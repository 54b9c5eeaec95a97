"""Test mode watch as a Compose override and a pod run it: staged by a collector, and sampled by the agent."""

import os
import sys
from pathlib import Path

import pynvml
import pytest

from sidecar.agent.counters import gpm
from sidecar.capture import backends
from sidecar.core.host import driver
from sidecar.core.settings.profile import Profile
from sidecar.protocol import layout
from tests.support.command import Live, bundles
from tests.support.cuda import PEAK

COLLECTOR = """
import threading
from pathlib import Path
from sidecar.capture.collect import lifetime
from sidecar.capture.run import collector, staging
from sidecar.capture.targets.injection import Expected
from sidecar.core import settings
profile = settings.settled({"mode": "watch", "duration": 1, "out": str(Path("profiles").absolute())}, inside=True)
root, expected = Path("collector").absolute(), [Expected("job", own_pids=False)]
staging.stage(root, profile, expected)
with collector.workspaces(root, profile, [collector.manifest_of("job", profile)]) as runs:
    print("staged", flush=True)
    collector.Collector(runs, expected).run(threading.Event())
    lifetime.close(runs[0])
"""


def watched(server):
    with Live(sys.executable, "-c", COLLECTOR) as collector:
        collector.expect("staged")
        Path("root").mkdir()
        Path("root/kit").symlink_to("../collector/kit")
        Path("root", layout.SCRATCH).symlink_to(f"../collector/{layout.SCRATCH}/job")
        root = os.path.abspath("root")
        with Live("env", f"LD_PRELOAD={root}/{layout.HOOK}", f"{layout.ROOT_VARIABLE}={root}", server, "serve") as job:
            collector.expect("delivered")
            job.process.terminate()
            assert job.finish() == 0
        collector.finish()
    return bundles()[0]


def test_pm_sampling_gives_exact_bytes_with_no_gap(cuda, stand_in):
    bundle = watched(stand_in.server)
    watch = bundle.summary["watch"]
    assert (bundle.codes, watch["source"], watch["gap_count"]) == (set(), "counters", 0)
    assert bundle.summary["gpu"]["devices"][0]["dram_bytes_per_s"] == pytest.approx(1003e9)


@pytest.mark.thorough
def test_gpm_takes_over_where_the_counters_are_in_use(cuda, stand_in):
    cuda(pm_error=26)
    bundle = watched(stand_in.server)
    watch = bundle.summary["watch"]
    assert (bundle.codes, watch["source"], watch["gap_count"]) == ({"counters-in-use"}, "gpm", 0)
    assert bundle.summary["gpu"]["devices"][0]["dram_bytes_per_s"] == pytest.approx(PEAK / 2)


@pytest.mark.thorough
def test_where_neither_works_the_workload_runs_on_and_the_bundle_says_why(cuda, stand_in):
    cuda(pm_error=35, gpm=0)
    assert "counter-permission" in watched(stand_in.server).codes


@pytest.mark.parametrize(
    ("settings", "cuda_version", "name"),
    [
        ({}, (13, 0), "counters"),
        ({}, (12, 4), "nsys"),
        ({"nsys_arg": ("--gpu-metrics-frequency=100",)}, (13, 0), "nsys"),
        ({"refresh": 5}, (13, 0), "nsys"),
    ],
    ids=str,
)
def test_nsys_remains_for_an_old_driver_and_on_request(cuda, monkeypatch, settings, cuda_version, name):
    monkeypatch.setattr(driver, "cuda_of_kernel_module", lambda: cuda_version)
    assert backends.of(Profile(mode="watch", **settings)).name == name


def test_our_copy_of_gpms_structures_is_nvidias():
    theirs = pynvml.c_nvmlGpmMetricsGet_t
    assert (gpm.Question.metrics.offset, gpm.Question.later.offset) == (theirs.metrics.offset, theirs.sample2.offset)
    assert gpm.Question.metrics.size // gpm.MOST_METRICS == theirs.metrics.size // pynvml.NVML_GPM_METRIC_MAX
    assert gpm.Question.metrics.size >= theirs.metrics.size
    assert (gpm.Metric.percent.offset, gpm.Metric.error.offset) == (
        pynvml.c_nvmlGpmMetric_t.value.offset,
        pynvml.c_nvmlGpmMetric_t.nvmlReturn.offset,
    )
    assert gpm.VERSION == pynvml.NVML_GPM_METRICS_GET_VERSION == pynvml.NVML_GPM_SUPPORT_VERSION
    names = ("GRAPHICS_UTIL", "SM_UTIL", "ANY_TENSOR_UTIL", "DRAM_BW_UTIL")
    assert list(gpm.METRICS.values()) == [getattr(pynvml, f"NVML_GPM_METRIC_{name}") for name in names]
