"""Group, sort and intersect columns of millions of rows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from arro3.compute import dictionary_encode
from arro3.core import Array, DataType, dictionary_dictionary, dictionary_indices
from numpy.typing import NDArray

from sidecar.report.model.trace import Floats, Ints

DURATION_BITS = 42  # This holds 73 minutes. Longer durations are sorted the slow way.


def encode(values: Ints) -> tuple[Ints, Ints]:
    """Give the distinct values, and each row's index among them. This hashes, where numpy.unique would sort."""
    if not len(values):  # The arro3 that Python 3.10 gets refuses an empty array.
        return values, np.zeros(0, np.int32)
    encoded = dictionary_encode(Array.from_numpy(np.ascontiguousarray(values)))
    return dictionary_dictionary(encoded).to_numpy(), dictionary_indices(encoded).to_numpy()


def encode_texts(texts: Array) -> tuple[list[str], Ints]:
    """Do the same for texts, which need not be valid UTF-8."""
    encoded = dictionary_encode(texts.cast(DataType.binary()))
    distinct = [raw.decode(errors="replace") for raw in dictionary_dictionary(encoded).to_pylist()]
    return distinct, dictionary_indices(encoded).to_numpy()


def paired(high: Ints, low: Ints) -> Ints:
    """Pack two columns of indices into one, so that rows can be grouped by both."""
    return high.astype(np.int64) << 32 | low


def unpaired(pair: int) -> tuple[int, int]:
    return divmod(pair, 1 << 32)


def sums(group: Ints, values: Ints, groups: int) -> Ints:
    totals = np.zeros(groups, np.int64)
    np.add.at(totals, group, values.astype(np.int64, copy=False))
    return totals


def sums_between(values: Ints | NDArray[np.bool_], edges: Ints) -> Ints:
    """Add up the rows from each edge to the next. Unlike numpy's reduceat, this gives 0 where there are none."""
    return np.diff(np.append(0, np.cumsum(values))[edges])


def share(mask: NDArray[np.bool_]) -> float:
    """Give the share of the rows that are true. With no rows that is 0, where numpy's mean would print a warning."""
    return np.count_nonzero(mask) / max(1, mask.size)


def members(group: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield each group that occurs, with its rows in order."""
    small = len(group) and np.abs(group).max() < 2**15  # numpy sorts 16-bit keys in linear time.
    order = np.argsort(group.astype(np.int16) if small else group, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(group[order])) + 1):
        if len(rows):
            yield int(group[rows[0]]), rows


class Spread(NamedTuple):
    number: Ints
    total: Ints
    median: Floats
    p99: Floats


def spread(group: Ints, durations: Ints, groups: int) -> Spread:
    """Give each group's spread. The median is the usual one, p99 is by nearest rank, and an empty group has NaN."""
    number = np.bincount(group, minlength=groups)
    if not len(group):
        return Spread(number, number, np.full(groups, np.nan), np.full(groups, np.nan))
    if durations.max() < 1 << DURATION_BITS and groups < 1 << (63 - DURATION_BITS):
        ordered = group.astype(np.int64) << DURATION_BITS
        ordered |= durations
        ordered.sort()
        ordered &= (1 << DURATION_BITS) - 1
    else:
        ordered = durations[np.lexsort((durations, group))]
    first = np.cumsum(number) - number

    def at(rank: Ints) -> Floats:
        return np.where(number > 0, ordered[np.clip(first + rank, 0, len(ordered) - 1)], np.nan)

    median = (at((number - 1) // 2) + at(number // 2)) / 2
    return Spread(number, sums(group, durations, groups), median, at((number * 99 + 99) // 100 - 1))


class Intervals(NamedTuple):
    """These intervals are sorted, and do not touch one another."""

    start: Ints
    end: Ints

    @classmethod
    def union(cls, start: Ints, end: Ints) -> "Intervals":
        # Sorted separately, the i-th end falls short of the next start exactly where nothing is running.
        start, end = np.sort(start), np.sort(end)
        if not len(start):
            return cls(start, end)
        gap = start[1:] > end[:-1]
        return cls(start[np.append(True, gap)], end[np.append(gap, True)])

    @property
    def length(self) -> int:
        return int((self.end - self.start).sum())

    def before(self, times: Ints) -> Ints:
        """Give the length of the intervals that lies before each of these times."""
        if not len(self.start):
            return np.zeros(len(times), np.int64)
        covered = np.cumsum(self.end - self.start)
        last = np.searchsorted(self.start, times, "right") - 1
        return np.where(last < 0, 0, covered[last] - np.maximum(self.end[last] - times, 0))

    def overlap(self, other: "Intervals") -> int:
        few, many = (self, other) if len(self.start) < len(other.start) else (other, self)
        return int((many.before(few.end) - many.before(few.start)).sum())


def rank_within(group: Ints) -> Ints:
    """Number the rows of each group from 0, in their order."""
    order = np.argsort(group, kind="stable")
    ranks = np.empty(len(group), np.int64)
    ranks[order] = np.arange(len(group)) - np.searchsorted(group[order], group[order])
    return ranks
