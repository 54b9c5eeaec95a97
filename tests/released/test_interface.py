"""Hold the commands, settings, names and exit codes that the released manual shows."""

import json
import shutil
from pathlib import Path

import jsonschema
import pytest
import yaml

from tests.conftest import RELEASED
from tests.released import interface
from tests.support.cluster import bare, pod
from tests.support.command import sidecar
from tests.support.exports import Export

TRACE = RELEASED / "bundles/trace"


@pytest.mark.parametrize("pinned", sorted(RELEASED.parent.glob("*/interface.txt")), ids=lambda path: path.parent.name)
def test_every_flag_setting_chart_value_finding_code_and_summary_key_remains(pinned):
    assert sorted(set(pinned.read_text().splitlines()) - set(interface.facts())) == []


def test_the_chart_accepts_the_released_values():
    schema = json.loads((interface.CHART / "values.schema.json").read_text())
    values = yaml.safe_load((RELEASED / "values.yaml").read_text())
    values["image"]["repository"] = "registry.test/gpu-sidecar"
    jsonschema.validate(values, schema)


def kernel_of(path, ns):
    export = Export()
    export.kernel(10, 10 + ns, 5)
    return export.save(path)


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("diff quick slow", 0),
        ("diff quick slow --fail-above 5", 1),
        ("run --no-such-flag -- true", 2),
        ("report empty", 0),
        ("report empty --strict", 124),
        ("diff quick empty --fail-above 5", 124),
        ("report absent", 125),
        ("run -- ./quick", 126),
        ("run -- no-such-program", 127),
    ],
)
def test_exit_codes(arguments, code):
    kernel_of("quick", 1000), kernel_of("slow", 2000), Export().save("empty")
    assert sidecar(*arguments.split()).returncode == code


@pytest.mark.parametrize(("script", "code"), [("exit 7", 7), ("kill -TERM $$", 143), ("true", 124)])
def test_exit_codes_of_a_run(nsys, script, code):
    assert sidecar("run", "--strict", "--", "sh", "-c", script).returncode == code


FINDING = {"code", "severity", "message", "fix"}


def test_the_json_of_diff():
    diff = json.loads(sidecar("diff", kernel_of("quick", 1000), kernel_of("slow", 2000), "--json").stdout)
    assert {"format", "findings", "changes", "fail_above", "regressions"} <= diff.keys()
    (change,) = (each for each in diff["changes"] if each["kind"] == "kernel")
    assert {"kind", "name", "before", "after", "percent"} <= change.keys()
    assert {"count", "each_ns", "share"} <= change["before"].keys()


def test_the_json_of_explain():
    (finding,) = json.loads(sidecar("explain", "--json", "-", input="ERR_NVGPUCTRPERM").stdout)["findings"]
    assert finding.keys() >= FINDING


def test_the_json_of_doctor():
    diagnosis = json.loads(sidecar("doctor", "--json", env={"SIDECAR_CACHE": Path("cache").absolute()}).stdout)
    assert {"findings", "modes", "facts"} <= diagnosis.keys()
    assert {"sidecar", "system", "driver", "GPUs", "counters", "DCGM", "nsys", "ncu"} <= diagnosis["facts"].keys()
    for mode in ("trace", "memory", "watch", "kernels", "hot"):
        assert {"works", "findings"} <= diagnosis["modes"][mode].keys()


def test_the_json_of_reports_list():
    shutil.copytree(TRACE, "out/one")
    (entry,) = json.loads(sidecar("reports", "list", "out", "--json").stdout)["bundles"]
    assert {"id", "place", "started", "mode", "workload", "exit_code", "verdict", "findings"} <= entry.keys()


def injected(labels=None, annotations=None):
    manifest = json.dumps(bare("p", pod("app", "steps serve"), labels, annotations))
    return sidecar("inject", "-f", "-", "--claim", "profiles", input=manifest)


@pytest.mark.parametrize(
    "annotations",
    [
        {"delay": "1", "duration": "2", "every": "3", "match": "python", "preset": "vllm"},
        {"range": "step", "each-time": "true"},
        {"cuda-profiler": "true"},
        {"on-demand": "true"},
    ],
    ids=" ".join,
)
def test_annotations_reach_the_collector(annotations):
    made = yaml.safe_load(injected(None, {f"gpu-sidecar/{key}": text for key, text in annotations.items()}).stdout)
    variables = {each["name"]: each.get("value") for each in made["spec"]["initContainers"][-1]["env"]}
    assert {key: variables.get(f"SIDECAR_{key.upper().replace('-', '_')}") for key in annotations} == annotations


def test_the_annotations_of_mode_kernels_are_known():
    annotations = {"gpu-sidecar/kernel": "gemm", "gpu-sidecar/launches": "3", "gpu-sidecar/skip": "1"}
    result = injected(None, annotations)
    assert (result.returncode, "is ignored" in result.stderr) == (0, False)


def test_the_label_off_leaves_a_pod_alone():
    assert injected({"gpu-sidecar/profile": "off"}).stdout == ""


def test_a_collector_has_the_label_of_the_overrides_that_users_saved():
    made = yaml.safe_load(sidecar("compose", "job", env={"PATH": "/none"}).stdout)
    assert made["services"]["gpu-sidecar"]["labels"]["gpu-sidecar.collects"] == "job"
