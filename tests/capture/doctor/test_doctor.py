"""Test `sidecar doctor`."""

import json
import os
import re
from pathlib import Path

import pytest

from sidecar.agent.probes.gpu_probe import visible_gpus
from sidecar.capture.doctor.target_checks import NO_GPU
from sidecar.capture.targets import recognise
from sidecar.capture.targets.base import ASKED_IN_VAIN, NO_DRIVER
from sidecar.capture.targets.docker.container import INSTALL_TOOLKIT
from sidecar.core.host import driver
from sidecar.core.settings.modes import MODES
from tests.support.command import errors_of, sidecar


def verdicts(said):
    return dict(re.findall(r"^--mode (\w+): (.*)", said, re.MULTILINE))


def test_doctor_is_useful_with_no_gpu_and_changes_nothing():
    if visible_gpus():
        pytest.skip("this machine has a GPU")
    result = sidecar(
        "doctor", env={"SIDECAR_CACHE": Path("cache").absolute(), "SIDECAR_LOCKS": Path("locks").absolute()}
    )
    assert verdicts(result.stdout) == dict.fromkeys(MODES, "does not work")
    assert result.stdout.count("[no-cuda-data]") == 1
    assert f"For every mode:\n  error [no-cuda-data] {NO_GPU}\n    {NO_DRIVER}\n" in result.stdout
    assert "`sidecar demo`" in result.stdout
    assert not [path for path in Path().rglob("*") if "answers" not in path.parts and path.name != "cache"]


def test_doctor_looks_inside_a_container_without_running_its_command(image):
    command = [
        "docker",
        "run",
        "--rm",
        "-e",
        "TOKEN=hf_0123456789",
        "-v",
        f"{os.getcwd()}:/work",
        image,
        "sh",
        "-c",
        ":>/work/ran",
    ]
    result = sidecar("doctor", "--json", "--", *command)
    modes = json.loads(result.stdout)["modes"]
    for mode in ("trace", "kernels"):
        assert (modes[mode]["works"], errors_of(modes[mode])) == (False, ["no-cuda-data"])
    assert (os.listdir(), "hf_0123456789" in result.stdout) == ([], False)
    missing = json.loads(sidecar("doctor", "--json", "--", "docker", "run", "localhost/absent").stdout)
    assert "is not here" in missing["findings"][0]["message"]


def test_with_a_gpu_every_mode_works_and_nothing_is_advised(cuda):
    said = sidecar("doctor").stdout
    assert verdicts(said) == dict.fromkeys(MODES, "works")
    assert not re.search(r"error|warning|no GPU", said, re.IGNORECASE)


def test_an_absent_engine_is_said_once(cuda, docker):
    no_engine = {"DOCKER_HOST": f"unix://{os.getcwd()}/absent"}
    said = sidecar("doctor", "--", "docker", "run", "localhost/absent", env=no_engine).stdout
    assert verdicts(said) == dict.fromkeys(MODES, "does not work") | {"watch": "works"}
    assert (said.count("could not be reached"), said.count("`docker info`"), "`sidecar demo`" in said) == (1, 1, False)
    assert "For trace, memory, live, kernels, hot:" in said


@pytest.mark.parametrize(
    ("options", "fix"), [(["--gpus", "all"], INSTALL_TOOLKIT), ([], "Add `--gpus all` to the command.")]
)
@pytest.mark.thorough(after=1)
def test_a_container_with_no_gpu_is_told_what_it_lacks(cuda, image, options, fix):
    result = sidecar("doctor", "--json", "--", "docker", "run", "--rm", *options, image)
    trace = json.loads(result.stdout)["modes"]["trace"]
    assert (trace["works"], trace["findings"][0]["fix"], result.stderr) == (False, fix, "")


@pytest.mark.parametrize(
    ("command", "fix"),
    [
        ("docker run IMAGE", "Add `--gpus all` to the command."),
        ("podman run IMAGE", "Add `--device nvidia.com/gpu=all` to the command."),
        ("apptainer exec IMAGE true", "Add `--nv` to the command."),
        ("enroot start IMAGE", "Add `--env NVIDIA_VISIBLE_DEVICES=all` to the command."),
        ("docker run --gpus all IMAGE", ASKED_IN_VAIN),
        ("docker run --runtime nvidia IMAGE", ASKED_IN_VAIN),
        ("apptainer exec --nv IMAGE true", ASKED_IN_VAIN),
        ("python train.py", ASKED_IN_VAIN),
    ],
)
def test_nothing_is_advised_that_the_command_has_or_that_cannot_help(command, fix, monkeypatch):
    (target,) = recognise(command.split())
    monkeypatch.setattr(driver, "cuda_version", lambda: (13, 0))
    assert target.how_to_get_gpu() == fix
    monkeypatch.setattr(driver, "cuda_version", lambda: None)
    assert target.how_to_get_gpu() == NO_DRIVER
