"""Profile unchanged GPU containers, and read the results in Python.

    capture = sidecar.open("profiles/ID")
    capture.summary.limits[0].code
    sidecar.diff("profiles/BEFORE", capture)

Only the names in `__all__` are public. To read the code, start with `cli/run.py` and ARCHITECTURE.md.
"""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.3.0"
__all__ = ["CannotTell", "Capture", "Comparison", "SidecarError", "diff", "open"]

if TYPE_CHECKING:
    from sidecar.api import CannotTell, Capture, Comparison, diff, open
    from sidecar.core.errors import SidecarError
else:

    def __getattr__(name):
        """Load the analysis libraries at the first use. The agent and the command line import this module too."""
        if name not in __all__:
            raise AttributeError(f"module 'sidecar' has no attribute {name!r}")
        return getattr(
            importlib.import_module("sidecar.core.errors" if name == "SidecarError" else "sidecar.api"), name
        )
