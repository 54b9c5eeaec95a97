"""Test `sidecar run -- docker compose up` on a real GPU, which nothing else may be using."""

import pytest

from tests.support.command import bundles, eventually, only_bundle, sidecar
from tests.support.compose import COMPOSE, GPU, write
from tests.support.gpu import BYTES_A_ROUND, MARKS, TRUTH, per_model

pytestmark = MARKS


def test_each_replica_has_its_own_kernels(project, gpu_image):
    write(gpu_image, models={"command": "three_models", "scale": 2, **GPU}, other="steps count 1")
    result = sidecar("run", "--strict", "--", *COMPOSE, "up")
    assert result.returncode == 0, result.stderr
    assert [(each.manifest["service"], per_model(each), each.codes) for each in bundles()] == [
        ("models", TRUTH, set())
    ] * 2


def test_traffic_on_a_chosen_gpu(project, gpu_image):
    write(gpu_image, models={"command": "three_models threads 500", **GPU})
    result = sidecar("run", "--strict", "--mode", "memory", "--gpu", "0", "--", *COMPOSE, "up")
    assert result.returncode == 0, result.stderr
    assert only_bundle().summary["memory"]["dram_read_bytes"] == pytest.approx(500 * BYTES_A_ROUND, rel=0.03)


@pytest.mark.parametrize(("mode", "words"), [("hot", ["run", "--rm", "models"]), ("watch", ["up"])])
def test_the_other_modes(project, gpu_image, mode, words):
    write(gpu_image, models={"command": "three_models threads 100", **GPU})
    result = sidecar("run", "--strict", "--mode", mode, "--", *COMPOSE, *words)
    assert result.returncode == 0, result.stderr
    assert only_bundle().summary[mode]


def test_mode_live_records_a_service_that_is_up(project, gpu_image):
    write(gpu_image, models={"command": "three_models threads 1000000", "init": True, **GPU})
    assert sidecar("run", "--mode", "live", "--", *COMPOSE, "up", "-d").returncode == 0
    eventually(lambda: not sidecar("capture", "models", "--duration=1s", "--strict").returncode)
    assert (per_model(bundles()[-1]).keys(), bundles()[-1].codes) == (TRUTH.keys(), set())
