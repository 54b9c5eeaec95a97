"""Work out DRAM traffic from a trace's samples: in all, over time, and for each range, model and kernel."""

import math

import numpy as np
from numpy.typing import NDArray

from sidecar.report.model.columns import Intervals
from sidecar.report.model.summary import Estimate, Gpu, Kernel, Memory, Point, Scope
from sidecar.report.model.trace import Floats, Ints
from sidecar.report.timeline.models import Lane
from sidecar.report.timeline.sharing import MOST_AT_FLOOR, Share, Sharing
from sidecar.report.timeline.tables import Tables

POINTS = 200
OVER_THE_PEAK = 1.1  # Rounding can put a part this far past the peak. Beyond it, the bytes were not its own.
WAYS = ("read", "write")
MOST_UNSAMPLED = 0.05  # A part that spent a larger share of its time outside the samples gets no figure.


class Traffic:
    def __init__(self, tables: Tables, lanes: list[Lane]) -> None:
        trace = tables.trace
        self._tables = tables
        # nsys may have sampled the machine's other GPUs too, which are other people's.
        self._samples = {
            gpu: each for gpu, each in trace.samples.items() if gpu in tables.devices or not tables.devices
        }
        self.peaks: dict[int, float] = {}  # It holds only the GPUs whose traffic was sampled.
        for gpu, samples in self._samples.items():
            peak = trace.cards[gpu].peak_bytes_per_s if gpu in trace.cards else None
            if peak and all(way in samples.series for way in WAYS):
                self.peaks[gpu] = peak
        # These tables have a row for each sample, with its bytes read and its bytes written.
        self._moved = {gpu: self._while_working(gpu) for gpu in self.peaks}
        self._at_floor = {
            gpu: moved * np.stack([self._samples[gpu].at_floor(key) for key in WAYS], axis=1)
            for gpu, moved in self._moved.items()
        }
        # Where most of the reads or the writes come from the lowest step, rates count only the samples above it.
        self._is_light = {
            gpu: self._at_floor[gpu].sum(0) > MOST_AT_FLOOR * moved.sum(0) for gpu, moved in self._moved.items()
        }
        self._measured = {gpu: moved - self._at_floor[gpu] * self._is_light[gpu] for gpu, moved in self._moved.items()}
        lane_of = [0] * len(tables.cells)
        for number, lane in enumerate(lanes):
            for cell in lane.cells:
                lane_of[cell] = number
        self._sharing = {
            gpu: Sharing(tables, gpu, self._samples[gpu], self._moved[gpu], peak, lane_of)
            for gpu, peak in self.peaks.items()
            if tables.cells
        }

    def covers(self, gpu: int, start: Ints, end: Ints) -> NDArray[np.bool_]:
        """Say of each of these times whether the GPU's DRAM was sampled throughout."""
        if not self._has_rate(gpu):
            return np.zeros(len(start), bool)
        sampled = Intervals.union(self._samples[gpu].start, self._samples[gpu].end)
        return sampled.before(end) - sampled.before(start) >= (1 - MOST_UNSAMPLED) * (end - start)

    def _is_working(self, gpu: int) -> NDArray[np.bool_]:
        samples = self._samples[gpu]
        busy = self._tables.busy_by_device.get(gpu)
        return busy.before(samples.end) > busy.before(samples.start) if busy else np.zeros(len(samples.start), bool)

    def _while_working(self, gpu: int) -> Floats:
        """While nothing runs, the slightest traffic still reads as one percent. That counts for nothing."""
        samples = self._samples[gpu]
        is_idle = ~self._is_working(gpu)
        shares = [np.where(samples.at_floor(key) & is_idle, 0, samples.series[key]) for key in WAYS]
        seconds = (samples.end - samples.start) / 1e9
        return np.stack([each * self.peaks[gpu] * seconds for each in shares], axis=1)

    def _has_rate(self, gpu: int) -> bool:
        return gpu in self.peaks and bool(self._measured[gpu].sum() >= (1 - MOST_AT_FLOOR) * self._moved[gpu].sum())

    def rate(self, gpu: int) -> float | None:
        """Give one GPU's mean rate over the span of all the work."""
        if not self._has_rate(gpu):
            return None
        tables = self._tables
        first = int(self._samples[gpu].start[0])
        last = int(self._samples[gpu].end[-1])
        if max(first, tables.first) < min(last, tables.last):
            first = max(first, tables.first)
            last = min(last, tables.last)
        moved = np.diff(self.before(np.array([first, last]), gpu), axis=0)
        return min(float(moved.sum()) / (last - first) * 1e9, self.peaks[gpu])

    def before(self, times: Ints, only: int | None = None) -> Floats:
        """Give the bytes read and written before each time, on one GPU or on all that were sampled."""
        total = np.zeros((len(times), 2))
        for gpu in self._moved if only is None else [only]:
            samples = self._samples[gpu]
            moved = self._measured[gpu]
            at = np.maximum(np.searchsorted(samples.start, times, "right") - 1, 0)
            # This share of each time's own sample is still to come.
            ahead = np.clip((samples.end[at] - times) / (samples.end - samples.start)[at], 0, 1)
            total += np.cumsum(moved, axis=0)[at] - moved[at] * ahead[:, None]
        return total

    def series(self, points: int) -> list[Point]:
        if not self.peaks:
            return []
        used = [self._samples[gpu] for gpu in self.peaks]
        first = min(int(each.start[0]) for each in used)
        last = max(int(each.end[-1]) for each in used)
        edges = first + np.linspace(0, last - first, min(points, len(used[0].start)) + 1).astype(np.int64)
        rates = np.diff(self.before(edges), axis=0) / np.maximum(np.diff(edges), 1)[:, None] * 1e9
        return [
            Point(int(edges[at]), int(edges[at + 1]), round(read), round(written))
            for at, (read, written) in enumerate(rates.tolist())
        ]

    def memory(self) -> Memory:
        if not self.peaks:
            return Memory()
        over_time = self.series(POINTS)
        moved = np.concatenate(list(self._moved.values())).sum(0)
        at_floor = np.concatenate(list(self._at_floor.values())).sum(0)
        rates = [rate for rate in map(self.rate, self.peaks) if rate is not None]
        doubt = 0.0
        for gpu, peak in self.peaks.items():  # A sample that counts may be half a percent off.
            samples = self._samples[gpu]
            counts = self._is_working(gpu) | self._moved[gpu].any(axis=1)
            counted_ns = float((samples.end - samples.start).sum(where=counts))
            doubt += counted_ns * peak * samples.resolution / 2e9
        made = Memory(
            method="samples",
            dram_bytes_per_s=sum(rates) if rates else None,
            highest_bytes_per_s=max(point.read_bytes_per_s + point.write_bytes_per_s for point in over_time),
            peak_bytes_per_s=None if len(self.peaks) > 1 else max(self.peaks.values()),
            over_time=over_time,
            sampled_fraction=self._sampled_fraction(),
        )
        _fill(made, Share(moved, np.full(2, doubt), at_floor))
        made.dram_estimate = made.dram_estimate if doubt else None
        return made

    def _sampled_fraction(self) -> float | None:
        """In mode live the samples begin a moment after the window does."""
        sampled = 0
        whole = 0
        for gpu in self.peaks.keys() & self._tables.busy_by_device.keys():
            samples = self._samples[gpu]
            busy = self._tables.busy_by_device[gpu]
            sampled += int((busy.before(samples.end) - busy.before(samples.start)).sum())
            whole += int(busy.before(np.array([self._tables.last]))[0])
        return min(1, sampled / whole) if whole else None

    def add_load(self, gpu: Gpu) -> None:
        """Add the mean load of the samples that lie within the GPU's span of work."""
        for device in gpu.devices:
            device.dram_bytes_per_s = self.rate(device.id)
        for key in ("sm_active", "sm_issue", "tensor"):
            inside = [
                each.series[key][(each.end > self._tables.first) & (each.start < self._tables.last)]
                for each in self._samples.values()
                if key in each.series
            ]
            if sum(map(len, inside)):
                setattr(gpu, f"{key}_fraction", float(np.concatenate(inside).mean()))

    def estimate(self, into: Kernel | Scope, cells: list[int]) -> None:
        if not self._sharing:
            return
        all_cells = self._tables.cells
        ns = sum(all_cells[at].ns or 0 for at in cells)
        total = Share(value=np.zeros(2), doubt=np.zeros(2), at_floor=np.zeros(2))
        sampled_ns = 0.0
        for gpu, sharing in self._sharing.items():
            own = [at for at in cells if all_cells[at].stream.device == gpu]
            if own:
                total = total.plus(sharing.of(own))
                sampled_ns += sharing.sampled_ns(own)
        if sampled_ns < ns * (1 - MOST_UNSAMPLED):
            return
        peak = max(self.peaks.values())
        most = peak * ns / 1e9  # No work can move more than this in its own time.
        measured = np.nansum(total.value, where=total.at_floor <= MOST_AT_FLOOR * total.value)
        if measured > OVER_THE_PEAK * most:
            total = total._replace(value=np.full(2, np.nan))
        elif measured > most:
            total = total._replace(value=total.value * most / measured)
        _fill(into, total, most)
        if ns and into.dram_read_bytes is not None and into.dram_write_bytes is not None:
            into.dram_bytes_per_s = min(peak, (into.dram_read_bytes + into.dram_write_bytes) / ns * 1e9)


def _fill(into: Kernel | Scope | Memory, share: Share, most: float = math.inf) -> None:
    """Give each way its bytes, or only an upper bound if they come mostly from the samples' lowest step."""
    into.dram_estimate = Estimate()
    for column, way in enumerate(WAYS):
        value = float(share.value[column])
        doubt = float(share.doubt[column])
        if share.at_floor[column] > MOST_AT_FLOOR * value:
            setattr(into.dram_estimate, f"{way}_at_most_bytes", round(min(value + doubt, most)))
        elif not math.isnan(value):
            setattr(into, f"dram_{way}_bytes", round(value))
            setattr(into.dram_estimate, f"{way}_uncertainty_bytes", round(doubt))
