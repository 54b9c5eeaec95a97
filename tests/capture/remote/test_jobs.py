"""Put sidecar in front of each rank, on a real one-node Slurm and under a real Open MPI."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import manual
from tests.support.command import SIDECAR, Live, bundles, call, errors_of, eventually, lacking, sidecar
from tests.support.hanging import PROGRAMS, line_of


def steps_by_rank():
    return {each.manifest["rank"]: each.steps for each in bundles()}


def test_srun_ends_with_one_report_and_samples_the_network(slurm, steps):
    script = f"exec {steps} count $((SLURM_PROCID + 2))"
    result = sidecar("run", "--", "srun", "-n", "2", "--partition", "test", "-l", "sh", "-c", script)
    assert (result.returncode, sorted(result.stdout.splitlines())) == (0, ["0: done", "1: done"]), result.stderr
    assert steps_by_rank() == {0: 2, 1: 3} and all(each.summary["network"] for each in bundles())
    assert result.stderr.count("Slowest: rank") == result.stderr.count("Next: ") == 1
    again = sidecar(*result.stderr.rpartition("Next: sidecar ")[2].split(), "--json")
    assert [each["rank"] for each in json.loads(again.stdout)["ranks"]] == [0, 1]


def test_srun_with_apptainer_some_ranks_and_a_failing_one(slurm, sif):
    command = ["srun", "-n3", "apptainer", "exec", "--userns", sif, "sh", "-c", "steps count 2 $SLURM_PROCID"]
    result = sidecar("run", "--ranks=0,2", "--no-sample=network", "--", *command)
    assert (result.returncode, result.stdout, steps_by_rank()) == (2, "done\n" * 3, {0: 2, 2: 2}), result.stderr
    assert "1 of the job's 3 ranks" in result.stderr and not any(each.summary["network"] for each in bundles())


def test_doctor_asks_a_rank_and_runs_no_program(slurm):
    found = json.loads(sidecar("doctor", "--json", "--", "srun", "-n1", "touch", "ran").stdout)
    assert found["facts"]["job"].startswith("srun works") and errors_of(found["modes"]["trace"]) == ["no-cuda-data"]
    refused = sidecar("doctor", "--", "srun", "-p", "absent", "true")
    assert (refused.returncode, "no rank answered" in refused.stdout, os.listdir()) == (125, True, [])


def test_a_job_keeps_its_name_and_finds_its_program_in_the_folder(slurm, steps):
    manual.script("solver", f"echo $SLURM_JOB_NAME; exec {steps} count 2")
    result = sidecar("run", "--", "srun", "--out", "%x.log", "solver")
    assert (result.returncode, Path("solver.log").read_text()[:12]) == (0, "solver\ndone\n"), result.stderr
    assert steps_by_rank() == {0: 2}


@pytest.mark.thorough
def test_assignments_before_srun_reach_the_ranks(slurm, steps):
    result = sidecar("run", "--", "N=3", "srun", "sh", "-c", f"{steps} count $N")
    assert (result.returncode, steps_by_rank()) == (0, {0: 3}), result.stderr


@pytest.mark.parametrize(
    ("variables", "line"),
    [
        ({}, "--container-image=IMAGE --container-mounts=OWN PROGRAM"),
        ({"PYXIS_CONTAINER_MOUNTS": "OWN"}, "--container-im IMAGE PROGRAM"),
        ({}, "--container-image=IMAGE --container-mounts OWN PROGRAM : -n1 PROGRAM"),
        ({}, "--container-image=IMAGE PROGRAM : --container-mounts OWN PROGRAM"),
        ({}, "--container-image=IMAGE --container-mounts=/absent:/x --container-mounts OWN PROGRAM"),
        ({"SLURM_SPANK__SLURM_SPANK_OPTION_pyxis_container_mounts": "OWN"}, "--container-image=IMAGE PROGRAM"),
    ],
)
@pytest.mark.thorough(after=1)
def test_pyxis_keeps_the_jobs_own_mounts(pyxis, variables, line):
    for name in ("data", "checkpoints"):
        Path(name).mkdir()
    Path("data/set").write_text("samples\n")
    # The second lies below --out, which we mount too.
    saved = Path("profiles/saved").absolute()
    own = f"{Path('data').absolute()}:/data:ro,{Path('checkpoints').absolute()}:{saved}"
    program = ["/bin/sh", "-c", f"cat /data/set > {saved}/$SLURM_PROCID; steps count 2"]
    words = line.replace("IMAGE", str(pyxis)).replace("OWN", own).split()
    command = ["srun", *(each for word in words for each in (program if word == "PROGRAM" else [word]))]
    variables = dict.fromkeys(variables, own)

    assert call(*command, env=variables).returncode == 0
    plain = {path.name: path.read_text() for path in Path("checkpoints").iterdir()}
    assert set(plain.values()) == {"samples\n"}
    for name in plain:
        Path("checkpoints", name).unlink()
    result = sidecar("run", "--", *command, env=variables)
    assert {path.name: path.read_text() for path in Path("checkpoints").iterdir()} == plain, result.stderr
    assert len(list(Path("profiles").glob("*/summary.json"))) == line.count("PROGRAM")


def test_pyxis_runs_sidecar_inside_an_image_that_has_no_python(pyxis):
    command = ["srun", "-n2", f"--container-image={pyxis}", "--container-readonly", "/bin/steps", "count", "3"]
    result = sidecar("run", "--", *command)
    assert (result.returncode, result.stdout, steps_by_rank()) == (0, "done\n" * 2, {0: 3, 1: 3}), result.stderr
    assert all((each.path / "report.html").exists() for each in bundles())


def test_mpirun_with_two_programs(steps):
    mpirun = shutil.which("mpirun.openmpi") or lacking("there is no Open MPI")
    options = ["--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self", "-x", "PATH"]
    result = sidecar(
        "run", "--strict", "--", mpirun, *options, "-np", "1", steps, "count", "2", ":", "-np", "1", steps, "count", "3"
    )
    assert (result.returncode, steps_by_rank()) == (124, {0: 2, 1: 3}), result.stderr
    assert result.stderr.count("Capture FAILED") == 1


@pytest.mark.thorough
def test_mpirun_finds_programs_where_it_would_have(steps):
    mpirun = shutil.which("mpirun.openmpi") or lacking("there is no Open MPI")
    manual.script("here", f"exec {steps} count 2")
    manual.script("tools/there", f"exec {steps} count 3")
    options = ["--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self", "-np", "1"]
    there = ["-np", "1", "--path", Path("tools").absolute(), "there"]
    assert call(mpirun, *options, "here", ":", *there).stdout == "done\n" * 2
    result = sidecar("run", "--", mpirun, *options, "here", ":", *there)
    assert (result.returncode, steps_by_rank()) == (0, {0: 2, 1: 3}), result.stderr


def test_the_docs_commands(slurm, sif, steps, monkeypatch):
    manual.put_on_path(monkeypatch)
    for name in ("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "OMPI_MCA_rmaps_base_oversubscribe"):
        monkeypatch.setenv(name, "1")
    ours = {"IMAGE.sif python train.py": f"-u {sif} steps count 1", "IMAGE.sif": f"-u {sif}"}
    for line in manual.lines("job"):
        code, said = manual.typed(line, ours | {"python train.py|./solver": f"{steps} count 1"})
        assert (code, "Slowest: rank" in said or "For every mode:\r\n  error [no-cuda-data]" in said) == (0, True), said


@pytest.mark.thorough
def test_stuck_ranks_are_reported_together_while_the_job_hangs(nsys):
    mpirun = shutil.which("mpirun.openmpi") or lacking("there is no Open MPI")
    launch = [mpirun, "--allow-run-as-root", "--oversubscribe", "-np", "2"]
    with Live(
        *SIDECAR, "run", "--stuck-after=1s", "--", *launch, sys.executable, PROGRAMS / "at_exit.py", "hang"
    ) as live:
        live.expect("The workload has been left as it is")
        eventually(lambda: len(bundles()) == 2)
        assert {each.manifest["rank"]: each.summary["stuck"]["kind"] for each in bundles()} == {0: "queue", 1: "queue"}
        assert line_of("at_exit.py", "# waits") in live.text
        live.process.terminate()
        live.finish()
