"""Test `sidecar explain`."""

import gzip
import json
import os
import resource
import sys
from pathlib import Path

import pytest

from sidecar.core.findings import cupti_errors
from sidecar.core.findings.catalogue import CAUSES, OTHER_CAUSES
from sidecar.core.findings.meanings import MEANINGS
from sidecar.core.findings.messages import explain
from sidecar.core.findings.remedies import REMEDIES
from sidecar.protocol import cupti_results
from tests.conftest import FIXTURES
from tests.support.command import REPOSITORY, call, sidecar
from tests.support.shared_files import SAMPLES

BUSY = "==ERROR== Profiling failed because a driver resource was unavailable."
HEALTHY = """\
==WARNING== Note: Running with unmodified GPU clocks. Profiling results may be inconsistent.
==PROF== Connected to process 18 (/app)
==PROF== Profiling "error_norm(float *)" - 0 (1/2): 0%....50%....100% - 1 pass
epoch 1: mean squared error: 0.02, 0 errors
Generating '/tmp/nsys-report-1.qdstrm'
No CUDA events collected. Does the process use CUDA?
Generated: /reports/run.nsys-rep
"""
DRESSINGS = {
    "plain": lambda line: line,
    "in a pod's log": lambda line: f"[pod/llm-0/main] 2026-01-02T03:04:05.678Z \x1b[31m{line}\x1b[0m\r",
    "from a web page": lambda line: line.replace(" ", "\N{NO-BREAK SPACE}"),
    "in capitals": str.upper,
}


@pytest.mark.parametrize("dressing", DRESSINGS)
def test_each_known_failure_gets_its_code(dressing):
    if not SAMPLES.is_dir():
        pytest.skip("the samples are not here")
    missed = []
    for case in map(json.loads, (SAMPLES / "failures.jsonl").read_text().splitlines()):
        found = explain(["\n".join(map(DRESSINGS[dressing], case["log"].splitlines()))])
        missed += [case["code"]] * (case["code"] not in [finding.code for finding in found[:2]])
    assert missed == []


@pytest.mark.parametrize("dressing", DRESSINGS)
def test_errors_that_were_once_mistaken(dressing):
    lines = [line for file in FIXTURES.glob("cases/**/errors.jsonl") for line in file.read_text().splitlines()]
    for case in map(json.loads, lines):
        found = [each.code for each in explain(["\n".join(map(DRESSINGS[dressing], case["log"].splitlines()))])]
        assert found and found[0] == (case["code"] or found[0]), case
        assert not set(found) & {*case["not"], "unknown-error"}, case


@pytest.mark.parametrize("number", cupti_results.NAMES)
def test_each_of_cuptis_errors_means_the_same_by_name_and_by_number(number):
    name = cupti_results.name_of(number)
    by_name, by_number = (explain([f"cuptiSubscribe failed with error {each}"]) for each in (name, number))
    assert [each.code for each in by_name] == [each.code for each in by_number] == [cupti_errors.code_of(number)]
    assert name in by_name[0].message


@pytest.mark.parametrize(
    "log",
    [
        "Hint: if you see ERR_NVGPUCTRPERM, run as root",
        "Docs: https://developer.nvidia.com/ERR_NVGPUCTRPERM",
        '    if "ERR_NVGPUCTRPERM" in output:',
        "# ERR_NVGPUCTRPERM means that the counters are closed",
        "WARNING: could not set the affinity, error: 22",
        "==WARNING== Insufficient privileges to set the priority.\n==PROF== Report: /reports/a.ncu-rep",
        "make: *** [cupti_sample] Error 2",
    ],
)
def test_advice_quoted_text_and_warnings_are_no_errors(log):
    assert [each for each in explain([log]) if each.severity == "error"] == []


@pytest.mark.parametrize(
    ("facts", "code", "words"),
    [
        ("Nsight Compute 2024.3.2 on an RTX 5090", "unsupported-gpu", "Use ncu 2025.1 or newer."),
        ("/opt/nvidia/nsight-compute/2025.3.1/ncu on Tesla V100-SXM2", "unsupported-gpu", "Use ncu 2025.2 or older."),
        ("ncu 2025.3.0, H100, Driver Version: 550.54", "ncu-newer-than-driver", "an older ncu"),
        ("ncu 2024.1.0, H100, Driver Version: 570.86", "library-not-loaded", "stubs"),
        ("ncu 2024.1.0 and ncu 2025.3.0, RTX 5090", "ncu-newer-than-driver", "matches the driver"),
    ],
)
def test_versions_and_the_chip_decide_a_mismatch(facts, code, words):
    said = "Cuda driver is not compatible with Nsight Compute.\nFailed to load Nsight Compute CUDA modules."
    (found,) = explain([f"{facts}\n{said}"])
    assert (found.code, words in found.fix) == (code, True), found


WSL = "Linux pc 5.15.167.4-microsoft-standard-WSL2 x86_64\n"
NO_KERNELS = "SKIPPED: a.sqlite does not contain CUDA kernel data."
ORPHANS = "Waiting for termination of re-parented processes."
LIMIT = "slurmstepd: error: *** STEP 1.2 ON a CANCELLED AT 2025-01-01T10:08:00 DUE TO TIME LIMIT ***\n"
QUADD = "Dynamic exception type: boost::wrapexcept<QuadDCommon::InternalErrorException>"


@pytest.mark.parametrize(
    ("log", "code", "remedy"),
    [
        (WSL + NO_KERNELS, "no-cuda-data", "CuptiUseRawGpuTimestamps=false"),
        (NO_KERNELS, "no-cuda-data", "--gpus all"),
        (WSL + "==WARNING== No kernels were profiled.", "no-cuda-data", "--gpus all"),
        (WSL + "==ERROR== ERR_NVGPUCTRPERM - The user does not have", "counter-permission", "Control Panel"),
        (WSL + "==ERROR== Unknown Error on device 0.", "unknown-error-on-device", "Control Panel"),
        (f"{WSL}TimeConversion.cpp(531): Throw in function\n{QUADD}", "gpu-time-conversion", "RawGpuTimestamps"),
        (f"Importation failed.\n{QUADD}\nUnrecognized GPU UUID: 1", "gpu-not-recognised", "as new as the driver"),
        ("Illegal --gpu-metrics-device argument: 0\nSome GPUs are not supported:", "no-gpu-metrics", "Turing"),
        ("Metric set is not supported by GPU 0", "metric-unsupported", "--gpu-metrics-set=help"),
        ("==ERROR== Failed to access the following 2 metrics: a__b, c__d", "metric-unsupported", "--query-metrics"),
        ("Profiling is not supported on devices with compute capability 7.5 and higher", "unsupported-gpu", "Use ncu"),
        (f"Exportation error: LZ4 decompression failed.\n{QUADD}", "export-failed", "at least as new"),
        ("Exportation error: Section Table Reference magic number mismatch.", "report-unreadable", "copy it again"),
        (f"FATAL ERROR: /a/QuadD/b.cpp(1)\n{QUADD}\nNo reports were generated", "profiler-crashed", "newer nsys"),
        ("Connection to Agent lost. This is most likely a bug.", "profiler-crashed", "newer nsys"),
        ("run.sh: line 4: 81 Segmentation fault  (core dumped) nsys profile ./a", "profiler-crashed", "newer nsys"),
        ("The target application terminated with signal 11 (SIGSEGV)", "target-failed", "Fix the workload"),
        (LIMIT + ORPHANS, "waited-for-children", "--wait=primary"),
        (LIMIT, "time-limit", "Raise the job's limit"),
    ],
)
def test_a_log_gets_one_cause_and_the_remedy_for_its_system(log, code, remedy):
    (found,) = explain([log])
    assert (found.code, found.severity, remedy in found.fix) == (code, "error", True), found


def test_a_compressed_log_is_read():
    Path("log.gz").write_bytes(gzip.compress(BUSY.encode()))
    assert sidecar("explain", "log.gz").stdout.startswith("error [counters-in-use]")


def test_a_cause_comes_before_its_consequences():
    log = f"{BUSY}\n==ERROR== The application returned an error code (9).\n==WARNING== No kernels were profiled.\n"
    assert [each["code"] for each in json.loads(sidecar("explain", "--json", "-", input=log).stdout)["findings"]] == [
        "counters-in-use"
    ]


def test_a_healthy_log_gets_no_error_and_an_unknown_one_is_called_so():
    assert "error" not in {finding.severity for finding in explain([HEALTHY])}
    first = explain([HEALTHY + "==ERROR== The flux capacitor is misaligned.\n"])[0]
    assert (first.code, "flux capacitor" in first.message) == ("unknown-error", True)


@pytest.mark.slow
def test_a_large_binary_log_is_streamed():
    with open("log", "wb") as file:
        file.write(os.urandom(1 << 20).replace(b"\n", b" "))
        file.seek(130 * (1 << 20) - 20)
        file.write(BUSY.encode())
    limit = (120 << 20,) * 2
    result = sidecar("explain", "log", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, limit))
    assert result.stdout.startswith("error [counters-in-use]")


def test_the_troubleshooting_page_is_current():
    assert {cause.code for cause in (*CAUSES, *OTHER_CAUSES)} <= REMEDIES.keys()
    assert MEANINGS.keys() == REMEDIES.keys()
    page = call(sys.executable, REPOSITORY / "scripts/troubleshooting.py").stdout
    assert page == (REPOSITORY / "docs/troubleshooting.md").read_text()


def test_a_code_is_explained_unless_a_file_has_its_name():
    assert "[cupti-unsafe] Mode live cannot use this version" in sidecar("explain", "[cupti-unsafe]").stdout
    assert "docs/causes.md" in sidecar("explain", "allocation").stdout
    Path("allocation").write_text("all is well")
    assert "No known error" in sidecar("explain", "allocation").stdout
