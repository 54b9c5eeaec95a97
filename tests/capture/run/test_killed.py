"""Test that a recording outlives a kill of nsys, by the spare copy. test_gpu_killed.py has a real GPU's."""

import signal
from pathlib import Path

import pytest

from sidecar.core.kit import cache
from sidecar.protocol.records import Kind
from sidecar.report.readers.cupti import spare_copy
from sidecar.report.readers.cupti.record_table import RecordTable
from tests.agent.test_nvtx import IN_DOMAIN, PAIRS, counts
from tests.support.command import SIDECAR, Live, bundles, eventually, only_bundle
from tests.support.faults import kill_as_a_container

KILLED = {"no-cuda-data", "workload-killed", "killed-before-finalize", "from-spare-copy"}


def killed_after(script, *options):
    with Live(*SIDECAR, "run", *options, "--", "sh", "-c", f"{script}; echo idle; sleep 1000") as live:
        live.expect("idle")
        kill_as_a_container(live.process.pid)
        assert live.finish() in (137, -signal.SIGKILL)
    return bundles()[-1]


def test_every_kind_of_range_is_kept(compile_c):
    bundle = killed_after(f"{compile_c('nvtx_calls.c', '-pthread')} pairs")
    assert (counts(bundle), bundle.codes) == (PAIRS, KILLED)
    assert {each["path"][-1] for each in bundle.ranges.values() if each["domain"] == "library 2"} == set(IN_DOMAIN)


@pytest.mark.thorough
def test_a_raw_stream_that_nsys_cannot_import_is_kept_and_the_spare_copy_is_read(steps):
    bundle = killed_after(f"{steps} count 4; echo junk >$(dirname $GPU_SIDECAR_LEDGER)/../report.qdstrm")
    assert (bundle.steps, bundle.codes, (bundle.path / "report.qdstrm").read_text()) == (4, KILLED, "junk\n")


@pytest.mark.thorough
def test_the_calls_that_the_real_nsys_stamped_are_kept_on_the_wall_clock(compile_c):
    bundle = killed_after(f"date +%s%N >from; {compile_c('fast_calls.c', '-rdynamic')} 3000; date +%s%N >to")
    table = RecordTable(bundle.path / "report.live")
    spare_copy.prepare(table)
    calls = table.rows(Kind.CALL)
    times = table.column("start", calls)
    assert (len(calls), table.named(calls)[0]) == (3000, ["cudaGetDevice_v3020"])
    assert int(Path("from").read_text()) < times.min() < times.max() < int(Path("to").read_text())


@pytest.mark.thorough
def test_a_later_window_has_only_its_own_ranges_and_the_names_from_before_it(nsys):
    script = "import nvtx, time\nwhile True:\n  with nvtx.annotate('step', domain='mine'): time.sleep(0.01)"
    options = ("--delay=2s", "--duration=10m")
    with Live(*SIDECAR, "run", *options, "--", SIDECAR[0], "-c", script) as live:
        runs = cache.root() / "runs"
        eventually(lambda: sum(each.stat().st_size for each in runs.glob("*/scratch/*/window-1/spare-*")) > 5000)
        kill_as_a_container(live.process.pid)
        live.finish()
    bundle = only_bundle()
    assert (bundle.steps > 40, bundle.ranges["step"]["domain"], bundle.codes) == (True, "mine", KILLED)
