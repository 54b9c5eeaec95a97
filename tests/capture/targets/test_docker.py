"""Test with real Docker and real nsys, on images that have no profiler and no Python."""

import json
import os
import re
import shlex
import shutil
import signal
import uuid
from pathlib import Path

import pytest

from sidecar.capture.targets.base import NO_DRIVER
from sidecar.core.host import driver
from sidecar.core.kit import cache
from tests.capture.collect.test_delivery import link_or_copy
from tests.support import images
from tests.support.command import SIDECAR, Live, bundles, call, eventually, lacking, only_bundle, sidecar

RUN = ["docker", "run", "--rm", "--network", "none"]
LOCKED_DOWN = ["--read-only", "--cap-drop", "ALL", "--user", "1234:5678", "--security-opt", "no-new-privileges"]


def profile(*command, **options):
    return sidecar("run", "--", *command, **options)


@pytest.mark.parametrize("flags", [[], ["--init"], LOCKED_DOWN, ["--pid", "host"]], ids=" ".join)
@pytest.mark.thorough(after=2)
def test_the_workload_is_recorded_and_cannot_tell(image, flags):
    script = 'umask 027; observer facts "two words" ""; steps count 3; steps chat; exit 9'
    command = [*RUN, "-i", "-w", "/work", "-e", "OWN=a b", *flags, image, "sh", "-c", script]
    plain, profiled = call(*command, input="hello\n"), profile(*command, input="hello\n")
    assert (profiled.returncode, profiled.stdout) == (9, plain.stdout)
    assert "you said: hello" in profiled.stdout
    if_slow = "sidecar: The workload has ended, and the profiler is saving its recording.\n"
    assert profiled.stderr.replace(if_slow, "").startswith(plain.stderr + "\n")
    assert only_bundle().steps == 4


def test_the_main_process_inherits_what_it_would_have(image):
    command = [*RUN, *LOCKED_DOWN, "-w", "/work", image, "observer", "facts", "caf\u00e9"]
    assert profile(*command).stdout == call(*command).stdout


def test_a_script_entrypoint_keeps_its_name_and_may_drop_its_rights(docker, image_files):
    script = (
        '#!/bin/sh -e\necho "$0 $*"; cat /proc/$$/comm\nexec setpriv --reuid 1234 --regid 1234 --clear-groups "$@"\n'
    )
    files = image_files | {"/entry.sh": script}
    image = images.build(docker, files, 'ENTRYPOINT ["/entry.sh"]', 'CMD ["steps", "count", "4"]')
    assert profile(*RUN, image).stdout == "/entry.sh steps count 4\nentry.sh\ndone\n"
    assert only_bundle().steps == 4


def test_an_image_needs_glibc_and_nothing_else(docker, steps):
    image = images.build(docker, images.glibc() | {"/bin/steps": steps})
    assert profile(*RUN, *LOCKED_DOWN, image, "steps", "count", "2").stdout == "done\n"
    assert only_bundle().steps == 2


@pytest.mark.parametrize("way", ["variable", "file"])
@pytest.mark.thorough(after=1)
def test_the_images_own_preload_stays(docker, image_files, way):
    jemalloc = next(Path("/usr/lib").glob("*/libjemalloc.so.2"), None) or lacking("there is no jemalloc")
    files = image_files | {"/opt/jemalloc.so": jemalloc} | images.libraries_of(jemalloc)
    if way == "file":
        image = images.build(docker, files | {"/etc/ld.so.preload": "/opt/jemalloc.so"})
    else:
        image = images.build(docker, files, "ENV LD_PRELOAD=/opt/jemalloc.so")
    result = profile(*RUN, image, "sh", "-c", "cat /proc/$$/maps; steps count 2")
    assert "/opt/jemalloc.so" in result.stdout
    assert only_bundle().steps == 2


@pytest.mark.parametrize("flags", [[], ["--init"]], ids=" ".join)
def test_the_terminal_works(image, container_name, flags):
    command = [*RUN, "-it", "--name", container_name, *flags, image, "observer", "signals"]
    with Live(*SIDECAR, "run", "--", *command, terminal=True) as live:
        live.expect("ready")
        live.type("\x03")
        live.expect("signal 2")
        live.resize(101, 31)
        live.expect("size 101x31")
        if not flags:  # A container's main process ignores Ctrl-Z.
            live.type("\x1a")
        call("docker", "stop", container_name)
        assert live.finish() == 7
    assert (live.text.count("signal 2"), live.text.count("signal 15")) == (1, 1)


def test_an_interactive_shell_has_job_control(image):
    with Live(*SIDECAR, "run", "--", *RUN, "-it", image, "bash", "--norc", terminal=True) as live:
        live.expect("# ")
        live.type("observer facts; steps count 3; exit 5\n")
        assert live.finish() == 5
    assert "foreground 1" in live.text
    assert "job control" not in live.text
    assert only_bundle().steps == 3


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_to_sidecar_reaches_the_container_once(image, container_name, send):
    with Live(*SIDECAR, "run", "--", *RUN, "--name", container_name, image, "observer", "signals") as live:
        live.expect("ready")
        send(live.process.pid, signal.SIGTERM)
        assert live.finish() == 7
    assert live.text.count("signal 15") == 1


@pytest.mark.parametrize("flags", [[], ["--init"], ["--pid", "host"]], ids=" ".join)
@pytest.mark.thorough(after=1)
def test_exec_and_health_checks_are_left_alone(image, container_name, flags):
    health = ["--health-cmd", "steps count 1", "--health-interval", "200ms"]
    with Live(*SIDECAR, "run", "--", *RUN, "--name", container_name, *health, *flags, image, "steps", "serve") as live:
        live.expect("serving")
        assert "INJECTION" not in call("docker", "exec", container_name, "sh", "-c", "env").stdout
        status = ["docker", "inspect", "--format", "{{.State.Health.Status}}", container_name]
        eventually(lambda: call(*status).stdout.strip() == "healthy")
        call("docker", "stop", container_name)
        assert live.finish() == 3
    assert "drained" in live.text
    assert only_bundle().steps > 0


def test_match_picks_processes_but_not_those_of_exec(docker, image_files, container_name):
    image = images.build(docker, image_files | {"/job": "#!/bin/sh\nsteps count 2\nsteps count 5\nexec steps serve\n"})
    with Live(*SIDECAR, "run", "--match", "count 5", "--", *RUN, "--name", container_name, image, "/job") as live:
        live.expect("serving")
        assert call("docker", "exec", container_name, "steps", "count", "5").stdout == "done\n"
        call("docker", "stop", container_name)
        assert live.finish() == 3
    assert only_bundle().steps == 5


def test_a_killed_container_is_no_success(image, container_name):
    with Live(*SIDECAR, "run", "--", *RUN, "--name", container_name, image, "steps", "serve") as live:
        live.expect("serving")
        call("docker", "kill", container_name)
        assert live.finish() == 137
    assert "killed-before-finalize" in {finding["code"] for finding in only_bundle().manifest["findings"]}


@pytest.mark.parametrize("kind", ["static", "static alone", "musl"])
@pytest.mark.thorough(after=1)
def test_a_program_that_cannot_load_the_hook_runs_and_is_an_error(docker, compile_c, kind):
    if kind == "musl":
        files = {"/bin/observer": compile_c("observer.c", compiler="musl-gcc")}
        files |= {f"/lib/{path.name}": path for path in Path("/lib").glob("ld-musl-*.so.1")}
    else:
        files = {"/bin/observer": compile_c("observer.c", "-static")} | (images.glibc() if kind == "static" else {})
    result = sidecar("run", "--strict", "--", *RUN, images.build(docker, files), "observer", "facts")
    assert result.returncode == 124
    assert "name observer" in result.stdout
    assert only_bundle().codes == {"hook-not-run"}


def test_a_missing_gpu_does_not_stop_a_trace(image):
    if driver.cuda_version():
        pytest.skip("this machine has a driver")
    result = profile(*RUN, "--gpus", "all", image, "steps", "count", "3")
    assert (result.returncode, result.stdout) == (0, "done\n")
    assert "Running without `--gpus all`" in result.stderr
    assert (result.stderr.count("--gpus"), NO_DRIVER in result.stderr) == (1, True)
    assert (only_bundle().steps, only_bundle().codes) == (3, {"no-cuda-data"})


def test_global_flags_sudo_and_container_run(image):
    if not shutil.which("sudo") or call("sudo", "-n", "true").returncode:
        lacking("sudo needs a password here")
    host = call("docker", "context", "inspect", "--format", "{{.Endpoints.docker.Host}}").stdout.strip()
    engine = ["sudo", "-n", "-u", "root", shutil.which("docker"), "-H", host, "--log-level=error"]
    assert profile(*engine, "container", "run", "--rm", "-ieOWN=1", image, "steps", "count", "2").returncode == 0
    assert only_bundle().steps == 2


def test_dry_run_prints_the_command_and_leaves_nothing(image):
    command = [*RUN, "-e", "A=b c", image, "steps", "count", "2"]
    words = shlex.split(sidecar("run", "--dry-run", "--", *command).stdout)
    assert (words[:7], words[-4:]) == (command[:7], command[-4:])
    # No capability, entrypoint or variable is added.
    assert set(words[7:-4:2]) == {"--label", "--mount", "--stop-timeout"}
    run_id = words[words.index("--label") + 1].partition("=")[2]
    assert not Path(os.environ["SIDECAR_CACHE"], "runs", run_id).exists()
    assert not list(Path().iterdir())


def test_a_stopped_container_starts_again_unprofiled(image, container_name):
    assert profile("docker", "run", "--name", container_name, image, "steps", "count", "2").returncode == 0
    again = call("docker", "start", "--attach", container_name)
    assert (again.returncode, again.stdout) == (0, "done\n")
    kept = Path(os.environ["SIDECAR_CACHE"], "runs", only_bundle().path.name)
    assert not list(kept.glob("scratch/capture-*"))
    call("docker", "rm", container_name)
    profile(*RUN, image, "steps", "count", "1")
    assert not kept.exists()


def test_a_detached_container_prints_its_id_and_is_collected_later(image, container_name):
    result = profile(*RUN, "-d", "--name", container_name, image, "steps", "serve")
    assert result.stdout == call("docker", "inspect", "--format", "{{.Id}}", container_name).stdout
    eventually(lambda: "serving" in call("docker", "logs", container_name).stdout)
    call("docker", "stop", container_name)
    (bundle,) = eventually(bundles)
    assert bundle.manifest["exit_code"] == 3
    assert bundle.steps > 0


def test_a_bundle_goes_to_a_volume(image):
    volume = f"sidecar-test-{uuid.uuid4().hex[:8]}"
    try:
        result = sidecar("run", "--out", f"volume:{volume}", "--", *RUN, *LOCKED_DOWN, image, "steps", "count", "2")
        inside = [*RUN, "-v", f"{volume}:/out", image, "sh", "-c"]
        listing = call(*inside, "ls -An /out/*/").stdout.splitlines()[1:]
        summary = json.loads(call(*inside, "cat /out/*/summary.json").stdout)
    finally:
        call("docker", "volume", "rm", volume)
    assert f"volume:{volume}/" in result.stderr
    assert {"manifest.json", "profiler.log", "report.nsys-rep", "summary.json"} <= {
        line.split()[-1] for line in listing
    }
    assert {line.split()[2] for line in listing} == {str(os.getuid())}
    assert summary["ranges"][0]["count"] == 2
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("command", "code", "words"),
    [
        (["--pull", "never", "localhost/no-such-image"], 125, "is not here"),
        (["localhost:1/no-such-image"], 125, "cannot be pulled"),
        (["--no-such-flag=1", "IMAGE"], 125, "did not start"),
        (["IMAGE", "no-such-program"], 127, "did not start"),
    ],
)
def test_a_container_that_cannot_start_leaves_nothing(image, command, code, words):
    result = profile(*RUN, *(word.replace("IMAGE", image) for word in command))
    assert result.returncode == code
    assert words in result.stderr
    assert not list(Path().iterdir())


def test_no_engine(docker):
    result = profile("docker", "run", "x", env={"DOCKER_HOST": f"unix://{Path('absent.sock').absolute()}"})
    assert result.returncode == 125
    assert "`docker info`" in result.stderr


def test_podman(podman, image_files):
    image = images.build(podman, image_files)
    # Without these, Podman raises limits and makes a network, which a nested test machine may not allow.
    plain = ["--network", "none", "--ulimit", "nofile=1024:1024", "--ulimit", "nproc=4096:4096"]
    runtime = ["--runtime", "runc"] if shutil.which("runc") else []  # crun refuses a host with hybrid cgroups.
    result = profile("podman", *runtime, "run", "--rm", *plain, *LOCKED_DOWN, image, "steps", "count", "3", "6")
    assert (result.returncode, result.stdout) == (6, "done\n"), result.stderr
    assert only_bundle().steps == 3


def test_an_init_stays_pid_1(docker, image_files):
    files = image_files | {"/sbin/tini": "#!/bin/sh\necho $$\nsteps count 2\ntrue\n"}
    assert profile(*RUN, "--ulimit", "nofile=128", images.build(docker, files), "/sbin/tini").stdout == "1\ndone\n"
    assert only_bundle().steps == 2


def test_assignments_before_docker_reach_its_client(image):
    result = profile("OWN=a b", *RUN, "-e", "OWN", image, "sh", "-c", 'echo "$OWN"; steps count 2')
    assert (result.stdout, only_bundle().steps) == ("a b\ndone\n", 2)


@pytest.mark.parametrize("mount", ["etc/ld.so.preload:/etc/ld.so.preload:ro", "etc:/etc"])
@pytest.mark.thorough(after=1)
def test_a_mounted_preload_list_stays_the_workloads(image, mount):
    Path("etc").mkdir()
    Path("etc/ld.so.preload").write_text("libm.so.6\n")
    script = "cat /etc/ld.so.preload /proc/$$/maps; steps count 2"
    result = profile(*RUN, "-v", f"{Path.cwd()}/{mount}", image, "sh", "-c", script)
    first, second = result.stdout.splitlines()[:2]
    assert (first, second.endswith("/bin/sh"), "/libm.so.6" in result.stdout) == ("libm.so.6", True, True)
    assert (only_bundle().steps, Path("etc/ld.so.preload").read_text()) == (2, "libm.so.6\n")


@pytest.mark.parametrize(
    ("flags", "daemons", "seconds"),
    [([], None, "60"), (["--stop-timeout=300"], None, "300"), (["--stop-timeout=-1"], None, "-1"), ([], 300, None)],
)
@pytest.mark.thorough(after=1)
def test_the_time_to_stop_in_is_never_shortened(image, flags, daemons, seconds):
    Path("docker").mkdir()
    Path("docker/daemon.json").write_text(json.dumps({"default-stop-timeout": daemons}))
    line = sidecar("run", "--dry-run", "--", *RUN, *flags, image, env={"XDG_CONFIG_HOME": Path.cwd()}).stdout
    assert image in line
    assert re.findall(r"--stop-timeout[ =](\S+)", line) == ([seconds] if seconds else [])


@pytest.mark.thorough
def test_the_kit_stays_while_a_container_mounts_it(image, container_name):
    own = {"SIDECAR_CACHE": Path("cache").absolute()}
    shutil.copytree(cache.kit_folder(), "cache/kit", symlinks=True, copy_function=link_or_copy)
    assert profile("docker", "run", "--name", container_name, image, "steps", "count", "2", env=own).returncode == 0
    refused = sidecar("kit", "remove", "--all", env=own)
    assert (refused.returncode, "nothing was removed" in refused.stderr) == (125, True)
    assert call("docker", "start", "--attach", container_name).stdout == "done\n"
    call("docker", "rm", container_name)
    assert sidecar("kit", "remove", "--all", env=own).returncode == 0
    assert not list(Path("cache/kit").glob("*/[!.]*"))


@pytest.mark.parametrize(("own", "last"), [(512, 131072), (262144, 262144)])
@pytest.mark.thorough(after=1)
def test_the_workloads_own_tunable_is_never_lowered(image, container_name, own, last):
    Path("list").touch()
    tunable = f"glibc.rtld.optional_static_tls={own}"
    options = [
        "--name",
        container_name,
        "-v",
        f"{Path.cwd()}/list:/etc/ld.so.preload",
        "-e",
        f"GLIBC_TUNABLES={tunable}",
    ]
    result = profile("docker", "run", *options, image, "sh", "-c", 'echo "$GLIBC_TUNABLES|$LD_AUDIT"')
    assert result.stdout == f"{tunable}|\n"
    created = call("docker", "inspect", "--format={{.Config.Env}}", container_name).stdout
    assert re.findall(r"static_tls=(\d+)", created)[-1] == str(last)
