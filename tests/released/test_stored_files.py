"""What users stored with a release still opens whole: bundles, the store's files and the cache's recordings."""

import base64
import hashlib
import io
import json
import lzma
import os
import re
import shutil
import tarfile
from pathlib import Path

import jsonschema
import pytest

from sidecar.cluster.store.storage import Volume
from sidecar.core.bundle import packing
from tests.conftest import RELEASED
from tests.support.command import only_bundle, sidecar
from tests.support.gpu import BYTES_A_ROUND, TRUTH
from tests.support.store import Running

TRACE = RELEASED / "bundles/trace"
# The release counted memsets as copies and an idle GPU's samples as traffic, and gave no GPU's own load in a watch.
MEMSETS = r"\.(models|unattributed).*\.copy_(count|ns|bytes)"
CORRECTED = {
    "trace": MEMSETS,
    "hot": MEMSETS,
    "memory": rf"{MEMSETS}|\.(memory|models|unattributed).*(\.dram_.*|_bytes_per_s)",
    "watch": r"\.gpu\.devices\[\]\.busy_fraction",
}


def differences(whole, part, path=""):
    """List the paths of the values in `part` that `whole` lacks or has changed."""
    if isinstance(part, dict) and isinstance(whole, dict):
        return [each for key in part for each in differences(whole.get(key, ...), part[key], f"{path}.{key}")]
    if isinstance(part, list) and isinstance(whole, list) and len(part) == len(whole):
        return [each for pair in zip(whole, part, strict=True) for each in differences(*pair, f"{path}[]")]
    return [] if whole == (pytest.approx(part) if isinstance(part, float) else part) else [path]


@pytest.mark.parametrize("bundle", sorted(RELEASED.glob("bundles/*")), ids=lambda path: path.name)
def test_a_bundle_opens_whole(nsys, bundle):
    summary = json.loads(sidecar("report", bundle, "--json").stdout)
    stored = json.loads((bundle / "summary.json").read_text())
    for document in (summary, stored):
        jsonschema.validate(document, json.loads((RELEASED / "summary.schema.json").read_text()))
        document["findings"] = [finding["code"] for finding in document["findings"]]
    manifest = json.loads((bundle / "manifest.json").read_text())
    jsonschema.validate(manifest, json.loads((RELEASED / "manifest.schema.json").read_text()))
    # A verdict's words are those of its cause, which may be improved.
    reworded = (".verdict.message",)
    if summary["limits"]:
        reworded += (".verdict.evidence", ".verdict.next")
    changed = [path for path in differences(summary, stored) if not path.startswith(reworded)]
    assert [path for path in changed if not re.fullmatch(CORRECTED.get(bundle.name, ""), path)] == []
    if bundle.name == "memory":  # The program read this much, and the release said 14% more.
        assert summary["memory"]["dram_read_bytes"] == pytest.approx(20 * 21 * 2**26, rel=0.01)


@pytest.mark.parametrize("mode", ["live", "watch"])
def test_a_bundle_of_the_recorder_or_of_pm_sampling_opens_whole(mode):
    """These are of three_models' 1,000 rounds, on an H200."""
    with lzma.open(RELEASED.with_name("0.2.0") / f"{mode}.tar.xz") as packed:
        (bundle,) = packing.unpack(packed, Path.cwd())
    summary = json.loads(sidecar("report", bundle, "--json").stdout)
    stored = json.loads((bundle / "summary.json").read_text())
    assert summary["revision"] != stored.pop("revision")
    now, then = ({each["code"]: each["share"] for each in own["limits"]} for own in (summary, stored))
    assert list(now)[:1] == list(then)[:1]
    assert all(now.get(code, 0) == pytest.approx(then.get(code, 0), abs=0.005) for code in now | then)
    rejudged = r"\.verdict\.message|.*\.limits.*"  # The replay gives other savings than the release did.
    if mode == "live":  # The release counted all of a kernel for the step in which it began.
        assert summary["steps"]["busy_fraction"] == pytest.approx(stored["steps"]["busy_fraction"], abs=0.0001)
        rejudged += r"|.*\.steps\.(busy|covered)_fraction"
    assert [path for path in differences(summary, stored) if not re.fullmatch(rejudged, path)] == []
    sampled = 1000 * BYTES_A_ROUND * (summary["memory"]["sampled_fraction"] or 1)
    assert summary["memory"]["dram_read_bytes"] == pytest.approx(sampled, rel=0.005)
    if mode == "live":
        assert {each["name"]: each["kernel_count"] for each in summary["models"] if each["kernel_count"]} == {
            name: 50 * count for name, count in TRUTH.items()
        }


def test_each_stored_summary_is_read_without_a_profiler():
    entries = json.loads(sidecar("reports", "list", RELEASED / "bundles", "--json").stdout)["bundles"]
    assert len(entries) == len(list(RELEASED.glob("bundles/*")))
    for entry in entries:
        stored = json.loads(Path(entry["place"], "summary.json").read_text())
        assert (entry["verdict"], entry["findings"]) == ((stored["verdict"] or {}).get("kind"), stored["findings"])


def test_the_store_serves_its_released_files_on_the_released_routes():
    shutil.copytree(RELEASED / "store/ml", "ml")
    (archive,) = Path("ml").glob("*.tar")
    record, content = json.loads(archive.with_suffix(".json").read_text()), archive.read_bytes()
    with Running(Volume(Path.cwd()), days=1e6) as store:
        assert differences(store.read("list", namespace="ml").json(), {"bundles": [record["entry"]]}) == []
        answer = store.read("get", namespace="ml", id=archive.stem)
        assert (answer.content, answer.headers["X-Checksum-Sha256"]) == (content, record["sha256"])

        # A pod that the release injected goes on uploading in this way.
        entry = base64.b64encode(json.dumps(record["entry"]).encode()).decode()
        headers = {"X-Checksum-Sha256": hashlib.sha256(content).hexdigest(), "X-Entry": entry}
        offer = ("POST", f"/v1/bundles/new?bytes={len(content)}", headers)
        requests = (offer, ("PUT", "/v1/bundles/new", headers, content), offer)
        assert [store.client().call(*each).status_code for each in requests] == [202, 201, 200]
    with tarfile.open(fileobj=io.BytesIO(answer.content)) as tar:
        assert tar.extractfile(f"{archive.stem}/report.nsys-rep").read() == (TRACE / "report.nsys-rep").read_bytes()


def test_the_index_of_delivered_bundles_is_read():
    shutil.copytree(RELEASED / "cache/delivered", "cache/delivered")
    result = sidecar("reports", "list", "volume:reports", "--json", env={"SIDECAR_CACHE": Path("cache").absolute()})
    (entry,) = json.loads(result.stdout)["bundles"]
    assert entry["place"] == f"volume:reports/{json.loads((TRACE / 'manifest.json').read_text())['id']}"


def test_a_run_that_the_release_left_undelivered_is_delivered(nsys):
    shutil.copytree(RELEASED / "cache/runs", "cache/runs")
    (record,) = Path("cache/runs").glob("*/run.json")
    here = {"out": os.path.abspath("profiles"), "host": os.uname().nodename, "program": str(nsys.program)}
    record.write_text(json.dumps(json.loads(record.read_text()) | here))
    shutil.copy(TRACE / "report.nsys-rep", next(record.parent.glob("scratch/capture-*")))
    variables = {"SIDECAR_CACHE": Path("cache").absolute(), "SIDECAR_KIT": Path(os.environ["SIDECAR_CACHE"], "kit")}
    sidecar("reports", "list", env=variables)
    assert (only_bundle().summary["gpu"]["kernel_count"], only_bundle().codes) == (420, set())
