"""Say what each finding means, for the manual's table. A finding's own message is more exact.

A code that is not here has the meaning that `catalogue.py` gives it.
"""

from sidecar.core.findings.catalogue import CAUSES, CUPTI_ERROR, OTHER_CAUSES, SOME_ERROR

_OWN = {
    "attach-refused": "The recorder could not be loaded safely into the running process.",
    "attached": "The recording was made by attaching, so it has no NVTX ranges.",
    "batch-differs": "The two captures seem to have different batch sizes.",
    "bundle-incomplete": "A file of the bundle is missing or damaged.",
    "capture-range-not-hit": "The recording never started.",
    "counter-library-missing": "The kit lacks a library with which CUPTI reads the counters.",
    "cpu-throttled": "The workload keeps using up its CPU quota, so the GPU waits.",
    "cupti-missing": "No CUPTI library could be loaded.",
    "cupti-stays-on": "This CUPTI cannot be switched off, so the cost of a window lasts.",
    "cupti-unsafe": "Mode live cannot use this version of CUPTI safely.",
    "disarmed": "`sidecar disarm` stopped the recording.",
    "ended-abruptly": "A process ended by a signal, a crash or `_exit`, so its last moments are left out.",
    "environment-cleared": "A process cleared its environment, and so was not traced.",
    "environment-leak": "The profiler stored environment variables, so its report was kept out of the bundle.",
    "events-dropped": "The profiler could not keep all the events.",
    "forks-not-traced": "nsys missed workers that were forked after their parent had used CUDA or NVTX.",
    "from-spare-copy": "nsys left no usable report, so this one is from sidecar's spare copy of its records.",
    "gaps": "Some of the time was not sampled, and byte totals leave it out.",
    "gpu-differs": "The two captures are from different kinds of GPU.",
    "gpu-idle": "The GPU ran no kernel while it was watched.",
    "gpu-memory-growth": "The program's GPU memory grows from step to step.",
    "gpu-out-of-memory": "The program ran out of GPU memory.",
    "gpu-throttled": "Power or temperature held the GPU's clock under 85% of its maximum.",
    "grace-period-overrun": "The workload was asked to stop, and was killed before it or its report had finished.",
    "hook-not-run": "No process loaded sidecar, so nothing was profiled.",
    "host-unreachable": "ssh could not reach the other machine.",
    "host-unsupported": "sidecar cannot run on the other machine.",
    "hot-kernels-missed": "ncu did not measure all the kernels that the trace chose.",
    "injection-changed": "The chart cannot give a pod all that it asked for.",
    "kit-missing": "A profiler or CUPTI has yet to be downloaded.",
    "launch-limit-reached": "ncu stopped at its limit, so later launches are not in the figures.",
    "launches-matched-by-order": "nsys did not link kernels to their calls, so one may count for a neighbouring range.",
    "lines-skipped": "Some lines of the file held no usable data.",
    "low-memory": "The workload had too little free memory to be recorded safely.",
    "match-not-found": "No process had the text of --match in its command line.",
    "means-only": "The file is ncu's summary, so totals come from rounded means.",
    "memory-clock-varied": "A Jetson's memory clock changed, so bytes are rough.",
    "memory-controller-zero": "A Jetson's memory controller read 0% although the GPU worked.",
    "memory-nearly-full": "A Jetson's RAM was nearly full.",
    "mode-differs": "The two captures were recorded in ways that slow a run differently.",
    "network-incomplete": "The network's figures leave out the start of the capture.",
    "no-dla-load": "Tasks went to a DLA, but the capture does not show for how long.",
    "no-gpu-load": "A Jetson gave no figure for its GPU's load.",
    "no-memory-clock": "A Jetson's memory clock or bus is unknown, so traffic is only a share of the peak.",
    "no-memory-controller": "A Jetson's memory controller was not sampled.",
    "no-samples": "The GPU's load or memory traffic was not sampled, or only in part.",
    "not-analysed": "The bundle has no summary yet.",
    "not-comparable": "The two captures have no kernel or range in common.",
    "not-imported": "The bundle holds nsys's raw stream, which has yet to become a report.",
    "out-of-memory": "The container or the machine ran out of RAM, or nearly did.",
    "part-without-work": "The part of the capture that you chose has no GPU work.",
    "process-not-traced": "A process used CUDA without loading the profiler, so its work is missing.",
    "profiler-did-not-start": "The profiler could not start, or refused to.",
    "profiler-failed": "The profiler died or hung while it recorded.",
    "programs-differ": "The two captures look like different programs.",
    "python-was-at": "The GPU had no work, and Python was at the lines shown.",
    "range-names-lost": "Mode live had no room left for the names of some NVTX ranges.",
    "ranges-span-threads": "ncu's CSV does not say which thread started a range.",
    "ranges-too-deep": "NVTX ranges are nested over 100 deep, and the deeper ones count for those above.",
    "ranks-missing": "Some of the job's ranks have no bundle.",
    "recorded-enough": "The recording ended before the job did, because it had enough.",
    "rows-left-out": "A saved summary lacks rows that the comparison needs.",
    "steps-differ": "Only one capture has steps, or their steps hold different work.",
    "steps-doubtful": "What repeats is not clearly a step, so the whole run is judged.",
    "steps-not-recorded": "The trace does not hold the steps that --steps asked for.",
    "stuck": "The job has stopped making progress.",
    "summary-outdated": "Another version made this summary, and it cannot be renewed here.",
    "too-many-threads": "More threads are busy than the workload has cores.",
    "too-noisy": "The steps vary too much, or are too few, to judge the change.",
    "trace-ended-early": "The trace stops before the workload did.",
    "trace-incomplete": "Some of the GPU's work is missing from the trace.",
    "trigger-unavailable": "--trigger cannot read the GPU's load.",
    "window-cut-short": "The recording stopped early, for lack of disk, memory or time.",
    "window-triggered": "The condition of --trigger opened this window.",
    "windows-skipped": "Windows were skipped while earlier ones were being saved or delivered.",
    "workload-killed": "The workload was killed, and nothing shows that memory ran out.",
}


def _of_logs() -> dict[str, str]:
    """Where several messages give one code, the first that has the code's usual remedy stands for them."""
    causes = sorted((*CAUSES, *OTHER_CAUSES, CUPTI_ERROR, SOME_ERROR), key=lambda cause: bool(cause.fix))
    return {cause.code: cause.meaning for cause in reversed(causes)}


MEANINGS = _of_logs() | _OWN
