"""Read the GPU metrics of an nsys export, or a Tegra's SoC metrics. A sample's type id ends in its GPU's number."""

import json
import re
from collections import defaultdict

import numpy as np

from sidecar.report.model.columns import encode
from sidecar.report.model.trace import Floats, Ints, Samples
from sidecar.report.readers.nsys.database import Database, joined

# Names have drifted: "DRAM Read Throughput", "DRAM Read Bandwidth", "DRAM Read Bandwidth [Throughput %]".
SERIES = {
    "read": r"(DRAM|VRAM) Read( (Bandwidth|Throughput))?",
    "write": r"(DRAM|VRAM) Write( (Bandwidth|Throughput))?",
    "sm_active": r"SMs? Active",
    "sm_issue": r"SM Issue",
    "tensor": r"Tensor Active( / FP16 Active)?|SM Tensor Pipe Active",  # Turing's counts FP16 arithmetic too.
    **{f"dla{number}": rf"(NV)?DLA ?{number} Active" for number in range(2)},
}
LONGEST_PERIODS = 3  # A longer wait for the next sample is a gap in the sampling.

Found = dict[int, dict[str, tuple[Ints, Ints]]]


def read(database: Database) -> dict[int, Samples]:
    found = _from_metrics(database, "GPU_METRICS") or _from_generic_events(database)
    for series in _from_metrics(database, "SOC_METRICS").values():
        found[0] |= series
    aligned = {gpu: _aligned(series) for gpu, series in found.items()}
    return {gpu: samples for gpu, samples in aligned.items() if samples}


def _series(name: str) -> str | None:
    bare = re.sub(r"\s*\[(Throughput )?%\]$", "", name)
    return next((key for key, pattern in SERIES.items() if re.fullmatch(pattern, bare, re.IGNORECASE)), None)


def _from_metrics(database: Database, table: str) -> Found:
    known = database.select(f"TARGET_INFO_{table}", "typeId metricId metricName")
    wanted = {(int(kind), int(metric)): key for kind, metric, name in known if (key := _series(name or ""))}
    if not wanted:
        return {}
    where = f"metricId IN ({', '.join(str(metric) for _, metric in wanted)})"
    columns = [database.first_of(table, "value"), "timestamp", "typeId", "metricId"]
    pieces = database.chunks(table, columns, lambda *whole: whole, where, fractional=columns[:1])
    value, time, kinds, metrics = joined(pieces, 4)
    found: Found = defaultdict(dict)
    for (kind, metric), key in wanted.items():
        rows = (kinds == kind) & (metrics == metric)
        found[kind & 0xFF][key] = time[rows], value[rows]
    return found


def _from_generic_events(database: Database) -> Found:
    """Read the samples of an export from before 2023, where each was one JSON object."""
    found: Found = defaultdict(dict)
    if "data" not in database.columns("GENERIC_EVENTS"):
        return found
    clock = database.first_of("GENERIC_EVENTS", "timestamp", "rawTimestamp")
    for kind, text in database.rows("SELECT typeId, data FROM GENERIC_EVENTS WHERE json_valid(data) GROUP BY typeId"):
        example = json.loads(text)
        for name in example if isinstance(example, dict) else ():
            if key := _series(name):
                value = "coalesce(CAST(json_extract(data, ?) AS REAL), 0)"
                rows = database.rows(
                    f"SELECT {clock}, {value} FROM GENERIC_EVENTS WHERE typeId = ?", f'$."{name}"', kind
                )
                found[kind & 0xFF][key] = np.array([row[0] for row in rows]), np.array([row[1] for row in rows])
    return found


def _aligned(series: dict[str, tuple[Ints, Ints]]) -> Samples | None:
    start = np.sort(encode(max((time for time, _ in series.values()), key=len))[0])
    if len(start) < 2:
        return None
    waits = np.diff(start)
    usual = int(np.median(waits))
    period = np.append(np.where(waits > LONGEST_PERIODS * usual, usual, waits), usual)
    fractions: dict[str, Floats] = {}
    for key, (time, percent) in series.items():
        if len(time):
            fractions[key] = np.zeros(len(start))
            fractions[key][np.minimum(np.searchsorted(start, time), len(start) - 1)] = np.clip(percent, 0, 100) / 100
    return Samples(start, start + period, fractions)
