"""Test a program on this machine, under real nsys."""

import os
import shlex
import signal
import sys
import time
from pathlib import Path

import pytest

from tests.support.command import SIDECAR, Live, bundles, call, descendants, eventually, exported, only_bundle, sidecar

RUN = [*SIDECAR, "run", "--"]


def test_ranges_are_recorded_and_the_streams_stay_the_workloads(steps):
    result = sidecar("run", "--", steps, "chat", input="one\ntwo\n")
    assert (result.returncode, result.stdout) == (0, "you said: one\nyou said: two\n")
    bundle = only_bundle()
    assert bundle.steps == 2
    assert str(bundle.path.absolute()) in result.stderr
    assert "Collecting data" not in result.stderr


@pytest.mark.parametrize("options", [[], ["--match", "observer facts"]])
def test_the_workload_inherits_what_it_would_have(observer, options):
    def facts(*wrapper):
        script = 'umask 027; trap "" HUP; exec 7</dev/null; exec "$@"'
        command = [*wrapper, observer, "facts", "two words", "", "caf\u00e9", "--flag"]
        return call("sh", "-c", script, "sh", *command, env={"OWN": "a=b c", "LANG": "C"})

    plain, profiled = facts(), facts(*SIDECAR, "run", *options, "--")
    assert "descriptor 7" in plain.stdout
    assert profiled.stdout == plain.stdout
    assert profiled.stderr.startswith(plain.stderr)


@pytest.mark.parametrize(("script", "code"), [("exit 3", 3), ("kill -TERM $$", 143), ("kill -KILL $$", 137)])
def test_the_exit_code_is_the_workloads(steps, script, code):
    assert sidecar("run", "--strict", "--", "sh", "-c", f"{steps} count 2; {script}").returncode == code
    assert (only_bundle().manifest["exit_code"], only_bundle().steps) == (code, 2)


def test_an_empty_capture_is_an_error_and_strict_says_so(nsys):
    result = sidecar("run", "--strict", "--", "true")
    assert result.returncode == 124
    assert "Capture FAILED" in result.stderr
    (finding,) = only_bundle().summary["findings"]
    assert (finding["code"], finding["severity"]) == ("no-cuda-data", "error")
    assert finding["fix"]


def test_a_script_with_no_interpreter_line_runs_as_in_a_shell(steps):
    Path("job").write_text(f"{steps} count 1\n")
    Path("job").chmod(0o755)
    assert sidecar("run", "--", "./job").stdout == "done\n"


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_arrives_once_whether_sent_to_us_or_to_the_job(observer, send):
    with Live(*RUN, observer, "signals") as live:
        live.expect("ready")
        send(live.process.pid, signal.SIGUSR1)
        live.expect("signal 10")
        send(live.process.pid, signal.SIGTERM)
        assert live.finish() == 7
    assert (live.text.count("signal 10"), live.text.count("signal 15")) == (1, 1)


def test_the_terminal_and_job_control_work_in_a_shell(observer):
    with Live("bash", "--norc", "-i", terminal=True) as shell:
        shell.type(shlex.join([*RUN, str(observer), "signals"]) + "\n")
        shell.expect("ready")
        shell.type("\x03")
        shell.expect("signal 2")
        shell.resize(101, 31)
        shell.expect("size 101x31")
        shell.type("\x1a")
        shell.expect("Stopped")
        shell.type("bg; kill %1; wait %1; echo code=$?; exit\n")
        shell.finish()
    assert "code=7" in shell.text
    assert (shell.text.count("signal 2"), shell.text.count("signal 15")) == (1, 1)
    assert only_bundle().manifest["exit_code"] == 7


def test_a_closed_pipe_ends_the_workload_as_usual(nsys):
    result = call("bash", "-c", f"{shlex.join(RUN)} yes | head -1; echo ${{PIPESTATUS[0]}}")
    assert result.stdout == "y\n141\n"


def test_match_gives_each_chosen_process_its_own_bundle(steps):
    Path("job.sh").write_text(f"{steps} count 2; {steps} chat </dev/null; {steps} count 3 5; echo code=$?\n")
    result = sidecar("run", "--match", "steps count", "--", "sh", "job.sh")
    assert result.stdout == "done\ndone\ncode=5\n"
    assert [(bundle.steps, bundle.manifest["exit_code"]) for bundle in bundles()] == [(2, 0), (3, 5)]


def test_a_match_that_finds_nothing_is_an_error(steps):
    assert sidecar("run", "--match", "train.py", "--", steps, "count", "1").returncode == 0
    assert only_bundle().codes == {"match-not-found"}


def test_a_window_ends_and_the_workload_goes_on(steps):
    result = sidecar("run", "--delay", "300ms", "--duration", "0.5s", "--", steps, "count", "600", "4")
    assert (result.returncode, result.stdout) == (4, "done\n")
    assert 10 < only_bundle().steps < 400


def test_a_window_with_no_delay_misses_nothing(steps):
    sidecar("run", "--duration", "1h", "--", steps, "count", "5")
    assert only_bundle().steps == 5


def test_a_window_that_never_opens_is_an_error(steps):
    assert sidecar("run", "--delay", "1h", "--", steps, "count", "1").returncode == 0
    assert "capture-range-not-hit" in only_bundle().codes


def test_the_workload_outlives_a_killed_nsys_and_the_loss_is_a_finding(steps):
    with Live(*RUN, steps, "serve") as live:
        live.expect("serving")
        for pid, command in descendants(live.process.pid).items():
            if command.split(" ")[0].endswith("/nsys"):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.5)
        live.process.terminate()
        assert live.finish() == 3
    assert "drained" in live.text
    assert "profiler-failed" in only_bundle().codes


@pytest.mark.parametrize(("on_error", "code", "output"), [("fail", 125, ""), ("continue", 0, "done\n")])
def test_on_error_decides_when_the_profiler_cannot_start(steps, on_error, code, output):
    result = sidecar("run", "--on-error", on_error, "--nsys-arg", "--no-such-flag", "--", steps, "count", "1")
    assert (result.returncode, result.stdout) == (code, output)
    assert {"profiler-did-not-start", "cli-version-drift"} <= only_bundle().codes


def test_nothing_is_left_running_or_on_disk(steps):
    with Live(*RUN, steps, "serve") as live:
        live.expect("serving")
        started = descendants(live.process.pid)
        live.process.terminate()
        live.finish()

    def runs(pid):
        try:
            return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
        except OSError:
            return False

    eventually(lambda: not any(map(runs, started)))
    assert not Path(os.environ["SIDECAR_CACHE"], "runs", only_bundle().path.name).exists()


def test_the_start_does_not_wait_for_analysis_libraries(nsys):
    code = "import sys, sidecar.cli.run, sidecar.capture.run.command; print(*sys.modules)"
    assert not {"numpy", "arro3", "pyarrow", "rich", "requests", "rattler", "docker", "jinja2", "yaml"} & set(
        call(sys.executable, "-c", code).stdout.split()
    )


def test_cpu_sampling_follows_the_workload_and_ctrl_c_still_arrives(nsys, observer):
    busy = f"import os, time\nwhile time.process_time() < 1: pass\nos.execv({str(observer)!r}, ['observer'])"
    with Live(*SIDECAR, "run", "--cpu-sampling", "--", sys.executable, "-c", busy, terminal=True) as live:
        live.expect("ready")
        live.type("\x03")
        live.expect("signal 2")
        live.process.terminate()
        assert live.finish() == 7
    assert (live.text.count("signal 2"), live.text.count("signal 15")) == (1, 1)
    if "perf-event-blocked" in only_bundle().codes:
        pytest.skip("this machine does not allow CPU sampling")
    with exported(nsys, only_bundle()) as database:
        assert database.execute("SELECT count(*) FROM COMPOSITE_EVENTS").fetchone()[0] > 50  # The rate varies.


@pytest.mark.parametrize("count", [100, 1300], ids=["briefly", "for long"])
def test_a_matched_job_may_outlive_its_script(steps, count):
    Path("job.sh").write_text(f"{steps} count {count} >out 2>&1 &\n")
    assert sidecar("run", "--match", "steps count", "--", "sh", "job.sh").returncode == 0
    (bundle,) = eventually(bundles)
    assert (bundle.steps, Path("out").read_text()) == (count, "done\n")


def test_a_job_that_outlives_the_trace_is_a_finding(steps):
    sidecar("run", "--", "sh", "-c", f"{steps} count 300 >/dev/null 2>&1 & sleep 1")
    assert "trace-incomplete" in only_bundle().codes


@pytest.mark.parametrize("streams", ["2>&1 | head -1", ">&-", "<&- 2>&-"])
def test_odd_streams_cost_neither_the_bundle_nor_the_exit_code(steps, streams):
    script = f"exec 201>held; ulimit -n 128; {shlex.join(RUN)} {steps} count 2 7 {streams}"
    assert call("bash", "-c", f"{script}; exit ${{PIPESTATUS[0]}}").returncode == 7
    assert only_bundle().steps == 2


def test_a_reader_sees_the_workload_close_its_output(nsys):
    script = "exec >&-; while [ ! -e seen ]; do sleep 0.1; done"
    assert call("bash", "-c", f"{shlex.join([*RUN, 'sh', '-c', script])} | (cat; touch seen)").returncode == 0


@pytest.mark.parametrize("options", [[], ["--match", "steps count"]])
def test_leading_assignments_set_variables_as_in_a_shell(steps, options):
    script = 'echo "$A|$token|$LD_PRELOAD"; steps count 2'
    variables = ["A=1 2", "token=a=secret", "LD_PRELOAD=libm.so.6", f"PATH={steps.parent}:/bin"]
    result = sidecar("run", *options, "--", *variables, "sh", "-c", script)
    assert result.stdout.startswith("1 2|a=secret|") and "libm.so.6" in result.stdout, result.stderr
    bundle = only_bundle()
    assert (bundle.steps, "-steps-" in bundle.path.name, "secret" in str(bundle.manifest)) == (2, True, False)


@pytest.mark.parametrize(("words", "code"), [("A=1", 2), ("A=1 no-such-program", 127), ("A=1 env a.b=2 true", 0)])
def test_assignments_need_a_program(nsys, words, code):
    assert sidecar("run", "--", *words.split()).returncode == code
