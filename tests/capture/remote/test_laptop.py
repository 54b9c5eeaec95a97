"""Run a near side's commands without what only Linux has. That is no Mac, but it shows a Linux-only call."""

import json
import shutil
import sys

from tests.conftest import FIXTURES, RELEASED
from tests.support.command import call
from tests.support.exports import Export

WITHOUT_LINUX = """
import os, select, signal, socket, sys, sysconfig
import urllib.request  # On a Mac this imports a module that only a Mac has.
import numpy
for module, names in {
    os: "sched_getaffinity sched_setaffinity memfd_create pidfd_open pipe2 eventfd O_PATH O_TMPFILE getxattr splice",
    signal: "sigtimedwait sigwaitinfo pidfd_send_signal SIGRTMIN SIGRTMAX SIGPWR",
    select: "epoll",
    socket: "SO_PEERCRED SCM_CREDENTIALS AF_NETLINK",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
sysconfig.get_config_vars()  # The name of the module that holds these has the platform in it.
sys.platform = "darwin"

def refuse(event, arguments):
    if event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith(("/proc", "/sys")):
        raise FileNotFoundError(arguments[0])
    if event == "ctypes.dlopen" and ".so" in str(arguments[0]):
        raise OSError(arguments[0])

sys.addaudithook(refuse)
import sidecar.capture.remote.near, sidecar.__main__
"""


def on_a_laptop(*arguments, **options):
    result = call(sys.executable, "-c", WITHOUT_LINUX, *arguments, **options)
    assert "Traceback" not in result.stderr, result.stderr
    return result


def test_reports_are_read_compared_listed_and_explained():
    export = Export()
    export.kernel(1000, 2000, 0)
    assert (
        json.loads(on_a_laptop("report", export.save(), "--json", "--html=x.html").stdout)["gpu"]["kernel_count"] == 1
    )
    assert on_a_laptop("diff", "trace.sqlite", "trace.sqlite").returncode == 0
    shutil.copytree(RELEASED / "bundles/failed", "profiles/failed")
    assert "FAILED" in on_a_laptop("reports", "list").stdout
    assert "counter-permission" in on_a_laptop("explain", "-", input="==ERROR== ERR_NVGPUCTRPERM").stdout


def test_a_report_that_needs_nsys_says_what_to_do():
    result = on_a_laptop("report", next(FIXTURES.rglob("*.nsys-rep")))
    assert (result.returncode, "runs only on Linux" in result.stderr, "nsys export" in result.stderr) == (
        125,
        True,
        True,
    )
