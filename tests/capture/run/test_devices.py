"""Test which GPU a workload gets, and with what privilege, on a stand-in host with four."""

import json
import shlex

import pytest

from tests.support import images, stand_in_ncu
from tests.support.command import SIDECAR, call, errors_of, lacking, only_bundle, sidecar

pytestmark = pytest.mark.usefixtures("four_gpus")
GPU = [f"GPU-aaaa{number}-0000" for number in range(4)]
MIG = [f"MIG-bbbb{number}-0000" for number in range(2)]


def created(name, image, options, flags):
    """Give the GPU request and the variables that the real engine makes of the command that sidecar would run."""
    result = sidecar(
        "run", "--dry-run", *shlex.split(options), "--", "docker", "run", *shlex.split(flags), image, "env"
    )
    words = shlex.split(result.stdout)
    assert words, result.stderr
    assert call("docker", "create", "--name", name, *words[2 : words.index("--label")], image, "env").returncode == 0
    (details,) = json.loads(call("docker", "inspect", name).stdout)
    return details["HostConfig"]["DeviceRequests"], dict(entry.split("=", 1) for entry in details["Config"]["Env"])


@pytest.mark.parametrize(
    ("wanted", "flags", "uuids"),
    [
        ("1", "--gpus all", [GPU[1]]),
        ("GPU-aaaa2,1", "--gpus 3", [GPU[2], GPU[1]]),
        ("auto", "", [GPU[1]]),
        ("auto", """--gpus '"device=0,2"'""", [GPU[2]]),
        ("2", """--gpus '"device=1,2"' -e CUDA_VISIBLE_DEVICES=1""", [GPU[2]]),
        ("3:1", "--gpus device=3", [MIG[1]]),
        (MIG[0], "--gpus all", [MIG[0]]),
    ],
)
@pytest.mark.thorough(after=3)
def test_every_way_of_naming_the_gpu_agrees(image, container_name, wanted, flags, uuids):
    (request,), variables = created(container_name, image, f"--gpu {wanted}", flags)
    assert request["DeviceIDs"] == uuids
    assert variables["NVIDIA_VISIBLE_DEVICES"] == variables["CUDA_VISIBLE_DEVICES"] == ",".join(uuids)


@pytest.mark.parametrize(
    ("flags", "wanted", "unwanted"),
    [
        ("--device nvidia.com/gpu=all --device /dev/fuse", "--device /dev/fuse --device nvidia.com/gpu=2", "=all"),
        ("--runtime nvidia -e NVIDIA_VISIBLE_DEVICES=1,2", f"--env NVIDIA_VISIBLE_DEVICES={GPU[2]}", "--gpus"),
    ],
)
def test_cdi_and_the_runtime_keep_their_own_way(image, flags, wanted, unwanted):
    line = sidecar("run", "--dry-run", "--gpu", "2", "--", "docker", "run", *flags.split(), image).stdout
    assert (wanted in line, unwanted in line) == (True, False)


def test_no_gpu_is_given_unasked(image, container_name):
    requests, variables = created(container_name, image, "--mode kernels", "")
    assert (requests, "CUDA_VISIBLE_DEVICES" in variables) == (None, False)


def test_the_driver_capabilities_that_profilers_need_are_added(image, container_name):
    flags = "--gpus all,capabilities=video -e NVIDIA_DRIVER_CAPABILITIES=video,utility"
    (request,), variables = created(container_name, image, "--gpu 1", flags)
    assert set(request["Capabilities"][0]) == {"video", "compute", "utility", "gpu"}
    assert variables["NVIDIA_DRIVER_CAPABILITIES"] == "video,utility,compute"


@pytest.mark.parametrize(
    ("wanted", "flags", "words"),
    [
        ("7", "--gpus all", [GPU[0], MIG[1]]),
        ("2", "--gpus device=1", ["--gpu 2", "--gpus device=1"]),
        ("1", "--gpus 1", ["allows GPU 0"]),
        ("0", "--gpus all -e CUDA_VISIBLE_DEVICES=1", ["CUDA_VISIBLE_DEVICES=1"]),
        ("0", "--device nvidia.com/gpu=1", ["nvidia.com/gpu=1"]),
        ("0", "--runtime nvidia -e NVIDIA_VISIBLE_DEVICES=none", ["allows no GPU"]),
        ("3", "--gpus all", ["MIG", "3:0"]),
    ],
)
def test_a_gpu_that_is_absent_or_not_allowed_is_refused(image, wanted, flags, words):
    result = sidecar("run", "--gpu", wanted, "--", "docker", "run", *flags.split(), image)
    assert result.returncode == 2
    assert [word for word in words if word not in result.stderr] == []


def test_a_local_program_gets_the_uuid_and_hears_of_its_neighbour(nsys):
    command = ["env", "CUDA_VISIBLE_DEVICES=0,1", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES"]
    shared, idle = (sidecar("run", "--gpu", wanted, "--", *command) for wanted in ("0", "auto"))
    assert (shared.stdout.strip(), idle.stdout.strip()) == (GPU[0], GPU[1])
    assert ("(process 1 of root)" in shared.stderr, "also in use" in idle.stderr) == (True, False)
    assert sidecar("run", "--gpu", "auto", "--", "true", env={"CUDA_VISIBLE_DEVICES": "0"}).returncode == 125
    assert sidecar("run", "--gpu", "2", "--", *command).returncode == 2


def with_driver_setting(value, *command):
    """Run in a mount namespace where /proc/driver/nvidia/params has this setting."""
    script = f"mount -t tmpfs x /proc/driver && mkdir /proc/driver/nvidia && echo 'RmProfilingAdminOnly: {value}'"
    if call("unshare", "--mount", "sh", "-c", "mount -t tmpfs x /proc/driver").returncode:
        lacking("a stand-in for the driver's settings needs root")
    return call("unshare", "--mount", "sh", "-c", f'{script} >/proc/driver/nvidia/params && exec "$@"', "sh", *command)


@pytest.mark.parametrize(
    ("setting", "options", "flags", "added"),
    [
        (1, "--mode kernels", "--cap-drop ALL", True),
        (1, "--nsys-arg=--gpu-metrics-devices=all", "", True),
        (1, "--mode trace", "", False),
        (0, "--mode kernels", "", False),
        (1, "--mode kernels", "--privileged", False),
    ],
)
def test_a_capability_is_added_only_when_needed(image, setting, options, flags, added):
    result = with_driver_setting(
        setting, *SIDECAR, "run", "--dry-run", *options.split(), "--", "docker", "run", *flags.split(), image
    )
    assert result.returncode == 0, result.stderr
    assert ("--cap-add SYS_ADMIN" in result.stdout, "administrators only" in result.stderr) == (added, added)
    assert result.stdout.count("--privileged") == flags.count("--privileged")
    assert "=all" not in result.stderr  # Only the workload's GPUs are sampled.


def test_the_user_is_never_changed_but_the_flag_is_named(docker, image_files):
    command = ["--", "docker", "run", images.build(docker, image_files, "USER 1234")]
    result = with_driver_setting(1, *SIDECAR, "run", "--mode", "kernels", *command)
    assert (result.returncode, "`--user 0`" in result.stderr) == (125, True)
    diagnosis = json.loads(with_driver_setting(1, *SIDECAR, "doctor", "--json", *command).stdout)
    assert "counter-permission" in {finding["code"] for finding in diagnosis["modes"]["kernels"]["findings"]}
    assert errors_of(diagnosis["modes"]["trace"]) == ["no-cuda-data"]  # The container has no GPU here.


def test_a_local_program_without_the_capability_is_not_started(nsys):
    result = with_driver_setting(
        1, "setpriv", "--bounding-set=-all", *SIDECAR, "run", "--mode", "kernels", "--", "echo", "ran"
    )
    assert (result.returncode, result.stdout, "sudo -E" in result.stderr) == (125, "", True)


@pytest.mark.parametrize(("on_error", "code", "output"), [("fail", 125, ""), ("continue", 0, "ran\n")])
def test_busy_counters_are_found_before_the_workload_starts(ncu, on_error, code, output):
    busy = stand_in_ncu.install(ncu, refuses="==ERROR== Profiling failed because a driver resource was unavailable.")
    result = sidecar("run", "--mode", "kernels", "--ncu", busy, "--on-error", on_error, "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (code, output)
    assert only_bundle().summary["findings"][0]["code"] == "counters-in-use"


def test_a_full_disk_is_found_before_the_workload_starts(nsys):
    script = 'mkdir -p "$SIDECAR_CACHE/runs" && mount -t tmpfs -o size=20m x "$SIDECAR_CACHE/runs" && exec "$@"'
    result = with_driver_setting(0, "sh", "-c", script, "sh", *SIDECAR, "run", "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (125, "")
    assert "disk-full" in only_bundle().codes


def test_auto_passes_over_a_card_in_mig_mode_that_has_no_instance():
    assert "Using GPU 2 " in sidecar("run", "--dry-run", "--gpu", "auto", "--", "true", env={"STAND_IN_ODD": 1}).stderr


@pytest.mark.parametrize(
    ("variables", "is_told"),
    [
        ({"STAND_IN_ODD": 1}, True),
        ({}, False),
        ({"STAND_IN_ODD": 1, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, False),
        ({"STAND_IN_ODD": 1, "CUDA_VISIBLE_DEVICES": GPU[2]}, False),
    ],
)
def test_cudas_numbers_are_doubted_among_unlike_cards(variables, is_told):
    result = sidecar("run", "--dry-run", "--gpu", "2", "--", "true", env={"CUDA_VISIBLE_DEVICES": 2} | variables)
    assert (result.returncode, "CUDA_DEVICE_ORDER=PCI_BUS_ID" in result.stderr) == (0, is_told)
