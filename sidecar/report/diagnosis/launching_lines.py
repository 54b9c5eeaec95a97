"""Find the line of Python that made each launch.

Samples are milliseconds apart, and launches microseconds. But the launch at one place in a step comes from the same
line in every step, so each takes the sample that fell nearest to any of them.
"""

from typing import NamedTuple

import numpy as np

from sidecar.report.model import columns
from sidecar.report.model.trace import Ints
from sidecar.report.steps.division import Division
from sidecar.report.timeline.gpu_work import GpuWork, Mask
from sidecar.report.timeline.python_lines import NO_SAMPLE, PythonLines

MOST_MATCHED = 200_000  # This many launches are enough to show the lines' shares.
NEAR_NS = 1_000_000  # A sample says nothing of a launch that is further off.
READING_NS = 10_000  # The agent reads a stack about this long after it reads the clock.


class LaunchingLines(NamedTuple):
    rows: Ints  # These index the GPU's work.
    samples: Ints


def launching_lines(lines: PythonLines, work: GpuWork, division: Division | None, steady: Mask) -> LaunchingLines:
    rows = np.flatnonzero(steady)[-MOST_MATCHED:]
    rows = rows[np.argsort(work.launched[rows], kind="stable")]
    samples = np.full(len(rows), NO_SAMPLE)
    for thread, own in columns.members(work.owner[rows]):
        launched = work.launched[rows[own]]
        place: Ints = np.arange(len(own))
        if division and thread == division.sequence.thread:
            place = columns.rank_within(np.searchsorted(division.launch_times(), launched, "right"))
        same = place << 32 | work.operation[rows[own]]
        samples[own] = _nearest(lines, lines.of_launcher(thread), launched, same)
    return LaunchingLines(rows, samples)


def _nearest(lines: PythonLines, samples: Ints, launched: Ints, same: Ints) -> Ints:
    if not len(samples):
        return np.full(len(launched), NO_SAMPLE)
    times = lines.times(samples) + READING_NS
    after = np.minimum(np.searchsorted(times, launched), len(times) - 1)
    before = np.maximum(after - 1, 0)
    to_later = np.abs(times[after] - launched)
    to_earlier = np.abs(launched - times[before])
    nearest = np.where(to_later < to_earlier, after, before)
    distance = np.minimum(to_later, to_earlier)

    kinds, kind = columns.encode(same)
    furthest_first = np.argsort(-distance, kind="stable")
    best = np.zeros(len(kinds), np.int64)
    best[kind[furthest_first]] = furthest_first  # The last one that is written, which is the nearest, stays.
    return np.where(distance[best] <= NEAR_NS, samples[nearest[best]], NO_SAMPLE)[kind]
