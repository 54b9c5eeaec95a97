"""Work out the summary's figures for one GPU's steps."""

import numpy as np

from sidecar.report.model import columns
from sidecar.report.model.summary import Decoding, Steps
from sidecar.report.model.trace import Ints
from sidecar.report.steps.division import Division, spread_of
from sidecar.report.timeline.traffic import Traffic

ROUNDING = 0.02  # Samples are whole percents, and the slightest reads and writes each show as one.


def of(division: Division, traffic: Traffic, items: float | None) -> Steps:
    work = division.sequence.work
    steady = division.steady
    busy = division.busy
    ns = division.ns[steady]
    inward = np.flatnonzero(work.to_device)
    copied = columns.sums_between(work.bytes_of(inward), np.searchsorted(inward, division.row_edges))
    made = Steps(
        count=len(division),
        mean_ns=float(ns.mean()),
        median_ns=float(np.median(ns)),
        p99_ns=_p99(ns),
        startup_ns=max(0, int(division.edges[steady.argmax()])),
        source="range" if division.range else "repetition",
        range=division.range,
        steady_count=len(ns),
        max_ns=int(ns.max()),
        deviation_ns=float(ns.std(ddof=1)) if len(ns) > 1 else 0,
        spread_ns=spread_of(ns),
        busy_fraction=min(1, float(busy[steady].sum() / max(1, ns.sum()))),
        covered_fraction=float(busy.sum() / max(1, float(work.busy.sum()))),
        launches=float(np.diff(division.row_edges)[steady].mean()),
        input_bytes=float(np.median(copied[steady])) or None,
        slow_count=int(division.stalled.sum()),
        decoding=_decoding(division),
    )
    if items and made.mean_ns:
        made.items_per_step = items
        made.items_per_s = items / made.mean_ns * 1e9
    _add_memory_traffic(made, division, traffic)
    return made


def _add_memory_traffic(made: Steps, division: Division, traffic: Traffic) -> None:
    """Where text is generated, the figures are those of a token and not of a prefill."""
    device = division.sequence.work.device
    sampled = division.steady & traffic.covers(device, division.edges[:-1], division.edges[1:])
    if (sampled & ~division.begins_request).any():
        sampled &= ~division.begins_request
    if not sampled.any():
        return
    moved = np.diff(traffic.before(division.edges, device).sum(axis=1))
    mean_ns = float(division.ns[sampled].mean())
    peak = traffic.peaks[device]
    made.dram_bytes = float(moved[sampled].mean())
    made.dram_bytes_per_s = made.dram_bytes / max(1, mean_ns) * 1e9
    made.dram_uncertainty_bytes = ROUNDING * peak * mean_ns / 1e9
    made.fastest_by_memory_ns = made.dram_bytes / peak * 1e9


def _p99(ns: Ints) -> float:
    return float(np.quantile(ns, 0.99, method="inverted_cdf"))


def _decoding(division: Division) -> Decoding | None:
    tokens = division.ns[division.steady & ~division.begins_request]
    requests = division.requests
    if not requests or not len(tokens):
        return None
    later = slice(1 if len(requests.first_step) > 1 else 0, None)  # The first request also warms up.
    first = requests.first_step[later]
    work = division.sequence.work
    done = division.edges[first + 1]
    prefill = done - work.start[division.first_rows[first]]
    return Decoding(
        requests=len(requests.first_step) or None,
        first_token_ns=int(np.median(done - requests.began[later])) if len(first) else None,
        prefill_ns=int(np.median(prefill)) if len(first) and requests.has_prefill else None,
        between_tokens_ns=int(np.median(tokens)),
        between_tokens_p99_ns=int(_p99(tokens)),
    )
