"""Define the recorder's shared memory and its file, report.live. recorder.h and records.h are the same in C.

Numbers are little-endian, and times are nanoseconds since 1970. `HEADER` comes first, and then records of 48 bytes in
the order in which they arrived:

    offset  0     1      2       4    8     16      20           24     32   40
    field   kind  flags  detail  pid  name  thread  correlation  start  end  value

TEXT         A piece of a text. `name` is the text's id, `detail` the piece's number, and the last 32 bytes are UTF-8.
             A zero byte ends the text.
NOTE         `name` is a JSON text: a `ProcessNote` or the `ClosingNote`.
KERNEL       `name` is its name, `detail` the GPU, `thread` the stream, and `value` its node in a CUDA graph, or 0.
COPY, MEMSET They are like a kernel, but `value` is the bytes. A copy's `name` is CUPTI's number for its direction.
CALL         It has `name` and `thread`, and `value` is its result. Its work has the same `pid` and `correlation`.
             `detail` is the recorder's own number for the stream that it names, or 0.
PUSH, POP    They have `name`, `thread` and `start`, and `value` is the text of the NVTX domain. A pop with a `name`
             renames its range.
START, END   They are like a push, and `end` is the range's id.
THREAD       `name` is the name of `thread`.
DEVICE       `name` is its name and `detail` its number in that process. `thread` and `correlation` hold its compute
             capability, `start` and `end` its UUID, and `value` its peak bytes a second.
DELIVERED    Every launch that this process made before `start` is in the file. If the process is killed, its later
             records are left out of the report.
EVENT        The call with the same `pid` and `correlation` named the CUDA event whose handle is `value`.
GRID         The kernel with the same `pid`, `thread` and `start` had `value` threads. Kernels under 10 us have none.
SM_COUNT     The GPU whose number is `detail` has `value` multiprocessors.

A spare copy of nsys's records begins with the note {"is_spare": true}. Its calls are stamped by nsys's clock and its
work by the GPU's, `OF_DRIVER` marks a call of the driver, and it has three more kinds:

CLOCK        nsys's clock read `value` between the wall times `start` and `end`.
GRAPH        A whole CUDA graph. It is like a kernel, and `value` is its id.
STREAM       The call with the same `pid` and `correlation` named the stream `thread`.

`AFTER_LOSS` marks a thread's first record after some were dropped, and a push from before it is never paired with a
later pop. A file with no closing note is read as far as it goes. A reader skips kinds that it does not know.
"""

import ctypes
import json
import struct
from enum import IntEnum
from typing import TypedDict

FORMAT = 1
SLOTS, RECORD_BYTES, TEXT_BYTES, RING_OFFSET = 1 << 18, 48, 32, 4096
SHARED_BYTES = RING_OFFSET + SLOTS * RECORD_BYTES
MAGIC = b"gpu-sidecar recording\n"
HEADER = struct.Struct("<32sI4xQ")  # This holds the magic, the format, and the wall clock when the window opened.
AFTER_LOSS, PAGEABLE, OF_DRIVER = 1, 2, 4  # These are a record's flags.
THREAD_NAME, RING_NAME = "gpu-sidecar", "gpu-sidecar-ring"
MOST_ACCEPTED = 64


class Kind(IntEnum):
    TEXT = 1
    NOTE = 2
    KERNEL = 3
    COPY = 4
    MEMSET = 5
    CALL = 6
    PUSH = 7
    POP = 8
    START = 9
    END = 10
    THREAD = 11
    DEVICE = 12
    DELIVERED = 13
    EVENT = 14
    GRID = 15
    SM_COUNT = 16
    # Only a spare copy has these.
    CLOCK = 17
    GRAPH = 18
    STREAM = 19


class Outcome(IntEnum):
    RECORDED = 0
    NO_CUPTI = 1
    UNSAFE_CUPTI = 2
    OTHER_SUBSCRIBER = 3
    CUPTI_FAILED = 4
    GAVE_WAY = 5
    ABANDONED = 6
    EXITED = 7
    # The agent finds these two, where a process says nothing.
    DIED = 8
    SILENT = 9
    # The process finds these itself.
    NO_VERSION = 10
    UNGUARDED = 11
    NOT_PERMITTED = 12
    OVERFLOWED = 13
    NEVER_CALM = 14


class Accepted(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_uint32) for name in ("first", "last", "stays_on"))


class Shared(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint32) for name in ("command", "heartbeat")),
        ("tail", ctypes.c_uint64),
        ("kit_cupti", ctypes.c_char * 1024),
        *(
            (name, ctypes.c_uint32)
            for name in ("format", "uses_cuda", "answered", "outcome", "cupti_error", "cupti_version")
        ),
        *((name, ctypes.c_uint64) for name in ("head", "dropped")),
        ("accepted", Accepted * MOST_ACCEPTED),
    )


class ProcessNote(TypedDict):
    """This says how the window went in one process."""

    pid: int
    uses_cuda: bool
    outcome: int
    cupti_version: int
    cupti_error: int
    dropped: int


class ClosingNote(TypedDict):
    """This ends the file. A file without it was cut short."""

    closed: int  # This is the wall clock when the window closed.
    attached: bool
    turned_away: int  # The agent had no room for this many processes.


class SpareNote(TypedDict):
    """This begins a file that was made of the escorts' spare copies, because nsys saved no report."""

    is_spare: bool


def note(number: int, content: ProcessNote | ClosingNote | SpareNote) -> bytes:
    """Encode a window's nth note. The id of its text is even, and those that a process sends are odd."""
    text, name = json.dumps(content).encode() + b"\0", 2 * number + 2
    pieces = [(Kind.TEXT, at // TEXT_BYTES, text[at : at + TEXT_BYTES]) for at in range(0, len(text), TEXT_BYTES)]
    return b"".join(
        struct.pack("<BxH4xQ32s", kind, at, name, part) for kind, at, part in [*pieces, (Kind.NOTE, 0, b"")]
    )
