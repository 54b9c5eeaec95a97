"""Run through a real sshd. The far side is this machine, with an empty cache, no sidecar and no network."""

import ctypes
import json
import os
import shlex
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest

from sidecar.core.bundle import manifest
from sidecar.core.kit import cache
from tests.conftest import FIXTURES
from tests.support import manual, ssh, stand_in_ncu, stand_in_nsys
from tests.support.command import SIDECAR, Live, bundles, call, errors_of, eventually, lacking, only_bundle, sidecar
from tests.support.hanging import PROGRAMS, line_of

ODD = ["a b", "$HOME", "`id`", "; touch oops", "it's", '"', "", "*", "line\nbreak", "\\", "é", "--out", "!x"]
ON_A_MAC = "import sys; import numpy, pyarrow; sys.platform = 'darwin'; import sidecar.__main__"


def over_ssh(*arguments, **options):
    return sidecar("--host", "far", *arguments, **options)


def test_a_first_run_sends_what_is_lacking_once_and_is_analysed_here(far, steps):
    first = over_ssh("run", "--", steps, "count", "5", "7")
    assert (first.returncode, first.stdout) == (7, "done\n"), first.stderr
    assert "Sending sidecar to far" in first.stderr and "Sending nsight-" in first.stderr
    bundle = only_bundle()
    manifest.verify(bundle.path, manifest.read(bundle.path))
    assert (bundle.steps, bundle.manifest["exit_code"]) == (5, 7)
    assert {"report.nsys-rep", "report.html"} <= set(os.listdir(bundle.path))
    assert first.stderr.count("Bundle: ") == 1 and str(bundle.path.absolute()) in first.stderr
    assert not far.waiting() and not list(far.cache.glob("calls/*"))
    assert not list(far.cache.glob("kit/*/*/numpy"))  # So nothing can have been analysed there.

    second = sidecar("--host=behind", "run", "--strict", "--out", "other", "--", steps, "count", "2")
    assert (second.returncode, "Sending" in second.stderr, only_bundle("other").steps) == (124, False, 2), second.stderr


def test_arguments_and_streams_pass_unchanged(far):
    script = 'printf "[%s]" "$@"; cat; echo said >&2; exit 255'
    result = over_ssh("run", "--mode=live", "--", "sh", "-c", script, "sh", *ODD, input="fed\n")
    assert (result.returncode, result.stdout) == (255, "".join(f"[{word}]" for word in ODD) + "fed\n")
    assert "said\n" in result.stderr and "connection" not in result.stderr
    assert "sidecar --host far capture " in result.stderr


def test_a_typed_ssh_means_what_it_meant(far, steps, image):
    line = f"cd /usr && docker run --rm --network=none -e W=$PWD {image} sh -c 'echo $W; steps count 3'; exit 9"
    result = sidecar("run", "--", "ssh", "-o", "BatchMode=yes", "far", "-T", line)
    assert (result.returncode, result.stdout) == (9, "/usr\ndone\n"), result.stderr
    assert (only_bundle().steps, only_bundle().manifest["image"]) == (3, image)


def test_an_engine_over_ssh_gets_the_clients_variables_and_files(far, image, monkeypatch):
    Path("my env").write_text("FROM_FILE=1 2\nBARE\n")
    command = ["docker", "run", "--rm", "--network=none", "--env-file", "my env", "-ie", "TOKEN", image]
    socket = os.environ.get("DOCKER_HOST", "").removeprefix("unix://")
    variables = {"DOCKER_HOST": f"ssh://far{socket}", "TOKEN": "secret $x", "BARE": "b"}
    script = 'echo "$FROM_FILE|$TOKEN|$BARE"; steps count 2'
    result = sidecar("run", "--", *command, "sh", "-c", script, env=variables)
    assert (result.returncode, result.stdout) == (0, "1 2|secret $x|b\ndone\n"), result.stderr
    assert only_bundle().steps == 2 and "secret" not in json.dumps(only_bundle().manifest)


def test_a_docker_context_over_ssh_serves_run_and_capture(far, image, container_name, tmp_path):
    socket = os.environ.get("DOCKER_HOST", "").removeprefix("unix://")
    own = {"DOCKER_CONFIG": tmp_path / "docker", "DOCKER_HOST": ""}
    call("docker", "context", "create", "robot", f"--docker=host=ssh://far{socket}", env=own, check=True)
    call("docker", "context", "use", "robot", env=own, check=True)
    command = ["docker", "run", "-d", "--network=none", "--name", container_name, image, "steps", "serve"]
    armed = sidecar("run", "--mode=live", "--", *command, env=own)
    assert f"sidecar --host far capture {container_name}" in armed.stderr
    result = sidecar("capture", container_name, "--duration=0.5s", env=own)
    assert (result.returncode, only_bundle().steps > 0) == (0, True), result.stderr


def test_a_terminal_reaches_the_workload_with_its_size_and_ctrl_c(far, steps):
    script = f"trap 'echo caught; exit 5' INT; stty size; {steps} chat"
    with Live(*SIDECAR, "--host", "far", "run", "--", "sh", "-c", script, terminal=True) as live:
        live.expect("24 80")
        live.type("hello\n")
        live.expect("you said: hello")
        time.sleep(1)  # A process that a signal ends may lose its last second.
        live.type("\x03")
        assert live.finish() == 5, live.text
    assert "caught" in live.text and only_bundle().steps == 1


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.thorough(after=1)
def test_with_no_terminal_a_signal_still_arrives_once(far, steps, send):
    with Live(*SIDECAR, "--host", "far", "run", "--", steps, "serve") as live:
        live.expect("serving")
        send(live.process.pid, signal.SIGTERM)
        assert live.finish() == 3, live.text
    assert live.text.count("drained") == 1 and only_bundle().steps


def test_after_a_dropped_link_the_next_command_fetches_what_was_left(far, steps, tmp_path, monkeypatch):
    script = f"{steps} count 4; until [ -e {tmp_path}/go ]; do sleep 0.1; done"
    with Live(*SIDECAR, "--host", "far", "run", "--", "sh", "-c", script) as live:
        live.expect("done")
        far.drop_connections()
        assert live.finish() == 255
    assert "sidecar --host far reports list" in live.text and not bundles()
    Path("go").touch()
    eventually(far.waiting)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    listed = over_ssh("reports", "list")
    assert (only_bundle(tmp_path / "profiles").steps, far.waiting(), os.listdir()) == (4, [], [])
    assert str(only_bundle(tmp_path / "profiles").path) in listed.stdout


@pytest.mark.thorough
def test_a_detached_container_is_captured_later(far, image, container_name):
    command = ["docker", "run", "-d", "--network=none", "--name", container_name, image, "steps", "serve"]
    armed = over_ssh("run", "--mode=live", "--", *command)
    assert f"sidecar --host far capture {container_name}" in armed.stderr
    result = over_ssh("capture", container_name, "--duration=1s", "--json")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["ranges"][0]["count"] == only_bundle().steps > 0
    refused = over_ssh("capture", "no-such-thing")
    assert (refused.returncode, "no container or armed run" in refused.stderr) == (125, True)


def test_windows_arrive_while_it_runs_and_keep_holds_here(far, steps):
    options = ["--mode=live", "--every=4s", "--duration=0.3s", "--keep=2"]
    with Live(*SIDECAR, "--host", "far", "run", *options, "--", steps, "serve") as live:
        seen = set()
        eventually(lambda: seen.update(Path("profiles").glob("*/summary.json")) or len(seen) > 2, 120)
        live.process.terminate()
        assert live.finish() == 3, live.text
    assert len(bundles()) == 2


def test_a_signal_is_passed_on_whichever_thread_takes_it(far, steps):
    with Live(*SIDECAR, "--host", "far", "run", "--mode=live", "--", steps, "serve") as live:
        live.expect("serving")
        pid = live.process.pid
        other = min({int(task.name) for task in Path(f"/proc/{pid}/task").iterdir()} - {pid})
        assert ctypes.CDLL(None).tgkill(pid, other, signal.SIGTERM) == 0
        assert live.finish() == 3, live.text


def test_where_no_nsys_runs_the_far_one_converts(far, steps):
    result = call(sys.executable, "-c", ON_A_MAC, "--host", "far", "run", "--", steps, "count", "3")
    assert (result.returncode, only_bundle().steps) == (0, 3), result.stderr
    assert result.stderr.count("far converts it") == 1


@pytest.mark.thorough
def test_doctor_and_watch_run_there(far, nvml, tmp_path, monkeypatch):
    found = json.loads(over_ssh("doctor", "--json").stdout)
    assert found["facts"]["host"].startswith("far, with ") and "Python 3.12" in found["facts"]["sidecar"]
    assert errors_of(found["modes"]["trace"]) == errors_of(found["modes"]["watch"]) == ["no-cuda-data"]
    with (far.folder / "config").open("r+") as config:
        usual = config.read()
        config.seek(0)
        config.write(f"Host gpus\n  SetEnv LD_PRELOAD={nvml} SIDECAR_LOCKS={tmp_path}/locks\n{usual}")
    result = sidecar("--host", "gpus", "watch", "--duration=2s", "--sample=network")
    assert result.returncode == 0, result.stderr
    assert only_bundle().summary["watch"]["duration_ns"] > 0 and only_bundle().summary["network"]["duration_ns"] > 0


def test_the_docs_commands(far, image, steps, container_name, monkeypatch):
    manual.put_on_path(monkeypatch)
    ours = {"robot": "far", "IMAGE python train.py": f"{image} steps count 1", "python train.py": f"{steps} count 1"}
    ours |= {"llm IMAGE": f"llm {image} steps serve", "llm": container_name, "docker run": "docker run --network=none"}
    for line in manual.lines("ssh"):
        code, said = manual.typed(line, ours)
        assert code == 0, said
    assert [each.steps > 0 for each in bundles()] == [True] * 3


def test_an_unreachable_host_is_an_error_and_a_finding(far):
    result = sidecar("--host", "gone", "run", "--", "echo", "started")
    assert (result.returncode, result.stdout) == (125, "")
    assert "gone cannot be reached" in result.stderr and "Connection refused" in result.stderr
    diagnosis = sidecar("--host", "gone", "doctor", "--json")
    assert [each["code"] for each in json.loads(diagnosis.stdout)["findings"]] == ["host-unreachable"]


def pretending(tmp_path, machine):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/uname").write_text(f'#!/bin/sh\n[ "$1" = -m ] && echo {machine} || /bin/uname "$@"\n')
    (tmp_path / "bin/uname").chmod(0o755)
    return f"{tmp_path}/bin:/usr/bin:/bin"


@pytest.mark.slow
def test_an_unknown_processor_is_refused_unless_it_may_run_unprofiled(tmp_path, monkeypatch):
    with ssh.started(PATH=pretending(tmp_path, "ppc64le")) as server:
        server.use(monkeypatch)
        result = over_ssh("run", "--", "echo", "a  b")
        assert (result.returncode, result.stdout, "runs Linux ppc64le" in result.stderr) == (125, "", True)
        result = over_ssh("run", "--on-error=continue", "--", "echo", "a  b")
        assert (result.returncode, result.stdout) == (0, "a  b\n")


@pytest.mark.slow
def test_an_account_with_no_shell_is_refused(monkeypatch):
    with ssh.started("ForceCommand echo This account is for backups") as server:
        server.use(monkeypatch)
        result = over_ssh("run", "--", "true")
    assert (result.returncode, "ordinary shell" in result.stderr) == (125, True)


@pytest.mark.parametrize("size", ["20m", "520m"])
@pytest.mark.thorough(after=1)
def test_a_full_disk_is_refused_before_the_workload(nsys, small_disk, monkeypatch, size):
    """The larger disk holds sidecar, and not Nsight."""
    with ssh.started(SIDECAR_CACHE=small_disk(size)) as server:
        server.use(monkeypatch)
        result = over_ssh("run", "--", "echo", "started")
    assert (result.returncode, result.stdout) == (125, "")
    assert " free for " in result.stderr and "SIDECAR_CACHE on a larger disk" in result.stderr


@pytest.mark.skipif(cache.ARCH == "aarch64", reason="the other tests run on Arm already")
@pytest.mark.thorough
def test_an_arm_machine_gets_its_own_parts(compile_c, tmp_path, monkeypatch):
    """qemu runs the far side. It records with mode live, because nsys cannot run under emulation."""
    qemu = shutil.which("qemu-aarch64-static") or lacking("there is no qemu")
    program = compile_c("steps.c", compiler="aarch64-linux-gnu-gcc")
    magic = r"\x7fELF\x02\x01\x01" + r"\x00" * 9 + r"\x02\x00\xb7\x00"
    mask = r"\xff" * 7 + r"\x00" + r"\xff" * 8 + r"\xfe\xff\xff\xff"
    manual.script("arm/qemu", f'exec {qemu} -L /usr/aarch64-linux-gnu "$@"')
    # Only a session's own user namespace learns to run Arm programs.
    manual.script(
        "arm/session",
        f"mount -t binfmt_misc formats {tmp_path}/arm/formats || exit\n"
        f"printf %s ':arm:M::{magic}:{mask}:{tmp_path}/arm/qemu:' >{tmp_path}/arm/formats/register\n"
        'eval "$SSH_ORIGINAL_COMMAND"',
    )
    Path("arm/formats").mkdir()
    session = ["unshare", "--user", "--map-root-user", "--mount", f"{tmp_path}/arm/session"]
    if call(*session).returncode:
        lacking("a user namespace cannot have its own binfmt_misc, which needs Linux 6.7")
    with ssh.started(f"ForceCommand {shlex.join(session)}", PATH=pretending(tmp_path, "aarch64")) as server:
        server.use(monkeypatch)
        result = over_ssh("run", "--mode=live", "--duration=1m", "--", program, "count", "300", "4")
        assert os.listdir(server.cache / "kit") == ["aarch64"]
    assert (result.returncode, result.stdout) == (4, "done\n"), result.stderr
    assert only_bundle().steps > 0


@pytest.mark.thorough
def test_a_dry_run_sends_and_leaves_nothing(nsys, steps, monkeypatch):
    def files():
        return {path for folder in (server.cache, Path.cwd()) for path in folder.rglob("*")}

    with ssh.started() as server:
        server.use(monkeypatch)
        first = over_ssh("run", "--dry-run", "--", "A=1", steps)
        assert (first.returncode, first.stdout, server.cache.exists()) == (0, f"env A=1 {steps}\n", False)
        assert over_ssh("run", "--mode=live", "--", "A=1", "sh", "-c", "echo $A").stdout == "1\n"
        before = files()
        second = over_ssh("run", "--dry-run", "--", steps)
        assert (second.returncode, second.stdout, files()) == (0, f"{steps}\n", before), second.stderr
        assert "The kit lacks" in second.stderr


@pytest.mark.thorough
def test_a_stuck_jobs_answer_arrives_while_it_hangs(far):
    program = (sys.executable, PROGRAMS / "at_exit.py", "hang")
    with Live(*SIDECAR, "--host", "far", "run", "--stuck-after=1s", "--", *program) as live:
        live.expect("The workload has been left as it is")
        assert only_bundle().summary["stuck"]["where"] == line_of("at_exit.py", "# waits")
        live.process.terminate()
        live.finish()


@pytest.mark.thorough
def test_mode_hot_runs_twice_there_and_is_joined_here(far, nsys, ncu):
    tracer = stand_in_nsys.install(nsys, FIXTURES / "range-kinds.nsys-rep")
    measurer = stand_in_ncu.install(ncu, FIXTURES / "range-kinds.ncu-rep")
    hot = ["run", "--mode=hot", "--strict", "--nsys", Path(tracer).absolute(), "--ncu", Path(measurer).absolute()]
    result = over_ssh(*hot, "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (0, "ran\nran\n"), result.stderr
    assert (only_bundle().summary["hot"]["covered_fraction"], only_bundle().manifest["exit_code"]) == (1, 0)
    preview = over_ssh(*hot, "--dry-run", "--from", only_bundle().path, "--", "echo", "ran")
    assert (preview.returncode, "The agent would run: ncu" in preview.stderr) == (0, True), preview.stderr
