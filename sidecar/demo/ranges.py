"""Mark NVTX ranges with no library, so that the demo needs none. In your own code, use the `nvtx` package.

NVTX itself is only a table of functions. The profiler's library, which a variable names, fills it in.
"""

import contextlib
import ctypes
import os
from collections.abc import Iterator

# These numbers are from NVTX's header nvtxTypes.h.
CALLBACKS_TABLE = 1
SLOTS_BY_MODULE = {1: 16, 2: 9, 3: 15, 4: 7, 5: 16, 6: 7}
CORE_MODULE = 1
RANGE_PUSH_SLOT = 9
RANGE_POP_SLOT = 11

Address = ctypes.c_void_p
GetModuleTable = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.POINTER(Address), ctypes.POINTER(ctypes.c_uint))
GetExportTable = ctypes.CFUNCTYPE(Address, ctypes.c_uint32)
Push = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p)
Pop = ctypes.CFUNCTYPE(ctypes.c_int)


class Callbacks(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("get_module_table", GetModuleTable))


class Ranges:
    """Make one, before any thread starts. With no profiler, its ranges do nothing."""

    def __init__(self) -> None:
        self._functions = {module: (Address * count)() for module, count in SLOTS_BY_MODULE.items()}
        self._slots = {module: _addresses_in(functions) for module, functions in self._functions.items()}
        self._callbacks = Callbacks(ctypes.sizeof(Callbacks), GetModuleTable(self._get_module_table))
        self._exported = GetExportTable(self._get_export_table)
        # The profiler may use the tables until the process has ended, so Python must never free them.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

        profiler = os.environ.get("NVTX_INJECTION64_PATH")
        self._has_profiler = bool(profiler and ctypes.CDLL(profiler).InitializeInjectionNvtx2(self._exported))

    @contextlib.contextmanager
    def named(self, name: str) -> Iterator[None]:
        push = self._functions[CORE_MODULE][RANGE_PUSH_SLOT]
        pop = self._functions[CORE_MODULE][RANGE_POP_SLOT]
        if not (self._has_profiler and push and pop):
            yield
            return
        Push(push)(name.encode())
        try:
            yield
        finally:
            Pop(pop)()

    def _get_export_table(self, kind: int) -> int | None:
        return ctypes.addressof(self._callbacks) if kind == CALLBACKS_TABLE else None

    def _get_module_table(
        self, module: int, table: "ctypes._Pointer[Address]", size: "ctypes._Pointer[ctypes.c_uint]"
    ) -> bool:
        if module not in self._slots:
            return False
        if table:
            table[0] = ctypes.addressof(self._slots[module])
        if size:
            size[0] = SLOTS_BY_MODULE[module]
        return True


def _addresses_in(functions: "ctypes.Array[Address]") -> "ctypes.Array[Address]":
    """The list begins and ends with a null, as NVTX's own does."""
    first = ctypes.addressof(functions)
    addresses = [first + slot * ctypes.sizeof(Address) for slot in range(1, len(functions))]
    return (Address * (len(functions) + 1))(None, *addresses, None)
