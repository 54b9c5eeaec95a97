"""Profile in a real Apptainer, and in enroot. tests/support/hpc.py says when enroot is a stand-in."""

import hashlib
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from sidecar.core.host import driver
from tests.support.command import SIDECAR, Live, errors_of, only_bundle, sidecar


@pytest.mark.parametrize(
    "line",
    ["apptainer exec --userns --nv IMAGE steps count 4 6", "singularity -q run --userns --containall --env A=1 IMAGE"],
)
def test_a_read_only_image_is_profiled_with_no_privilege(sif, line):
    before = hashlib.sha256(sif.read_bytes()).digest()
    result = sidecar("run", "--", *line.replace("IMAGE", str(sif)).split())
    assert (result.returncode, result.stdout) == (6, "done\n"), result.stderr
    assert (only_bundle().steps, only_bundle().manifest["image"]) == (4, str(sif))
    assert driver.cuda_version() or "Run it on a machine with an NVIDIA GPU" in result.stderr
    assert hashlib.sha256(sif.read_bytes()).digest() == before


def test_a_service_in_apptainer_is_captured_and_stopped(sif):
    with Live(*SIDECAR, "run", "--mode=live", "--", "apptainer", "exec", "--userns", sif, "steps", "serve") as live:
        live.expect("serving")
        name = live.text.partition("sidecar capture ")[2].split()[0]
        assert sidecar("capture", name, "--duration=0.5s").returncode == 0
        live.process.send_signal(signal.SIGTERM)
        assert live.finish() == 3, live.text
    assert only_bundle().steps > 0


def test_what_cannot_start_is_told_in_apptainers_words(sif):
    result = sidecar("run", "--", "apptainer", "exec", "absent.sif", "echo", "started")
    assert (result.returncode, result.stdout, "could not start absent.sif" in result.stderr) == (125, "", True)
    result = sidecar("run", "--", "apptainer", "exec", "-u", sif, "absent")
    assert (result.returncode, "did not start" in result.stderr) == (255, True), result.stderr
    found = json.loads(sidecar("doctor", "--json", "--", "apptainer", "exec", "-u", sif, "absent").stdout)
    assert errors_of(found["modes"]["trace"]) == ["no-cuda-data"]


@pytest.mark.parametrize(("command", "count"), [([], 2), (["steps", "count", "3"], 3)])
def test_enroot_runs_its_entrypoint_once(enroot, command, count):
    result = sidecar("run", "--", "enroot", "start", "--env", "TOKEN=secret", enroot, *command)
    assert (result.returncode, result.stdout) == (0, "entrypoint\ndone\n"), result.stderr
    assert only_bundle().steps == count and "secret" not in json.dumps(only_bundle().manifest)


def test_the_chosen_gpus_reach_the_container(sif, four_gpus):
    script = "echo $CUDA_VISIBLE_DEVICES"
    result = sidecar("run", "--mode=live", "--gpu=0,1", "--", "apptainer", "exec", "-ue", sif, "sh", "-c", script)
    assert [each[:4] for each in result.stdout.split(",")] == ["GPU-"] * 2, result.stderr


@pytest.mark.parametrize(
    ("variables", "options"),
    [
        ([], "--bind data:/data --env OWN=1"),
        (["APPTAINER_BIND=data:/data", "APPTAINERENV_OWN=1"], ""),
        (["APPTAINER_MOUNT=type=bind,src=data,dst=/data"], "--env OWN=1"),
    ],
)
@pytest.mark.thorough(after=1)
def test_apptainer_keeps_the_commands_own_mounts_and_variables(sif, four_gpus, variables, options):
    Path("data").mkdir()
    Path("data/set").write_text("samples\n")
    command = [*variables, "apptainer", "exec", "-ue", *options.split(), sif, "sh", "-c", "cat /data/set; echo $OWN"]
    result = sidecar("run", "--mode=live", "--gpu=1", "--", *command)
    assert (result.returncode, result.stdout) == (0, "samples\n1\n"), result.stderr


@pytest.mark.parametrize("start", ["apptainer exec -u --bind {list} {sif}", "enroot start --mount {list} {box}"])
@pytest.mark.thorough(after=1)
def test_a_mounted_preload_list_is_still_loaded(sif, enroot, start):
    Path("list").write_text("libm.so.6\n")
    words = start.format(list=f"{Path.cwd()}/list:/etc/ld.so.preload", sif=sif, box=enroot).split()
    result = sidecar("run", "--", *words, "sh", "-c", "cat /etc/ld.so.preload; steps count 2")
    assert ("libm.so.6" in result.stdout.split(), only_bundle().steps) == (True, 2), result.stderr


def test_a_pipe_of_variables_is_left_for_the_workload(sif):
    os.mkfifo("pipe")
    command = ["apptainer", "exec", "-u", "--env-file", "pipe", sif, "sh", "-c", "echo $OWN"]
    with subprocess.Popen(["sh", "-c", "echo OWN=1 > pipe"]) as writer:
        try:
            assert sidecar("run", "--", *command, timeout=90).stdout == "1\n"
        finally:
            writer.kill()
