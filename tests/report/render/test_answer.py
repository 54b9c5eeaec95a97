"""Test how a summary's causes are put to the user: on the first screen, in the report, as Markdown and on the page."""

from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from sidecar.core import findings
from sidecar.core.bundle.manifest import as_json
from sidecar.report.analysis.result import Analysis
from sidecar.report.model.summary import Device, Gpu, Kernel, Limit, Range, Source, Steps, Summary, Verdict
from sidecar.report.render import answer, causes
from sidecar.report.render.exports import markdown
from sidecar.report.render.page import report_page
from sidecar.report.render.terminal import screen
from tests.support.command import sidecar

LINE = "model(images).square().mean().backward()"


def limit(code, share=0.1, **more):
    return Limit(**{"code": code, "share": share, "message": f"About {code}.", "fix": f"Mend {code}.", **more})


def steps(**more):
    times = {"mean_ns": 9.03e6, "median_ns": 9e6, "p99_ns": 10e6, "startup_ns": 10**9}
    return Steps(count=428, source="repetition", busy_fraction=0.38, **times, **more)


def usual():
    place = {"where": "endless.py:29", "source": LINE, "stack": ["endless.py:40 in main", "endless.py:44"]}
    return Summary(
        source=Source(kind="nsys", name="run", command=["python", "endless.py"], tool="nsys 2025.3", mode="trace"),
        findings=[findings.info("gpu-throttled", "The GPU was slowed.", "Cool it.")],
        verdict=Verdict("launch-bound", "", [], "sidecar run -- COMMAND"),
        steps=steps(untraced_ns=6.23e6),
        limits=[
            limit("launch-bound", 0.4, saving=0.35, saving_range=(0.3, 0.4), either=["host-sync"], **place),
            limit("host-sync", 0.21, saving=0.12, either=["launch-bound"]),
            limit("copy", 0.01, saving=0.005),
            limit("gpu-busy", 0.38),
        ],
        framework="PyTorch",
        versions={"Python": "3.12", "torch": "2.5.1"},
        switches={"OMP_NUM_THREADS": "64"},
        gpu=Gpu(devices=[Device(id=0, name="NVIDIA H100")], kernel_count=5, kernel_ns=5000),
        kernels=[Kernel(name="gemm", short_name="gemm", count=5, total_ns=5000)],
    )


def end_of_run(summary, capsys):
    screen.show_run("profiles/run", summary)
    return capsys.readouterr().err.strip().splitlines()


def test_the_first_screen_is_the_answer_and_no_more(capsys):
    assert end_of_run(usual(), capsys) == [
        "428 steps of 9.03 ms, or about 6.2 ms without the profiler. The GPU works for 38% of a step.",
        "1. Saves 30 to 40%. About launch-bound.  endless.py:29  [launch-bound]",
        f"       {LINE}",
        "   Mend launch-bound.",
        "2. Saves about 12%. About host-sync.  [host-sync]",
        "   Mend host-sync.",
        "   Either this or fix 1 wins that time; both together win no more.",
        "info [gpu-throttled] The GPU was slowed.",
        "Bundle: profiles/run",
        "Next: sidecar report profiles/run",
    ]


def test_a_warning_comes_first_with_its_advice(capsys):
    summary = usual()
    summary.findings.append(findings.warning("trace-ended-early", "It ended.", "Record again."))
    assert end_of_run(summary, capsys)[:2] == ["warning [trace-ended-early] It ended.", "  Record again."]


def test_with_no_worthwhile_fix_the_largest_share_is_shown():
    (cause,) = causes.leading([limit("copy", 0.1, saving=0.01), limit("gpu-busy", 0.85, saving=0), limit("allocation")])
    assert (cause.number, cause.limit.code, cause.gain) == (1, "gpu-busy", "Takes 85% of the time.")


def test_at_most_three_fixes_are_shown_and_a_fourth_is_named_by_its_code():
    limits = [limit(code, saving=0.1) for code in ("copy", "allocation", "host-sync", "input-wait")]
    limits[0].needs, limits[0].saving_together, limits[1].either = ["input-wait"], 0.5, ["input-wait"]
    relations = [cause.relations for cause in causes.leading(limits)]
    assert relations == [["With the fix for input-wait, this saves 50% in all."], [], []]


def test_fixes_that_help_only_together_are_shown_and_that_is_said_once():
    limits = [
        limit("input-wait", saving=0.05, needs=["host-sync"], saving_together=0.6),
        limit("host-sync", saving=0, needs=["input-wait"], saving_together=0.6),
    ]
    assert [(cause.gain, cause.relations) for cause in causes.leading(limits)] == [
        ("Saves about 5%.", []),
        ("Saves little alone.", ["With fix 1, this saves 60% in all."]),
    ]


@pytest.mark.parametrize(("span", "gain"), [((0, 0.2), "Saves up to 20%."), ((0.099, 0.101), "Saves about 10%.")])
def test_a_range_of_savings_reads_well_at_its_edges(span, gain):
    assert causes.leading([limit("copy", saving=0.1, saving_range=span)])[0].gain == gain


@pytest.mark.parametrize("untraced_ns", [None, 9e6, 9.5e6])
def test_the_untraced_step_is_left_out_unless_it_is_shorter(untraced_ns):
    assert answer.headline(steps(untraced_ns=untraced_ns)).startswith("428 steps of 9.03 ms, after start-up.")


def test_a_new_code_needs_no_words_of_its_own(capsys):
    summary = usual()
    summary.limits = [limit("cpu-fan-noise", 0.5, saving=0.3)]
    assert "[cpu-fan-noise]" in end_of_run(summary, capsys)[1]
    assert "CPU fan noise 50%" in report_page.render(Analysis(summary))


def test_ranges_of_one_name_are_told_apart_by_their_parents(capsys):
    ranges = [Range(path=["step", "load"], count=4, total_ns=9 * 10**6), Range(path=["load"], count=1, total_ns=10**6)]
    shown = end_of_run(Summary(source=Source(kind="nsys"), ranges=ranges), capsys)
    assert shown[0] == "The longest NVTX ranges: step > load (4 in 9 ms), load (1 in 1 ms)"


def test_a_capture_with_no_causes_still_gives_its_answer(capsys):
    ranges = [Range(path=[name], count=4, total_ns=ns) for name, ns in (("load", 10**6), ("step", 9 * 10**6))]
    shown = end_of_run(Summary(source=Source(kind="nsys"), ranges=ranges), capsys)
    assert shown[0] == "The longest NVTX ranges: step (4 in 9 ms), load (4 in 1 ms)"
    summary = usual()
    summary.limits, summary.verdict = [], Verdict("memory-bound", "The kernels wait.", [], "")
    assert end_of_run(summary, capsys)[:3] == [
        "Memory-bound: The kernels wait.",
        "NVIDIA H100: 5 kernels in 5 us",
        "The costliest kernel is gemm: 5 launches in 5 us",
    ]


def test_the_report_of_a_saved_summary_starts_with_the_same_answer(capsys):
    Path("summary.json").write_bytes(as_json(usual()))
    report = sidecar("report", "summary.json").stdout
    assert report.splitlines()[:7] == end_of_run(usual(), capsys)[:7]
    assert "endless.py:29 is called from endless.py:40 in main, from endless.py:44." in report
    assert "launch-bound 40%, gpu-busy 38%, host-sync 21%, copy 1.0%" in report
    assert "Cool it." in report and "gemm" in report
    assert "is a summary" in sidecar("report", "summary.json", "--steps", "2-3").stderr


def test_markdown_from_a_saved_summary_holds_all_that_is_needed_to_act():
    Path("summary.json").write_bytes(as_json(usual()))
    text = sidecar("report", "summary.json", "--markdown").stdout
    fenced = [token.content.strip() for token in MarkdownIt().parse(text) if token.type == "fence"]
    assert fenced == [
        "python endless.py",
        LINE,
        "endless.py:40 in main\nendless.py:44",
        "sidecar run -- python endless.py",
    ]
    facts = ("PyTorch", "Python 3.12, torch 2.5.1", "OMP_NUM_THREADS=64", "1 x NVIDIA H100", "428 steps", "Cool it.")
    facts += ("## 1. launch-bound: Saves 30 to 40%.", "Mend host-sync. Either", "## 3. gpu-busy", "| gemm |")
    assert [fact for fact in facts if fact not in text] == []


def test_the_users_text_stays_text():
    odd = "```\n# <b>bold</b> _it_ a_b_c [x](y) `a``` <i> `"
    summary = usual()
    summary.limits = [limit("copy", saving=0.3, where=odd, source=odd, stack=["````", odd], message=odd, fix=odd)]
    summary.switches = {"OMP_NUM_THREADS": odd}
    html = MarkdownIt().render(markdown.render(summary))
    assert not any(tag in html for tag in ("<b>", "<i>", "<em>", "<a ")) and html.count("<h1>") == 1
    assert html.count("<pre>") == 4
    assert "<b>bold" not in report_page.render(Analysis(summary))


def test_the_page_has_the_saving_the_source_and_the_stack():
    page = report_page.render(Analysis(usual()))
    assert all(text in page for text in ("Saves 30 to 40%.", LINE, "endless.py:40 in main", "Either this or fix 1"))
