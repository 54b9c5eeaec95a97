"""Name the paths as the workload sees them. hook.c repeats the names that it needs.

ROOT/kit/{agent,python,nsys,ncu,cupti}   read-only
ROOT/scratch/plan.json                   what to record
ROOT/scratch/hook.conf                   which processes; without this file the hook does nothing
ROOT/scratch/capture-*/                  one for each agent that started
ROOT/scratch/capture-*/window-N/         one for each window, with files of the same names, until it is delivered
ROOT/scratch/capture-*/request-ID-S      an empty file that asks for a window of S seconds
"""

from collections.abc import Iterable

CONTAINER_ROOT = "/.sidecar"
ROOT_VARIABLE = "GPU_SIDECAR_ROOT"  # This names another root, where there is no container to mount one in.
AGENT_NAME = "sidecar-agent"  # The hook knows an agent among its ancestors by this name of its interpreter.

SCRATCH = "scratch"
MOUNTED_KIT, MOUNTED_SCRATCH = f"{CONTAINER_ROOT}/kit", f"{CONTAINER_ROOT}/{SCRATCH}"
AGENT = "kit/agent"
PYTHON = "kit/python"
INTERPRETER = f"{PYTHON}/bin/{AGENT_NAME}"
HOOK = f"{AGENT}/hook.so"
ENVIRONMENT_FILTER = f"{AGENT}/environment_filter.so"
RECORDER = f"{AGENT}/recorder.so"
ESCORT = f"{AGENT}/escort.so"
PLACEHOLDER = f"{AGENT}/placeholder"
SPARE_LIBRARIES = f"{PYTHON}/spare"  # These are used only where the image lacks them.

READY = "/tmp/ready"  # This appears in a collector's container once workloads may start.

PLAN = "plan.json"
HOOK_SETTINGS = "hook.conf"
DISARMED = "hook.off"  # hook.conf has this name while a pod is disarmed. A running agent then records nothing.
IMAGE_VARIABLES = "image.env"  # In a pod, spare_shell.c notes here what the image set of AUDIT_VARIABLES.
CAPTURE_PREFIX = "capture-"
WINDOW_PREFIX = "window-"
REQUEST_PREFIX = "request-"
STATE = "state.json"
ALIVE = "alive"  # The agent holds a flock on this file for as long as it lives.
WAKE = "wake"  # A byte in this named pipe tells the agent to look for a request at once.
LOG = "profiler.log"
SENSOR_LOGS = ("sensors.old", "sensors.log")  # When the second is full, it replaces the first.
SENSOR_LOG_BYTES = 8_000_000  # This holds eight hours of memory readings, or more than one of a Jetson's sensors.
STACK_LOGS = ("stacks.old", "stacks.log")  # These take turns in the same way. Each holds a few minutes.
THINNED_STACKS = "stacks.thinned"  # This keeps some lines of each log that is dropped, so a long start-up has samples.
WORKLOAD_LOGS = ("workload.old", "workload.log")
NETWORK_LOGS = ("network.old", "network.log")
REPORT = "report"  # The profiler adds its own suffix.
SPARE_PREFIX = "spare-"  # Under nsys, each process keeps a spare copy of its records in such a file.
RECORDING_SUFFIX = ".live"
BATCHES_SUFFIX = ".batches"  # These are samples of the counters, which the collector puts into bins.
REPORT_SUFFIXES = (".nsys-rep", ".ncu-rep", ".qdrep", ".qdstrm", RECORDING_SUFFIX, BATCHES_SUFFIX)
COUNTER_LIBRARIES = ("libnvperf_target.so", "libnvperf_host.so")  # CUPTI reads the counters with these.

# This is set in the agent's own environment. A report that holds it was recorded without the environment filter.
# Reports are compressed and cut into blocks. So its parts are like no other text, and any one of them is proof.
CANARY = ("GPU_SIDECAR_CANARY", "qZ7xKv3JwB9t-Fh2MzX8cYr5Q-Vj6GkP4nWd0L")

# Where the image cannot be inspected, LD_AUDIT names the hook. Under any LD_AUDIT a program with much static
# thread-local storage, as with jemalloc, fails to load unless it has this too.
AUDIT_VARIABLES = {
    "LD_AUDIT": f"{CONTAINER_ROOT}/{HOOK}",
    "GLIBC_TUNABLES": "glibc.rtld.optional_static_tls=131072",
}
OWN_PREFIX = "GPU_SIDECAR_OWN_"  # A pod's own value of such a variable is kept under its name with this in front.

LEAST_FREE_BYTES = 250_000_000  # nsys asks for 200 MiB of temporary space.
HOOK_SETTINGS_LIMIT = 4095  # This is the size of the hook's buffer.


def hook_settings(*, own_pids: bool, match: Iterable[str]) -> bytes:
    """Encode one letter for the PID namespace (own or shared), and then each text to match, ended by a NUL."""
    return (b"o" if own_pids else b"s") + b"".join(text.encode(errors="surrogateescape") + b"\0" for text in match)
