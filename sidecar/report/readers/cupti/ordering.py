"""Read which stream and which event each call of a recording named.

A stream is recognised by the work that was launched on it during the window. So what a wait was for stays unknown if
its event was recorded before the window, if its stream launched nothing, or if a new stream got the address of one that
the program had destroyed.
"""

import numpy as np

from sidecar.protocol.records import Kind
from sidecar.report.model import columns
from sidecar.report.model.trace import UNKNOWN_STREAM, Ints, Stream, Work
from sidecar.report.readers.call_table import CallTable
from sidecar.report.readers.cupti.record_table import RecordTable
from sidecar.report.readers.matching import NO_MATCH, exact_match
from sidecar.report.readers.waiting import NO_EVENT, OrderingCalls


def read(table: RecordTable, calls: CallTable, work: Work, work_key: Ints, streams: list[Stream]) -> OrderingCalls:
    """`work_key` is the key of each piece of work's call."""
    stream = _streams(table, calls, work, work_key)
    _add_streams_of_waits(stream, table, calls, streams)
    return calls.ordering(stream, _events(table, calls))


def _streams(table: RecordTable, calls: CallTable, work: Work, work_key: Ints) -> Ints:
    """The recorder numbers streams in its own way. A number stands for the stream on which its launches ran.

    That is unknown if they ran on several, as when a new stream got the address of one that was destroyed. A graph's
    branches run on streams of their own, so graphs count only for a number that launched nothing else.
    """
    rows = table.rows(Kind.CALL)
    numbers, number_of_call = columns.encode(table.with_pid("detail", rows))
    call = calls.row_of(work_key)
    is_node = np.zeros(len(call), bool) if work.node is None else work.node != 0
    is_graph_launch = np.array(["GraphLaunch" in name for name in calls.names], bool)

    launched = np.flatnonzero(call != NO_MATCH)
    is_of_graph = is_node[launched] | is_graph_launch[calls.name[call[launched]]]
    stream_of = np.full(len(numbers), UNKNOWN_STREAM, np.int32)
    for group in (launched[is_of_graph], launched[~is_of_graph]):
        pairs = columns.encode(number_of_call[call[group]].astype(np.int64) << 32 | work.stream[group])[0]
        number = pairs >> 32
        is_alone = np.bincount(number)[number] == 1
        stream_of[number] = np.where(is_alone, pairs & 0xFFFFFFFF, UNKNOWN_STREAM)
    stream_of[numbers & 0xFFFFFFFF == 0] = UNKNOWN_STREAM
    return stream_of[number_of_call]


def _add_streams_of_waits(stream_of_call: Ints, table: RecordTable, calls: CallTable, streams: list[Stream]) -> None:
    """A spare copy gives CUPTI's own number for the stream that a waiting call named."""
    rows = table.rows(Kind.STREAM)
    call = calls.row_of(table.with_pid("correlation", rows))
    known = np.array([each.pid << 32 | each.id for each in streams], np.int64)
    stream = exact_match(known, table.with_pid("thread", rows))
    is_found = (call != NO_MATCH) & (stream != NO_MATCH)
    stream_of_call[call[is_found]] = stream[is_found]


def _events(table: RecordTable, calls: CallTable) -> Ints:
    rows = table.rows(Kind.EVENT)
    call = calls.row_of(table.with_pid("correlation", rows))
    handle = columns.encode(table.column("value", rows))[1]
    in_process = (table.column("pid", rows) & 0x7FFFFFFF) << 32 | handle

    event = np.full(len(calls.key), NO_EVENT)
    event[call[call != NO_MATCH]] = in_process[call != NO_MATCH]
    return event
