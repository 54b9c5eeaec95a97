"""Make a release, and fetch each of its parts again from a registry on the loopback address."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from sidecar import __version__
from tests.support import images, manual
from tests.support.command import REPOSITORY, call, eventually, lacking
from tests.support.ssh import free_port, listens

RELEASE = REPOSITORY / "scripts/release"


@pytest.fixture
def registry(docker):
    for tool in ("docker-registry", "helm"):
        if not shutil.which(tool):
            lacking(f"there is no {tool}")
    port = free_port()
    host = f"127.0.0.1:{port}"
    storage = f"storage: {{filesystem: {{rootdirectory: {Path('stored').absolute()}}}}}"
    Path("registry.yml").write_text(f"version: 0.1\nhttp: {{addr: '{host}'}}\n{storage}\n")
    with subprocess.Popen(["docker-registry", "serve", "registry.yml"], stderr=subprocess.DEVNULL) as server:
        try:
            eventually(lambda: listens(port))
            yield host
        finally:
            server.kill()
            forget_images_of(host)
    shutil.rmtree("stored", ignore_errors=True)


def forget_images_of(host):
    names = call("docker", "images", "--format={{.Repository}}:{{.Tag}}").stdout.split()
    for name in names:
        if name.startswith(f"{host}/"):
            call("docker", "rmi", name)


@pytest.mark.thorough
@pytest.mark.timeout(1800)
def test_what_is_pushed_can_be_pulled_and_used(registry):
    place = f"{registry}/team"
    options = ["--network=host", *(f"--build-arg={name}={value}" for name, value in images.BUILD_ARGUMENTS.items())]
    result = call(RELEASE, place, *options, env={"DIST": "dist", "PYTHON": sys.executable}, timeout=1700)
    assert result.returncode == 0, result.stderr[-3000:]
    forget_images_of(registry)

    for tag in (__version__, f"{__version__}-live"):
        ran = call("docker", "run", "--rm", "--network=none", f"{place}/gpu-sidecar:{tag}", "--version")
        assert __version__ in ran.stdout, ran.stderr

    call("docker", "build", "--output=pulled", "-", input=f"FROM {place}/gpu-sidecar-wheel:{__version__}", check=True)
    (wheel,) = Path("pulled").iterdir()
    assert wheel.read_bytes() == Path("dist", wheel.name).read_bytes()
    hooks = [Path(name) for name in zipfile.ZipFile(wheel).namelist() if name.endswith("/hook.so")]
    assert sorted(hook.parent.name for hook in hooks) == ["aarch64", "x86_64"]

    chart = (f"oci://{place}/charts/gpu-sidecar", f"--version={__version__}", "--plain-http")
    rendered = call("helm", "template", *chart, f"--set=image.repository={place}/gpu-sidecar")
    assert f'image: "{place}/gpu-sidecar:{__version__}"' in rendered.stdout, rendered.stderr


@pytest.mark.parametrize(
    ("arguments", "said"),
    [([], "scripts/release REGISTRY"), (["team"], "names no host"), (["https://127.0.0.1:1"], "without https://")],
)
def test_a_doubtful_registry_is_refused_before_anything_runs(arguments, said):
    for tool in ("docker", "helm"):
        manual.script(f"bin/{tool}", "touch ran; exit 1")
    result = call(RELEASE, *arguments, env={"PATH": f"{Path('bin').absolute()}:/usr/bin:/bin", "DIST": "dist"})
    assert (result.returncode, said in result.stderr, Path("ran").exists()) == (2, True, False)
