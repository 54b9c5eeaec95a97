"""Run the docs' commands, page by page and in order. Those for a cluster, SSH or a job run with their own tests.

With no GPU, a command that needs one must be refused for that reason.
"""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from sidecar.agent.probes.gpu_probe import visible_gpus
from sidecar.core.kit import cache
from tests.conftest import RELEASED
from tests.support import images, jetson_containers, manual
from tests.support.command import Live, bundles, call, sidecar
from tests.support.compose import SEES_GPU, write
from tests.support.exports import Export

HAS_GPU = bool(visible_gpus())
# For each command that needs a GPU, these are the words with which it must be refused where there is none.
REFUSALS = {
    r"--mode watch|^sidecar watch": "error: There is no GPU to watch",
    r"--gpu ": "error: There is no GPU '0' on this machine",
    r"--mode (kernels|memory|hot --from).* docker run": "could not select device driver",
    r"--mode (kernels|memory|hot --from)": "No GPU is visible there.",
}
SLOWEST_PAGES = ("compose.md", "live.md", "modes.md", "frameworks.md", "try.md", "llm-server.md")
RECORDS = r"sidecar (capture|run(?!.*(--dry-run| -d)))"
PAGES = [page.name for page in manual.PAGES if manual.lines("here", page.name)]


@pytest.fixture(scope="module")
def readers_image(request, docker, image_files):
    """Its programs run briefly. With no command it is a shell on a terminal, and otherwise a server."""
    job, server, files = "steps count 3", "steps serve", image_files
    if HAS_GPU:
        program = request.getfixturevalue("programs")["three_models"]
        job, server = "three_models", "three_models threads 1000000"
        files = files | {"/bin/three_models": program} | images.libraries_of(program)
    files = files | dict.fromkeys(("/bin/python", "/bin/python3", "/app"), f"#!/bin/sh\nexec {job}\n")
    command = json.dumps(["sh", "-c", f"test -t 0 && exec bash; exec {server}"])
    return images.build(docker, files, f"CMD {command}", "ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64")


@pytest.fixture
def reader(request, readers_image, project, container_name, steps, monkeypatch):
    """Make the reader's folder, and return what stands for each of the docs' placeholders."""
    manual.put_on_path(monkeypatch)
    job = request.getfixturevalue("programs")["three_models"] if HAS_GPU else f"{steps} count 3"
    for name in ("bin/python", "bin/torchrun", "bin/accelerate", "app"):
        manual.script(name, f"exec {job}")
    manual.script("bin/autotag", f"echo {readers_image}")
    manual.script("bin/sudo", '[ "$1" = -E ] && shift; exec "$@"')
    write(readers_image, train={"command": "python train.py", **SEES_GPU})
    write(readers_image, "prod.yaml", **{container_name: {"profiles": ["gpu"], **SEES_GPU}})
    shutil.copytree(RELEASED / "bundles/trace", "profiles/ID")
    for name in ("run.nsys-rep", "before.nsys-rep"):
        shutil.copy("profiles/ID/report.nsys-rep", name)
    Export().save("run.sqlite")
    Path("kernels.csv").write_text("ID,Kernel Name,gpu__time_duration.sum\n,,ns\n0,gemm,1200\n")
    Path("ncu.log").write_text("==ERROR== ERR_NVGPUCTRPERM\n")
    return {
        r"(?<=docker run )(?!.*--network)": "--network none ",
        "IMAGE": readers_image,
        r"\bllm\b": container_name,
        "--gpu 1": "--gpu 0",
        r"'gemm\|conv'|attention": "layer",
    }


def follow(line, replacements, refusals=REFUSALS):
    refusal = next((words for sign, words in refusals.items() if not HAS_GPU and re.search(sign, line)), None)
    code, said = manual.typed(line, replacements, may_end=not HAS_GPU)
    if refusal:
        assert (code, refusal in said) == (125, True), said
        return
    if "--fail-above" in line and code == 124:  # The recording that the manual is followed on has few, uneven steps.
        assert "CANNOT TELL" in said and "noise" in said, said
        return
    assert code == 0, said
    if re.search(RECORDS, line):
        assert "Bundle: " in said, said
        assert ("FAILED" in said, "[no-cuda-data]" in said) == (not HAS_GPU, not HAS_GPU), said


def marks_of(page):
    return [pytest.mark.gpu] * HAS_GPU + [pytest.mark.thorough] * (page in SLOWEST_PAGES)


@pytest.mark.parametrize("page", [pytest.param(page, marks=marks_of(page)) for page in PAGES])
def test_a_page(page, reader, request, container_name):
    for line in manual.lines("here", page):
        if line.startswith("sidecar compose"):
            request.getfixturevalue("own_image")
            call("docker", "compose", "-f", "prod.yaml", "--profile", "gpu", "down", "--timeout=0")
        elif line.startswith("docker compose exec"):
            assert len([each for each in bundles() if each.manifest["service"] == "train"]) == 3
            shutil.copy("prod.yaml", "compose.yaml")
            Path("compose.override.yaml").write_text(sidecar("compose", container_name, "--on-demand").stdout)
            assert call("docker", "compose", "up", "-d", container_name).returncode == 0
        elif line.startswith("sidecar run --mode hot"):
            call("docker", "rm", "--force", container_name)
        if HAS_GPU and line.startswith("sidecar watch"):
            with Live(request.getfixturevalue("programs")["three_models"], "threads", 10**6):
                follow(line, reader)
        else:
            follow(line, reader)


@pytest.mark.parametrize("line", manual.lines("jetson"))
def test_on_a_jetson(line, reader, orin, monkeypatch):
    jetson_containers.install(orin, monkeypatch)
    follow(line, reader, refusals={})


@pytest.mark.thorough
def test_the_kit(nsys, monkeypatch):
    """This uses a copy of the tests' own kit, with the version that is there in place of a download."""
    manual.put_on_path(monkeypatch)
    if not cache.parts("nsight-2025.3.1"):
        pytest.skip("the tests use this machine's own Nsight")
    own = Path(cache.root(), f"copy-{os.getpid()}")
    for line in manual.lines("kit"):
        if "import" not in line and not list(own.glob("kit/*/python-*")):
            shutil.rmtree(own, ignore_errors=True)
            own.mkdir()
            subprocess.run(["cp", "-al", cache.kit_folder(), own], check=True)
        elif "import" in line:
            shutil.rmtree(own)
        ours = {
            "^": f"SIDECAR_CACHE={own} ",
            "fetch --cuda 12.6": "fetch --nsight 2025.3",
            "--cuda 12.6": "--no-profilers",
        }
        code, said = manual.typed(line, ours)
        assert code == 0, said
    assert list(own.glob("kit/*/python-*"))
    shutil.rmtree(own)
