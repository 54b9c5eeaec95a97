"""Make a spare copy of nsys's records read as one of the recorder's own recordings."""

import numpy as np

from sidecar.protocol.records import OF_DRIVER, Kind
from sidecar.report.model import columns
from sidecar.report.readers.cupti import clocks
from sidecar.report.readers.cupti.record_table import RecordTable
from sidecar.report.readers.matching import NO_MATCH, exact_match


def prepare(table: RecordTable) -> None:
    _leave_out_inner_calls(table)
    _forget_repeated_ids(table)
    clocks.convert(table)


def _leave_out_inner_calls(table: RecordTable) -> None:
    """A call of the runtime makes calls of the driver, which share its correlation id."""
    calls = table.rows(Kind.CALL)
    key = table.with_pid("correlation", calls)
    is_of_driver = table.column("flags", calls) & OF_DRIVER > 0
    is_inner = exact_match(key[~is_of_driver], key[is_of_driver]) != NO_MATCH
    table.leave_out(calls[is_of_driver][is_inner])


def _forget_repeated_ids(table: RecordTable) -> None:
    """An id that several calls have links none of them to its work. `nsys/stuck_ids.py` says how that comes about."""
    calls = table.rows(Kind.CALL)
    key = columns.encode(table.with_pid("correlation", calls))[1]
    repeated = calls[np.bincount(key)[key] > 1]
    table.change("correlation", repeated, np.zeros(len(repeated), np.int64))
