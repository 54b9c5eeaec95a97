"""Define the ledger, a file that the agent and the escort in each traced process all map. escort.h is the same in C.

Times are nanoseconds since 1970.
"""

import ctypes
from ctypes import c_uint32, c_uint64
from enum import IntEnum, IntFlag

PATH_VARIABLE, NSYS_VARIABLE = b"GPU_SIDECAR_LEDGER", b"GPU_SIDECAR_NSYS"
MOST_PROCESSES, MOST_NAMES, MOST_MAPPINGS = 1024, 1 << 14, 14
NO_LIMIT = 1 << 62


class Flag(IntFlag):
    USES_CUDA = 1
    CANNOT_FLUSH = 2  # Its CUPTI can crash in a flush, so it gets one only when it is idle or the agent asks.
    EXITED = 4  # It has run its exit handlers, in which nsys takes its last records.
    NSYS_FAILED = 8


class NameKind(IntEnum):
    LAUNCH = 1  # This is a kernel or a CUDA graph.
    RANGE = 2  # This is an NVTX range whose name speaks of a step.


class Mapping(ctypes.Structure):
    _fields_ = (("start", c_uint64), ("size", c_uint64))


class Process(ctypes.Structure):
    _fields_ = (
        ("pid", c_uint32),
        ("flags", c_uint32),
        ("delivered_until", c_uint64),  # nsys has the record of every launch before this time.
        ("flushes_done", c_uint64),  # This becomes `flushes_asked` once that holds for the time in it.
        ("queued_bytes", c_uint64),  # nsys holds this much for events that it has not yet written.
        ("heap", Mapping * MOST_MAPPINGS),  # nsys's allocator has these parts of the process's memory.
    )


class Name(ctypes.Structure):
    _fields_ = (
        ("key", c_uint64),
        ("pid", c_uint32),
        ("kind", c_uint32),
        ("count", c_uint32),
    )


class Ledger(ctypes.Structure):
    _fields_ = (
        # The agent writes these. A process also shuts the gate, when `events` passes `event_limit`.
        ("shut_at", c_uint64),  # Nothing later than this reaches nsys. It is 0 while the gate is open.
        ("event_limit", c_uint64),
        ("flushes_asked", c_uint64),
        ("is_finished", c_uint32),  # Nothing more will be recorded, so a new process does not load nsys.
        ("counts_steps", c_uint32),
        ("spare_number", c_uint64),  # This numbers the spare copy that is being kept. It is 0 while none is.
        # The processes write these.
        ("events", c_uint64),  # This counts the ranges, calls, kernels and copies that reached nsys.
        ("launches", c_uint64),  # This counts kernels and graphs, whether they reached nsys or not.
        ("names_seen", c_uint64),
        ("processes_seen", c_uint32),
        ("forks_untraced", c_uint32),
        ("processes", Process * MOST_PROCESSES),
        ("names", Name * MOST_NAMES),
    )
