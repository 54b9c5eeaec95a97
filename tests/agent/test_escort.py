"""Run the real escort between the stand-ins for CUPTI and for nsys's library. test_gpu_endings.py has the real ones."""

import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest

from sidecar.agent.backends.nsys.escorts import Escorts
from sidecar.agent.backends.nsys.spare_copy import SpareCopy
from sidecar.agent.capture import Capture
from sidecar.core.bundle import scratch, spare_copy
from sidecar.core.kit.agent import native
from sidecar.protocol.ledger import Flag
from sidecar.report.analysis.opening import Opener
from tests.support.command import eventually
from tests.support.cuda import SOURCES

KERNELS_A_STEP = 5


@pytest.fixture(scope="module")
def nsys_library(stand_in):
    return stand_in.compile("libToolsInjection64.so", "-shared", "-fPIC", SOURCES / "nsys_library.c")


@pytest.fixture
def escorts(tmp_path):
    return Escorts(str(tmp_path))


@pytest.fixture
def start(cuda, stand_in, nsys_library, escorts):
    given = {**os.environb, b"CUDA_INJECTION64_PATH": bytes(nsys_library)}
    environment = escorts.placed_in(given, str(native("escort.so")))
    started = []

    def start(*arguments, **options):
        command = [stand_in.server, *arguments]
        started.append(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def kernels():
    return Path("kernels").stat().st_size if Path("kernels").exists() else 0


@pytest.mark.parametrize("version", [26, 130001])
def test_counts_are_exact_on_a_clean_exit(cuda, start, escorts, version):
    cuda(cupti=version)
    assert start("count", "300").wait() == 0
    assert (kernels(), escorts.ledger.launches, escorts.newly_lost()) == (300 * KERNELS_A_STEP, kernels(), [])


@pytest.mark.parametrize("version", [26, 130001])
def test_a_process_that_is_killed_has_handed_its_kernels_over(cuda, start, escorts, version):
    cuda(cupti=version)
    server = start("serve")
    eventually(lambda: kernels() > 500 and escorts.processes[0].delivered_until)
    server.kill()
    server.wait()
    (lost,) = escorts.newly_lost()
    assert (lost.pid, bool(lost.flags & Flag.CANNOT_FLUSH)) == (server.pid, version == 26)


@pytest.fixture
def spare(escorts, tmp_path):
    """Keep a spare copy, and give a function that counts its kernels."""
    folder = tmp_path / "recording"
    folder.mkdir()
    SpareCopy(escorts).begin(Capture(str(folder), "server"))
    opened = time.time_ns()

    def count():
        path = spare_copy.joined(scratch.Capture(folder), opened, tmp_path)
        return (Opener().file(path).summary.gpu.kernel_count or 0) if path else 0

    return count


def test_the_spare_copy_is_exact_on_a_clean_exit_and_open_to_a_collector_of_another_user(start, spare, tmp_path):
    assert start("count", "300", umask=0o077).wait() == 0
    assert spare() == 300 * KERNELS_A_STEP
    assert [each.stat().st_mode & 0o777 for each in tmp_path.glob("recording/spare-*")] == [0o644]


def test_the_spare_copy_of_a_killed_process_has_all_that_had_been_delivered(start, spare, escorts):
    server = start("serve")
    handed_over = eventually(lambda: kernels() > 500 and kernels())
    moment = time.time_ns()
    eventually(lambda: escorts.processes[0].delivered_until > moment)
    server.kill()
    server.wait()
    assert handed_over <= spare() <= escorts.ledger.launches


def test_a_limit_on_the_size_of_files_ends_the_spare_copy_and_not_the_process(start, spare):
    limit = (4000, 4000)
    assert start("count", "300", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit)).wait() == 0
    assert spare() < 300 * KERNELS_A_STEP


def test_nothing_more_reaches_nsys_past_the_limit(start, escorts):
    escorts.ledger.event_limit = 500
    assert start("count", "1000").wait() == 0
    assert (500 <= kernels() < 1000, escorts.ledger.launches) == (True, 1000 * KERNELS_A_STEP)


def test_a_library_that_exits_as_it_starts_does_not_end_the_process(cuda, start, escorts):
    cuda(nsys_exits=1)
    server = start("serve")
    assert server.stdout.readline().startswith(b"serving")
    server.send_signal(signal.SIGTERM)
    assert (server.wait(), [each.flags & Flag.NSYS_FAILED for each in escorts.newly_lost()]) == (0, [Flag.NSYS_FAILED])


@pytest.fixture(scope="module")
def late_buffers(stand_in):
    source = SOURCES / "late_buffers.c"
    (stand_in.folder / "late").mkdir()
    library = stand_in.compile("late/libToolsInjection64.so", "-shared", "-fPIC", "-DAS_NSYS", source)
    return stand_in.compile("late/program", "-rdynamic", source), library


@pytest.mark.parametrize(
    ("returned", "passed_on"),
    [
        ("3 2 1", "call1 copy1 call2 copy2 call3 copy3"),
        ("3 2", "call2 copy2 call3 copy3"),
        ("2 wait 1 3", "call2 copy2 copy1 call3 copy3"),
    ],
    ids=["late", "never", "too late"],
)
def test_a_threads_calls_reach_nsys_in_their_order(late_buffers, escorts, returned, passed_on):
    """Otherwise nsys cannot import the recording at all."""
    program, library = late_buffers
    environment = escorts.placed_in({b"CUDA_INJECTION64_PATH": bytes(library)}, str(native("escort.so")))
    done = subprocess.run([program, *returned.split()], env=environment, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout.split()) == (0, passed_on.split())
