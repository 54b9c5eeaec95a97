"""Pack a capture for the demo or the tests. It gets a trimmed SQLite export, so that reading it needs no Nsight.

python scripts/pack_recording.py BUNDLE sidecar/demo/slow.tar.xz [OLD=NEW]...
python scripts/pack_recording.py REPORT.nsys-rep tests/fixtures/recordings/NAME.sqlite.xz [OLD=NEW]...

Each OLD, such as a folder of the recording machine, is replaced in the command, the stacks and the labels.
"""

import contextlib
import lzma
import re
import shutil
import sqlite3
import sys
import tempfile
from pathlib import Path

from msgspec.structs import replace

from sidecar.core.bundle import folder, manifest, packing, sensors, stacks, workload
from sidecar.core.kit.nsight_export import NsightExport

# The other tables hold the recording machine's paths, variables and processes.
KEPT = (
    "CUPTI_ACTIVITY_KIND_",
    "ENUM_",
    "GPU_METRICS",
    "NVTX_",
    "StringIds",
    "TARGET_INFO_GPU",
    "TARGET_INFO_CUDA_",
    "TARGET_INFO_SESSION",
    "ThreadNames",
)
STRING_COLUMNS = {
    "CUPTI_ACTIVITY_KIND_KERNEL": ("demangledName", "shortName", "mangledName"),
    "CUPTI_ACTIVITY_KIND_RUNTIME": ("nameId",),
    "NVTX_EVENTS": ("textId",),
    "ThreadNames": ("nameId",),
}
UUID = re.compile(r"(?<=GPU-)[0-9a-f-]{36}")
NO_UUID = "00000000-0000-0000-0000-000000000000"
TEXT_FILES = (stacks.STACKS, workload.WORKLOAD, sensors.SENSORS)


def trim(export: Path, renamed: dict[str, str]) -> None:
    with contextlib.closing(sqlite3.connect(export, isolation_level=None)) as database:
        tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        for table in tables:
            if not table.startswith(KEPT):
                database.execute(f"DROP TABLE {table}")
        callers = "SELECT globalTid FROM CUPTI_ACTIVITY_KIND_RUNTIME"
        database.execute(f"DELETE FROM ThreadNames WHERE globalTid NOT IN ({callers})")
        database.execute("UPDATE TARGET_INFO_GPU SET uuid = ?, busLocation = ''", [NO_UUID])
        if "GPU_METRICS" in tables:  # The samples are most of such a file, so only those of the memory traffic stay.
            database.execute("DELETE FROM TARGET_INFO_GPU_METRICS WHERE metricName NOT LIKE 'DRAM%'")
            database.execute(
                "DELETE FROM GPU_METRICS WHERE metricId NOT IN (SELECT metricId FROM TARGET_INFO_GPU_METRICS)"
            )

        used = [
            f"SELECT {column} FROM {table} WHERE {column} IS NOT NULL"
            for table in STRING_COLUMNS.keys() & tables
            for column in STRING_COLUMNS[table]
        ]
        database.execute(f"DELETE FROM StringIds WHERE id NOT IN ({' UNION '.join(used)})")
        for pair in renamed.items():
            database.execute("UPDATE StringIds SET value = replace(value, ?, ?)", pair)
            if "NVTX_EVENTS" in tables:
                database.execute("UPDATE NVTX_EVENTS SET text = replace(text, ?, ?)", pair)
        database.execute("VACUUM")


def with_new_names(text: str, renamed: dict[str, str]) -> str:
    for old, new in renamed.items():
        text = text.replace(old, new)
    return UUID.sub(NO_UUID, text)


def pack_report(report: Path, packed: Path, renamed: dict[str, str]) -> None:
    with tempfile.TemporaryDirectory() as work:
        export = NsightExport().export(report, Path(work))
        trim(export, renamed)
        packed.write_bytes(lzma.compress(export.read_bytes(), preset=9))


def pack_bundle(bundle: Path, packed: Path, renamed: dict[str, str]) -> None:
    recorded = manifest.read(bundle)
    command = [with_new_names(word, renamed) for word in recorded.command or ()]
    made = replace(recorded, id=f"recorded-{packed.name.removesuffix('.tar.xz')}", command=command, files=[])
    with tempfile.TemporaryDirectory() as work:
        export = NsightExport().export(bundle / "report.nsys-rep", Path(work))
        trim(export, renamed)
        with folder.sealing(Path(work), made) as draft:
            shutil.move(export, draft / manifest.EXPORT)
            for name in TEXT_FILES:
                (draft / name).write_text(with_new_names((bundle / name).read_text(), renamed))
        whole = b"".join(packing.Packed(Path(work, made.id)))
    packed.write_bytes(lzma.compress(whole, preset=9))


if __name__ == "__main__":
    capture = Path(sys.argv[1]).absolute()
    pack = pack_bundle if capture.is_dir() else pack_report
    pack(capture, Path(sys.argv[2]), dict(pair.split("=", 1) for pair in sys.argv[3:]))
