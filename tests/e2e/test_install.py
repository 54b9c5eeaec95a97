"""Install sidecar as a user would, and do its main job outside the checkout."""

import sys
from pathlib import Path

import pytest

from tests.support.command import REPOSITORY, call, only_bundle

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("install")]
MOST_MEGABYTES = 250
INSTALLERS = {
    "pip": f"{sys.executable} -m venv venv && venv/bin/pip install -q",
    "pipx": f"{sys.executable} -m pipx install --python {sys.executable}",
    "uv": f"{sys.executable} -m uv tool install --python {sys.executable}",
}
CASES = [
    pytest.param(installer, source, marks=[pytest.mark.thorough] * ((installer, source) != ("uv", "wheel")))
    for installer in INSTALLERS
    for source in ("wheel", "git")
]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    result = call(
        sys.executable, "-m", "uv", "build", "--wheel", "-o", out := tmp_path_factory.mktemp("wheel"), REPOSITORY
    )
    assert result.returncode == 0, result.stderr
    return next(out.glob("*.whl"))


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("installer", "source"), CASES)
def test_an_installation_records_and_reports(installer, source, wheel, steps, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    here = Path.cwd()
    places = {"PIPX_HOME": here / "tools", "UV_TOOL_DIR": here / "tools"}
    places |= dict.fromkeys(("PIPX_BIN_DIR", "UV_TOOL_BIN_DIR"), here / "venv/bin") | {"PIPX_MAN_DIR": here / "man"}
    wanted = wheel if source == "wheel" else f"git+file://{REPOSITORY}"
    result = call("sh", "-c", f'{INSTALLERS[installer]} "$0"', wanted, env=places, timeout=800)
    assert result.returncode == 0, result.stderr
    assert call("venv/bin/sidecar", "run", "--", steps, "count", "3").returncode == 0
    assert (only_bundle().steps, (only_bundle().path / "report.html").exists()) == (3, True)
    assert "train_images.py:51" in call("venv/bin/sidecar", "demo", "--recorded", "--out=demo").stderr
    assert call("venv/bin/sidecar", "history", "demo", "--parquet=all.parquet").returncode == 0
    megabytes = call("du", "-smc", "venv", "tools").stdout.split()[-2]
    assert int(megabytes) <= MOST_MEGABYTES
