import pytest

from sidecar.capture.trials import neighbours
from sidecar.core.errors import SidecarError
from sidecar.core.host.gpus import Gpu

GPUS = [Gpu("0", "GPU-a", "H100"), Gpu("1", "GPU-b", "H100")]


@pytest.fixture
def loads(monkeypatch):
    busy = [0.0, 0.0]
    monkeypatch.setattr(neighbours, "PATIENCE_S", 0)
    monkeypatch.setattr(neighbours, "LOOK_EVERY_S", 0)
    monkeypatch.setattr(neighbours.driver, "cuda_version", lambda: (13, 0))
    monkeypatch.setattr(neighbours.devices, "settle", lambda *_: GPUS)
    monkeypatch.setattr(neighbours.gpus, "utilization", lambda own: {gpu: (busy[at], 0) for at, gpu in enumerate(own)})
    return busy


def test_a_loaded_gpu_is_refused_or_else_named(loads):
    assert neighbours.check(None, may_share=False) == []
    loads[1] = 0.9
    assert neighbours.check(None, may_share=False) == ["Others were loading GPU 1, so the times may be wrong."]
    loads[:] = [0.8, 0]
    with pytest.raises(SidecarError, match="GPU 0 is 80% busy"):
        neighbours.check(None, may_share=False)
    assert neighbours.check(None, may_share=True) == ["Others were loading GPU 0, so the times may be wrong."]


@pytest.mark.parametrize("may_share", [False, True])
def test_our_own_last_trial_is_no_neighbour(loads, monkeypatch, may_share):
    fading = iter([1.0] * 5)
    monkeypatch.setattr(neighbours, "PATIENCE_S", 60)
    monkeypatch.setattr(neighbours.gpus, "utilization", lambda own: dict.fromkeys(own, (next(fading, 0), 0)))
    assert neighbours.check(None, may_share=may_share) == []
