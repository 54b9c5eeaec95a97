"""Test what the recorder does for each version of CUPTI, and on a Jetson, with the stand-in driver."""

import graphlib
import shutil
import signal
from pathlib import Path

import pytest

from sidecar.core.kit import agent
from sidecar.core.kit.versions import dotted
from sidecar.protocol import cupti_versions
from sidecar.protocol.records import Outcome
from tests.support.command import REPOSITORY, call, lacking, only_bundle, sidecar
from tests.support.cuda import StandIn, recorder_sources
from tests.support.recorded import recorded


def assert_whole(outcome, contents):
    trace = contents.trace
    assert (outcome, trace.launches.without_work) == (Outcome.RECORDED, 0)
    assert trace.launches.calls > 0


@pytest.mark.parametrize("version", [24, 26, 27, 28, 130000])
@pytest.mark.thorough(after=1)
def test_a_cupti_that_cannot_be_switched_off_stays_on_and_each_window_has_only_its_own_work(cuda, stand_in, version):
    cuda(cupti=version, never_disable=1)
    with recorded(stand_in.with_cupti, "serve", "2") as server:
        for _ in range(4):
            outcome, contents = server.window()
            assert_whole(outcome, contents)
            assert contents.trace.work.start.min() >= 0
            assert [each.code for each in contents.findings] == ["cupti-stays-on"]


def test_a_cupti_that_stays_on_still_gives_way_between_windows(cuda, stand_in):
    cuda(cupti=26)
    with recorded(stand_in.with_cupti, "serve") as server:
        assert_whole(*server.window())
        server.process.send_signal(signal.SIGUSR1)
        assert server.process.stdout.readline() == "subscribed: 0\n"
        assert server.window()[0] == Outcome.OTHER_SUBSCRIBER


def test_recording_is_never_switched_while_a_module_loads(cuda, stand_in):
    """The first load began before the window. The stand-in aborts where the real CUPTI can deadlock."""
    with recorded(stand_in.with_cupti, "load") as server:
        for _ in range(2):
            # With loads back to back, it may rightly find no moment at which to start.
            assert server.window(records=20)[0] in (Outcome.RECORDED, Outcome.NEVER_CALM)


def test_cuda_11_8_is_not_taken_for_12_1_whose_number_it_shares(cuda, stand_in):
    Path("cupti.c").write_text("int cuptiGetVersion(unsigned *version) { *version = 18; return 0; }")
    Path("versions").write_text("libcupti.so.11.8 { global: *; };")
    call("cc", "-shared", "-fPIC", "-Wl,--version-script=versions", "-o", "libcupti.so.11.8", "cupti.c")
    with recorded(stand_in.server, "serve", cupti=Path("libcupti.so.11.8").absolute()) as server:
        outcome, contents = server.window()
    assert (outcome, "older than CUDA 12.1" in contents.findings[0].message) == (Outcome.UNSAFE_CUPTI, True)


def test_the_arm_recorder_under_emulation(nvtx_headers, tmp_path):
    qemu = shutil.which("qemu-aarch64-static") or lacking("there is no qemu-aarch64-static")
    (tmp_path / "arm").mkdir()
    arm = StandIn(tmp_path / "arm", nvtx_headers, compiler="aarch64-linux-gnu-gcc")
    (arm.folder / "touchy").write_text("1")
    recorder = agent.native("recorder.so").parents[1] / "aarch64/recorder.so"
    emulated = [qemu, "-L", "/usr/aarch64-linux-gnu", "-E", f"LD_LIBRARY_PATH={arm.folder}"]
    with recorded(*emulated, arm.with_cupti, "serve", "2", recorder=recorder) as server:
        for _ in range(2):
            outcome, contents = server.window()
            assert_whole(outcome, contents)
        server.process.send_signal(signal.SIGUSR1)
        assert server.process.stdout.readline() == "subscribed: 0\n"
    assert {"first_node", "second_node"} < {each.name for each in contents.trace.operations}


@pytest.mark.parametrize(
    ("version", "options", "is_recorded"),
    [
        (130001, ["--user=1234:1234"], False),
        (130001, ["--user=1234:1234", "--group-add={group}"], True),
        (24, ["--user=1234:1234", "--group-add={group}"], False),
        (24, [], True),
    ],
    ids=str,
)
@pytest.mark.thorough(after=1)
def test_on_a_jetson_it_never_subscribes_without_the_rights(cuda, cuda_image, version, options, is_recorded):
    """sidecar on the host sees no Jetson here, so only the recorder's own check stands in the way."""
    Path("version").write_text(str(version))
    node = "/dev/nvgpu/igpu0/prof"
    Path("node").touch()
    group = Path("node").stat().st_gid
    options = [each.format(group=group) for each in options]
    Path("node").chmod(0o660)
    mounts = ["-v", f"{Path.cwd()}/node:{node}", "-v", f"{Path.cwd()}/version:/driver/cupti"]
    run = ["docker", "run", "--rm", "--network=none", *mounts, *options, cuda_image, "with-cupti", "count", "5"]
    assert sidecar("run", "--mode=live", "--duration=1m", "--no-sample=dram", "--", *run).returncode == 0
    bundle = only_bundle()
    assert (bundle.summary["gpu"]["kernel_count"] == 25, "jetson-needs-root" in bundle.codes) == (
        is_recorded,
        not is_recorded,
    )


def test_the_manual_lists_the_tables_versions():
    page = (REPOSITORY / "docs/live.md").read_text()
    for stays_on in (False, True):
        releases = (each for each in cupti_versions.ACCEPTED if each.stays_on == stays_on)
        names = {130000: "13.0.0", 130001: "13.0 Update 1"}
        assert f"| {', '.join(names.get(each.first) or dotted(each.cuda) for each in releases)} |" in page


def test_the_recorders_files_do_not_call_each_other_in_a_circle():
    assert call("cc", "-c", *recorder_sources()).returncode == 0
    symbols = {each.name: call("nm", "-gP", each).stdout.splitlines() for each in Path().glob("*.o")}
    home = {line.split()[0]: name for name, lines in symbols.items() for line in lines if line.split()[1] != "U"}
    needs = {name: {home.get(line.split()[0], name) for line in lines} - {name} for name, lines in symbols.items()}
    assert "cupti.o" in needs["control.o"]
    graphlib.TopologicalSorter(needs).prepare()
