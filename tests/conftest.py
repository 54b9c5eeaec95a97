import contextlib
import fcntl
import importlib.util
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from sidecar.capture.targets.injection import DEFAULT_IMAGE
from sidecar.core.errors import SidecarError
from sidecar.core.host import driver
from sidecar.core.kit import agent, cache, choose, fetch, nsight
from tests.support import images
from tests.support.command import REPOSITORY, call, eventually, lacking

pytest_plugins = [
    "tests.support.compose",
    "tests.support.board",
    "tests.support.cluster",
    "tests.support.cuda",
    "tests.support.ssh",
    "tests.support.hpc",
    "tests.support.tiers",
]
WORKLOADS = Path(__file__).parent / "workloads"
FIXTURES = Path(__file__).parent / "fixtures"
RELEASED = Path(__file__).parent / "released/0.1.0"
NSIGHT = (2025, 3)  # This version recorded the fixtures.

for variable in [name for name in os.environ if name.startswith(("SIDECAR_", "SUDO_"))]:
    del os.environ[variable]
# This is apart from the user's own cache, and is kept between runs.
CACHE = Path(os.environ.get("TESTS_CACHE") or Path.home() / ".cache/gpu-sidecar-tests").absolute()
# Any sidecar takes over the runs in its cache that have lost their collector, so workers share only what is fetched.
os.environ["SIDECAR_CACHE"] = str(CACHE / os.environ.get("PYTEST_XDIST_WORKER", "alone"))
cache.root().mkdir(parents=True, exist_ok=True)
for shared in ("kit", "index"):
    (CACHE / shared).mkdir(exist_ok=True)
    with contextlib.suppress(FileExistsError):
        (cache.root() / shared).symlink_to(Path("..", shared))
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Otherwise each import of numpy spins a thread on every core for a while.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(REPOSITORY), os.environ.get("PYTHONPATH")]))


@pytest.fixture(autouse=True, scope="session")
def without_earlier_runs():
    """The first test would otherwise deliver what an interrupted suite left."""
    call("rm", "-rf", cache.root() / "runs")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def nsys():
    """Give a real nsys, which records NVTX ranges on any machine."""
    try:
        if not choose.on_host("nsys") and not choose.in_cache("nsys"):
            nsight.download("nsys", driver.cuda_version(), () if driver.cuda_version() else NSIGHT)
        agent.code(agent.local_python())
        agent.code(fetch.python())  # Fetch these now, so that no test meets the messages of a first run.
        fetch.libraries()
        return choose.choose("nsys", driver.cuda_version())
    except SidecarError as error:
        lacking(error.problem)


@pytest.fixture(scope="session")
def compile_c(tmp_path_factory, nsys):
    def build(name, *flags, compiler="cc"):
        if not shutil.which(compiler):
            lacking(f"there is no {compiler}")
        out = tmp_path_factory.mktemp("built") / Path(name).stem
        headers = nsys.program.parent / "nvtx/include"
        subprocess.run([compiler, f"-I{headers}", "-o", out, WORKLOADS / name, *flags, "-ldl"], check=True)
        return out

    return build


@pytest.fixture(scope="session")
def steps(compile_c):
    return compile_c("steps.c")


@pytest.fixture(scope="session")
def observer(compile_c):
    return compile_c("observer.c")


def engine_or_skip(name):
    if not shutil.which(name) or call(name, "info").returncode:
        lacking(f"no {name} engine answers here")
    return name


@pytest.fixture(scope="session")
def docker():
    return engine_or_skip("docker")


@pytest.fixture(scope="session")
def podman():
    return engine_or_skip("podman")


@pytest.fixture(scope="session")
def image_files(steps, observer):
    return images.with_shell() | {"/bin/steps": steps, "/bin/observer": observer}


@pytest.fixture(scope="session")
def image(docker, image_files):
    return images.build(docker, image_files)


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    if not shutil.which("nvcc"):
        pytest.skip("there is no nvcc")
    folder = tmp_path_factory.mktemp("cuda")
    names = ("three_models", "range_kinds", "endings", "parts", "checked_server", "busy_threads", "two_streams")
    builds = [
        subprocess.Popen(["nvcc", "-arch=native", "-o", folder / n, WORKLOADS / f"{n}.cu", "-ldl"]) for n in names
    ]
    assert [build.wait() for build in builds] == [0] * len(names)
    return {name: folder / name for name in names}


@pytest.fixture
def endless():
    if not importlib.util.find_spec("torchvision"):
        pytest.skip("there is no torchvision")
    return [sys.executable, WORKLOADS / "endless.py"]


@pytest.fixture
def other_sampler(nsys):
    """Hold the counters of a real GPU with no pause, as another profiler would."""
    flags = ["--gpu-metrics-devices=all", "--trace=none", "--sample=none", "--output=other"]
    script = "touch sampling; while [ ! -e enough ]; do sleep 0.1; done"
    with subprocess.Popen([nsys.program, "profile", *flags, "sh", "-c", script], stdout=subprocess.DEVNULL):
        try:
            eventually(Path("sampling").exists, 20)
            yield
        finally:
            Path("enough").touch()


@pytest.fixture(scope="session")
def gpu_image(docker, image_files, programs):
    files = image_files | {f"/bin/{name}": path for name, path in programs.items()}
    files |= images.libraries_of(*programs.values())
    return images.build(docker, files, "ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64")


@pytest.fixture
def use_own_cache(monkeypatch):
    """Give a function that moves this test's runs to a folder of their own. The kit stays the shared one."""

    def use(folder=Path("cache")):
        monkeypatch.setenv("SIDECAR_KIT", str(cache.kit_folder()))
        monkeypatch.setenv("SIDECAR_CACHE", str(folder.absolute()))
        return folder

    return use


@pytest.fixture
def small_disk(tmp_path):
    def mount(size):
        (folder := tmp_path / "small").mkdir()
        if call("mount", "-t", "tmpfs", "-o", f"size={size}", "small", folder).returncode:
            lacking("no small disk can be mounted")
        return folder

    yield mount
    call("umount", "--lazy", tmp_path / "small")


@pytest.fixture
def container_name(docker):
    name = f"sidecar-test-{uuid.uuid4().hex[:8]}"
    yield name
    call(docker, "rm", "--force", name)


@pytest.fixture(scope="session")
def ncu(nsys):
    """Give a real ncu, which reads reports on any machine."""
    return choose.choose("ncu", driver.cuda_version())


@pytest.fixture(scope="session")
def nvml(compile_c):
    return compile_c("../support/stand_in_nvml.c", "-shared", "-fPIC", "-Wl,-soname,libnvidia-ml.so.1")


@pytest.fixture
def four_gpus(nvml, monkeypatch, tmp_path):
    """Give the commands that a test starts the stand-in NVML, and locks of their own."""
    if driver.cuda_version():
        pytest.skip("a stand-in cannot be mixed with a real driver")
    monkeypatch.setenv("LD_PRELOAD", str(nvml))  # Unlike a library path, this does not reach the real nsys.
    monkeypatch.setenv("SIDECAR_LOCKS", str(tmp_path / "locks"))
    for name in ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)


def build_our_image(*options):
    """TESTS_IMAGE_IS_BUILT=1 uses the one that is there."""
    if not os.environ.get("TESTS_IMAGE_IS_BUILT"):
        if call("docker", "image", "inspect", images.BASE).returncode:
            lacking(f"there is no {images.BASE}: run `tests/lab/docker base`")
        arguments = [*options, *(f"--build-arg={name}={value}" for name, value in images.BUILD_ARGUMENTS.items())]
        # Only one of pytest's workers may build at a time.
        with (CACHE / "image.lock").open("w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            built = subprocess.run([REPOSITORY / "images/build", "--network=host", *arguments], capture_output=True)
        assert built.returncode == 0, built.stderr[-3000:]


@pytest.fixture(scope="session")
def own_image(docker, nsys):
    build_our_image()
    return DEFAULT_IMAGE


@pytest.fixture(scope="session")
def live_image(docker, nsys):
    build_our_image("--target=live")
    return f"{DEFAULT_IMAGE}-live"
