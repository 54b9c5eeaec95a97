"""Read the NVTX ranges of an nsys export. The probe's marks come as ranges too."""

from typing import Any

import numpy as np

from sidecar.protocol.labels import PREFIX
from sidecar.report.model import columns
from sidecar.report.model.trace import Ints, Label, Ranges
from sidecar.report.readers.nsys.database import joined
from sidecar.report.readers.nsys.schema import ID_MASK, NVTX, Export, Numbering, pid_and_tid

MARK, PUSH_POP, START_END, DOMAIN_CREATE = 34, 59, 60, 75
OPEN = -(2**62)  # This stands for the end of a range that never closed.


def read(export: Export, last_work: int) -> tuple[Ranges, list[Label]]:
    db, numbering = export.db, Numbering[Label]()
    created = db.select(NVTX, "globalTid domainId text textId", f"WHERE eventType = {DOMAIN_CREATE}")
    domains = {(pid_and_tid(tid)[0], domain): text or export.string(ref) for tid, domain, text, ref in created}

    def convert(start: Ints, end: Ints, global_id: Ints, domain: Ints, registered: Ints, text: Any) -> list[Ints]:
        texts, inline = columns.encode_texts(text)
        pids, pid = columns.encode(global_id >> 24 & ID_MASK)
        ids, which = columns.encode(domain)
        places, place = columns.encode(pid.astype(np.int64) << 32 | which)
        name = np.where(registered >= 0, registered + len(texts), inline)

        def label(packed: int) -> Label:
            where, number = int(places[packed >> 40]), packed & ((1 << 40) - 1)
            process, domain_id = int(pids[where >> 32]), int(ids[where & 0xFFFFFFFF])
            title = domains.get((process, domain_id), f"domain {domain_id}" if domain_id else None)
            text = texts[number] if number < len(texts) else export.string(number - len(texts))
            return Label(title, text or "(unnamed)")

        labels = numbering.of(place.astype(np.int64) << 40 | name, label)
        return [start, end, export.thread_indices(global_id), labels]

    wanted = [
        "start",
        db.first_of(NVTX, "end", default=str(OPEN)),
        db.first_of(NVTX, "globalTid"),
        db.first_of(NVTX, "domainId"),
        db.first_of(NVTX, "textId", default="-1"),
        f"""CAST({db.first_of(NVTX, "text", default="''")} AS TEXT)""",
    ]
    is_probes_mark = f"eventType = {MARK} AND {wanted[-1]} GLOB '{PREFIX}*'"
    chosen = f"eventType IN ({PUSH_POP}, {START_END}) OR ({is_probes_mark})"
    start, end, thread, label = joined(db.chunks(NVTX, wanted, convert, chosen), 4)
    last = max(last_work, int(start.max(initial=0)), int(end.max(initial=0)))
    end = np.where(end == OPEN, last + 1, np.maximum(start, end))
    return Ranges(start, end, thread, label), list(numbering.indices)
