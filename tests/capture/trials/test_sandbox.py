"""A trial leaves nothing behind. These run on the real engines."""

import hashlib
import json
import os
import signal
import socket
import subprocess
import sys
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest

from sidecar.capture.targets.engine import Engine
from sidecar.capture.trials import running
from sidecar.capture.trials.orders import Order, Permissions
from sidecar.capture.trials.sandbox.mounts import Mount
from sidecar.capture.trials.sandbox.shields import Shields
from sidecar.core.errors import UsageError
from sidecar.core.kit import cache
from sidecar.core.settings.profile import Profile
from tests.support import images, jetson_containers
from tests.support.command import SIDECAR, call, eventually, sidecar

# It overwrites, appends and creates, and then shows what it sees.
VANDAL = "for d in {0}; do echo changed > $d/kept; echo more >> $d/log; echo new > $d/new; cat $d/log $d/new; done"
SEEN = "first\nmore\nnew\n"
PODMAN_LIMITS = ["--ulimit", "nofile=1024:1024", "--ulimit", "nproc=4096:4096"]


@pytest.fixture(autouse=True)
def own_cache(use_own_cache):
    use_own_cache()


def folder_of_the_user(name="work"):
    folder = Path(name).absolute()
    folder.mkdir()
    (folder / "kept").write_text("precious\n")
    (folder / "log").write_text("first\n")
    return folder


def state_of(folder):
    paths = [folder, *sorted(folder.rglob("*"))]
    contents = [hashlib.sha256(path.read_bytes()).hexdigest() for path in paths if path.is_file()]
    return [(path, path.stat().st_mode, path.stat().st_uid, path.stat().st_mtime_ns) for path in paths], contents


def trial(*command, limit_s=120, variables=None, switches=(), **allowed):
    words = [str(word) for word in command]
    order = Order(command=words, permissions=Permissions(**allowed), title="", limit_s=limit_s)
    order.variables = variables or {}
    order.switches = list(switches)
    return running.perform(order, Profile())


def left_of(engine, run):
    label = f"--filter=label=gpu-sidecar.trial={run}"
    return call(engine, "ps", "-aq", label).stdout.split() + call(engine, "volume", "ls", "-q", label).stdout.split()


@pytest.fixture
def runs(monkeypatch):
    """List the ids of this test's runs, since other tests have theirs in the same engine."""
    from sidecar.capture.trials.sandbox.premises import Premises

    seen = []
    clear = Premises.clear
    monkeypatch.setattr(Premises, "clear", lambda self: (seen.append(self.folder.name), clear(self)))
    return seen


def assert_cleared(engine, runs):
    assert runs
    assert [each for run in runs for each in left_of(engine, run)] == []
    assert list((cache.root() / "trials").iterdir()) == []


@pytest.fixture
def volume(request, docker):
    def make(engine=docker, *options):
        name = f"sidecar-test-{uuid.uuid4().hex[:8]}"
        assert call(engine, "volume", "create", *options, name).returncode == 0
        request.addfinalizer(lambda: call(engine, "volume", "rm", "--force", name))
        folder = Path(json.loads(call(engine, "volume", "inspect", name).stdout)[0]["Mountpoint"])
        (folder / "kept").write_text("precious\n")
        (folder / "log").write_text("first\n")
        return name, folder

    return make


def test_every_kind_of_mount_takes_changes_and_keeps_none(image, volume, runs):
    work, odd, read_only = folder_of_the_user(), folder_of_the_user("a, b:c"), folder_of_the_user("data")
    name, stored = volume()
    Path("settings").write_text("mine\n")
    with socket.socket(socket.AF_UNIX) as service:
        service.bind("service")
    before = [state_of(each) for each in (work, odd, stored)]
    mounts = ["-v", "./work:/work", "--mount", f'type=bind,"source={odd}",target=/odd', "-v", f"{name}:/stored"]
    mounts += ["-v", f"{work}:/again", "-v", f"{read_only}:/data:ro", "-v", "./settings:/settings"]
    mounts += ["-v", "./missing:/missing", "-v", f"{name}-missing:/fresh", "-v", "./service:/service"]
    script = VANDAL.format("/work /odd /stored") + "; cat /again/new; echo x >> /settings; cat /settings"
    script += "; echo x > /missing/x; echo x > /fresh/x; (echo x > /data/x) 2>&- || echo refused"
    script += "; test -e /service || echo no socket; ls /sys/class/net/*/address"

    ran = trial("docker", "run", *mounts, image, "sh", "-c", script)

    assert ran.last_output == 3 * SEEN + "new\nmine\nx\nrefused\nno socket\n/sys/class/net/lo/address\n"
    assert [state_of(each) for each in (work, odd, stored)] == before
    assert Path("settings").read_text() == "mine\n"
    assert not Path("missing").exists()
    assert call("docker", "volume", "inspect", f"{name}-missing").returncode != 0
    assert_cleared("docker", runs)


@pytest.mark.parametrize(("security", "is_rootless"), [("[name=seccomp]", False), ("[name=rootless]", True)])
def test_a_rootless_docker_gets_overlays_in_which_a_folder_can_be_removed(monkeypatch, security, is_rootless):
    asked = []

    def ask(_, *arguments, **__):
        asked.append(arguments)
        answer = security if arguments[0] == "info" else '[{"Mountpoint": "/layers"}]'
        return subprocess.CompletedProcess(arguments, 0, answer, "")

    monkeypatch.setattr(Engine, "ask", ask)
    shields = Shields(Engine("docker", ["docker"]), "image", Permissions(), SimpleNamespace(name="run", label="a=b"))
    shields.for_all([Mount("bind", str(folder_of_the_user()), "/work")])

    (options,) = [word for arguments in asked for word in arguments if word.startswith("o=lowerdir=")]
    assert options.endswith(",userxattr") == is_rootless


def test_a_real_run_keeps_its_name_and_the_trial_its_user(image, container_name, runs):
    work = folder_of_the_user()
    for path in (work, *work.iterdir()):
        os.chown(path, 1234, 1234)
    work.chmod(0o700)
    before = state_of(work)
    assert call("docker", "create", "--name", container_name, "--network", "none", image, "sh").returncode == 0
    options = ["--name", container_name, "-dite", "A=1", "-p", "80:80", "--network", "host", "--restart", "always"]
    options += ["--cidfile", "id", "-u", "1234", "-v", f"{work}:/work"]

    ran = trial(
        "docker", "run", *options, image, "sh", "-c", VANDAL.format("/work") + "; echo $A $B", variables={"B": "2"}
    )

    assert (ran.exit_code, ran.last_output) == (0, SEEN + "1 2\n")
    assert state_of(work) == before
    assert not Path("id").exists()
    assert call("docker", "inspect", container_name).returncode == 0
    assert_cleared("docker", runs)


@pytest.mark.thorough(after=1)
@pytest.mark.parametrize(("devices", "seen"), [(False, ""), (True, "/dev/motor\n/dev/serial\n")])
def test_devices_must_be_allowed(image, devices, seen):
    options = ["--device", "/dev/null:/dev/motor", "-v", "/dev/zero:/dev/serial"]
    ran = trial("docker", "run", *options, image, "sh", "-c", "ls /dev/motor /dev/serial 2>&-", devices=devices)
    assert ran.last_output == seen


STARTS_A_TRIAL = """
import sys
from tests.capture.trials.test_sandbox import trial
trial(*sys.argv[1:])
"""


@pytest.mark.thorough(after=1)
@pytest.mark.parametrize("how", ["kill", "kill-the-watchdog-too", "kill-the-profile", "interrupt-the-profile"])
def test_after_a_kill_the_files_are_the_same_and_all_is_cleared(image, how):
    work = folder_of_the_user()
    before = state_of(work)
    marker = f"marker-{uuid.uuid4().hex}"
    command = [
        "docker",
        "run",
        "-v",
        f"{work}:/work",
        image,
        "sh",
        "-c",
        VANDAL.format("/work") + f"; echo {marker}; sleep 999",
    ]
    start = [*SIDECAR, "try", "--"] if "profile" in how else [sys.executable, "-c", STARTS_A_TRIAL]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])}
    process = subprocess.Popen([*start, *command], env=environment)
    output = eventually(lambda: [each for each in cache.root().glob("trials/*/output") if marker in each.read_text()])[
        0
    ]
    run = output.parent.name
    assert len(left_of("docker", run)) >= 3

    if how == "kill-the-watchdog-too":
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        for child in children:
            os.kill(int(child), signal.SIGKILL)
    process.send_signal(signal.SIGINT if how.startswith("interrupt") else signal.SIGKILL)
    assert process.wait() == (130 if how.startswith("interrupt") else -signal.SIGKILL)
    if how == "kill-the-watchdog-too":
        assert state_of(work) == before
        assert left_of("docker", run)
        trial("true", in_place=True)

    eventually(lambda: not output.parent.exists())
    assert left_of("docker", run) == []
    assert state_of(work) == before
    assert list(cache.root().glob("runs/*")) == []
    assert not Path("profiles").exists()


def test_a_local_program_is_refused_unless_it_may_run_in_place():
    result = sidecar("try", "--", "sh", "-c", "echo x > touched")
    assert result.returncode == 2
    assert "give --in-place" in result.stderr
    assert not Path("touched").exists()


def test_a_local_program_that_hangs_is_ended_with_all_that_it_started():
    script = "setsid sleep 999 & echo $!; wait"
    ran = trial("sh", "-c", script, limit_s=1, in_place=True)
    assert ran.ending == "cut"
    for pid in ran.last_output.split():
        status = Path(f"/proc/{pid}/stat")
        assert not status.exists() or ") Z" in status.read_text()


@pytest.mark.thorough
def test_what_cannot_be_shielded_is_refused(image, volume):
    name, _ = volume("docker", "--opt", "type=tmpfs", "--opt", "device=tmpfs")
    for options in (["-v", f"{name}:/x"], ["--volumes-from", "other"]):
        with pytest.raises(UsageError, match="cannot keep it from changing"):
            trial("docker", "run", *options, image, "sh", "-c", "true")


@pytest.mark.thorough
def test_in_place_writes_to_the_real_files(image):
    work = folder_of_the_user()
    trial("docker", "run", "-v", f"{work}:/work", image, "sh", "-c", VANDAL.format("/work"), in_place=True)
    assert (work / "kept").read_text() == "changed\n"


@pytest.mark.thorough
def test_a_disk_inside_a_mounted_folder_is_seen_and_shielded(image, small_disk, tmp_path):
    disk = small_disk("1m")
    (disk / "log").write_text("first\n")
    before = state_of(disk)
    ran = trial("docker", "run", "-v", f"{tmp_path}:/all", image, "sh", "-c", VANDAL.format("/all/small"))
    assert ran.last_output == SEEN
    assert state_of(disk) == before


@pytest.mark.thorough
def test_workers_get_shared_memory_and_the_hosts_stays_untouched(image):
    name = f"/dev/shm/sidecar-test-{uuid.uuid4().hex}"
    script = f"echo x > {name}; cat /proc/mounts"
    assert "size=67108864k" in trial("docker", "run", "--ipc=host", image, "sh", "-c", script).last_output
    assert not os.path.exists(name)
    ran = trial("docker", "run", image, "sh", "-c", script, switches=["workers"])
    assert (ran.added_shm, "size=8388608k" in ran.last_output) == ("8g", True)


@pytest.mark.thorough
def test_podman(podman, image_files, volume, runs):
    work = folder_of_the_user()
    name, stored = volume(podman)
    before = [state_of(work), state_of(stored)]
    options = [*PODMAN_LIMITS, "--rmi", "-v", f"{work}:/work", "-v", f"{name}:/stored"]
    image = images.build(podman, image_files)

    ran = trial(podman, "run", *options, image, "sh", "-c", VANDAL.format("/work /stored") + "; sleep 999", limit_s=20)

    assert (ran.ending, ran.last_output) == ("cut", 2 * SEEN)
    assert [state_of(work), state_of(stored)] == before
    assert call(podman, "image", "inspect", image).returncode == 0
    assert_cleared(podman, runs)


@pytest.mark.thorough(after=1)
@pytest.mark.parametrize("verb", ["run", "up"])
def test_a_compose_service_runs_alone_and_changes_nothing(image, volume, runs, verb):
    work = folder_of_the_user("my $work")
    name, stored = volume()
    before = [state_of(work), state_of(stored)]
    script = VANDAL.format("/work /stored") + "; echo $A $B; test ! -e /dev/motor"
    train = {
        "image": image,
        "container_name": name,
        "command": ["sh", "-c", script.replace("$", "$$") if verb == "up" else "exit 1"],
        "environment": {"A": "cost$$1"},
        "ports": ["80:80"],
        "devices": ["/dev/null:/dev/motor"],
        "restart": "always",
        "depends_on": ["database"],
        "volumes": ["./my $$work:/work", "stored:/stored", "fresh:/fresh"],
    }
    project = {"name": name, "volumes": {"stored": {"external": True, "name": name}, "fresh": {}}}
    project["services"] = {"train": train, "database": {"image": image, "command": ["sleep", "999"]}}
    Path("compose.yaml").write_text(json.dumps(project))
    words = ["up", "-d", "train"] if verb == "up" else ["run", "-P", "--name", name, "train", "sh", "-c", script]

    ran = trial("docker", "compose", *words, variables={"B": "2"})

    assert (ran.exit_code, ran.last_output) == (0, 2 * SEEN + "cost$1 2\n")
    assert [state_of(work), state_of(stored)] == before
    for listing in (["ps", "-a"], ["volume", "ls"], ["network", "ls"]):
        for own in (name, f"gpu-sidecar-trial-{runs[0]}"):
            assert call("docker", *listing, "-q", f"--filter=label=com.docker.compose.project={own}").stdout == ""
    assert_cleared("docker", runs)


@pytest.mark.thorough
def test_the_jetson_launchers_own_mounts_are_shielded_too(image, orin, monkeypatch, runs):
    jetson_containers.install(orin, monkeypatch)
    data = folder_of_the_user("data")
    launcher = Path("checkout/run.sh")
    if not launcher.exists():
        pytest.skip("the real launcher would mount its own folders")
    launcher.write_text(launcher.read_text().replace("--rm", f"--rm --volume {data}:/data"))
    before = state_of(data)

    ran = trial("jetson-containers", "run", image, "sh", "-c", VANDAL.format("/data"))

    assert ran.last_output == SEEN
    assert state_of(data) == before
    assert jetson_containers.TOKEN not in " ".join(ran.shown_command)
    assert_cleared("docker", runs)
