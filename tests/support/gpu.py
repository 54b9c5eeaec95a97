"""Hold what the tests on a real GPU share."""

import re

import pytest

from sidecar.agent.probes.gpu_probe import visible_gpus

MARKS = [pytest.mark.gpu, pytest.mark.skipif(not visible_gpus(), reason="there is no NVIDIA GPU")]
RUN = ["docker", "run", "--rm", "--network", "none", "--gpus", "all"]
# three_models makes these launches in its default 20 rounds.
TRUTH = {"detector": 140, "segmenter": 220, "tracker": 60}
PRINTED = "".join(f"{name} {count}\n" for name, count in TRUTH.items())
BYTES_A_ROUND = 21 * 2**26  # It reads this many, and writes as many.


def per_model(bundle, key="kernel_count"):
    return {name: bundle.ranges[name][key] for name in TRUTH if name in bundle.ranges}


def step_times(text):
    """Give the time that endless.py printed for each step."""
    return [float(time) for time in re.findall(r"(?m)^[0-9]+ ([0-9]+\.[0-9]+)$", text)]
