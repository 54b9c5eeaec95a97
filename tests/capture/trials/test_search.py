"""The search, its timing and its checks, on runs that the tests make up."""

import math
import signal

import pytest

from sidecar.capture import reporting
from sidecar.capture.trials import checking, choosing, command, edits, timing
from sidecar.capture.trials.bench import Bench
from sidecar.capture.trials.choosing import Candidate
from sidecar.capture.trials.orders import Permissions, Ran
from sidecar.capture.trials.readings import Computed, Loader, Loop, Reading, Site
from sidecar.core.errors import SidecarError
from sidecar.core.settings.profile import Profile
from sidecar.probe.switches.table import SWITCHES as APPLIED
from sidecar.report.diagnosis.advice.table import CODES
from sidecar.report.model.summary import Limit, Source, Summary
from sidecar.report.model.switches import SWITCHES
from sidecar.report.model.trials import Edit
from sidecar.report.render import lines, trials
from tests.support.command import sidecar

MS = 1e6
LOSSES = (2.0, 1.9, 1.8)


@pytest.fixture(autouse=True)
def with_own_signals(monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)


def reading(steps_ms, losses=LOSSES, **more):
    loop = Loop("an update by AdamW", 1e9, [each * MS for each in steps_ms], 5)
    sites = {name: [Site("train.py:7")] for name in SWITCHES}
    return Reading(loop, True, Computed(losses=list(map(repr, losses))), **{"sites": sites} | more)


def ran(ms, losses=LOSSES, **more):
    return Ran(ending="enough", reading=reading([ms] * 25, losses, **more))


def tried(script, *switches, variables=(), budget_s=600):
    """The script has what each set of switches gives, or a list with one for each of its runs."""
    orders = []

    def runner(order, _):
        if order.is_traced:
            return Ran(ending="exited", exit_code=0)
        orders.append(order)
        key = "+".join([*order.switches, *order.variables.values()]) or ("reseeded" if order.reseeds else "")
        return script[key].pop(0) if isinstance(script[key], list) else script[key]

    bench = Bench(runner, Profile(), ["train"], Permissions(), budget_s)
    answer = command.run(bench, command.Wishes(list(variables), list(switches)))
    return answer, [(each.name, each.outcome, each.accepted) for each in answer.tried.trials], orders


def test_each_winner_is_kept_and_the_next_goes_on_top():
    script = {"": ran(200), "bf16": ran(70, (2.01, 1.9, 1.8)), "bf16+fused-optimizer": ran(69), "bf16+workers": ran(90)}
    script["bf16+compile"] = ran(50)

    answer, outcomes, _ = tried(script, "bf16", "tf32", "fused-optimizer", "workers", "compile")

    assert outcomes == [
        ("bf16", "faster", True),
        ("fused-optimizer", "within-noise", False),
        ("workers", "slower", False),
        ("compile", "faster", True),
    ]
    first, *_, last = answer.tried.trials
    assert (first.results, last.speedup, last.on_top_of) == ("close", 4, ["bf16"])
    assert trials.conclusion(answer.tried) == "Make these changes, to be 4 times as fast:"
    assert trials.CONVERGENCE in trials.notes(answer.tried)


def test_a_small_gain_must_show_three_times():
    assert tried({"": ran(100), "tf32": [ran(90), ran(99)]}, "tf32")[1] == [("tf32", "within-noise", False)]
    assert tried({"": ran(100), "tf32": [ran(90), ran(91), ran(90)]}, "tf32")[1] == [("tf32", "faster", True)]
    answer, outcomes, _ = tried({"": [ran(100), ran(120), ran(110), ran(91)], "tf32": ran(90)}, "tf32")
    assert outcomes == [("tf32", "within-noise", False)]
    assert trials.conclusion(answer.tried) == "Nothing found, but the times vary too much to rule a gain out."
    assert trials.notes(answer.tried)[0].startswith("As it is, a step took from 91 ms to 120 ms.")
    answer, _, _ = tried({"": ran(100), "tf32": ran(99)}, "tf32")
    assert trials.conclusion(answer.tried) == "Nothing found: no trial made it faster with the same results."


@pytest.mark.parametrize("calm_ms", [84, 50])
def test_a_machine_that_calms_down_is_not_taken_for_a_gain(calm_ms):
    script = {"": [ran(100), ran(100), ran(calm_ms)], "1": ran(calm_ms)}
    assert tried(script, variables=[("UNUSED", "1")])[1] == [("UNUSED=1", "within-noise", False)]


def test_a_clear_gain_is_kept_when_the_budget_ends_before_it_is_confirmed():
    answer, outcomes, _ = tried({"": [ran(100), ran(100), Ran(ending="cut")], "bf16": ran(50)}, "bf16", budget_s=200)
    assert (answer.exit_code, outcomes) == (0, [("bf16", "faster", True)])


@pytest.mark.parametrize(
    ("ms", "kept", "untried"), [(50, [("bf16", "faster", True)], ["compile"]), (90, [], ["bf16", "compile"])]
)
def test_ctrl_c_while_a_gain_is_confirmed_keeps_only_a_clear_one_and_starts_no_other_run(ms, kept, untried):
    script = {"": [ran(100), ran(100), Ran(ending="interrupted")], "bf16": ran(ms)}
    answer, outcomes, orders = tried(script, "bf16", "compile")
    assert (answer.exit_code, outcomes, answer.tried.untried, len(orders)) == (130, kept, untried, 4)


def test_on_a_noisy_machine_runs_take_turns_until_a_gain_is_beyond_doubt():
    script = {"": list(map(ran, (98, 64, 70, 88, 66))), "workers": ran(200), "bf16": list(map(ran, (45, 52, 47)))}

    answer, outcomes, orders = tried(script, "workers", "bf16")

    assert outcomes == [("workers", "slower", False), ("bf16", "faster", True)]
    assert [order.switches for order in orders[4:]] == [["bf16"], [], ["bf16"], [], ["bf16"]]
    assert answer.tried.baseline.step_ns == 70 * MS
    assert [each.speedup for each in answer.tried.trials] == [70 / 200, 70 / 47]


def test_one_disturbed_baseline_does_not_swell_the_gain():
    answer, _, _ = tried({"": [ran(30), ran(45), ran(30), ran(30)], "cuda-graphs": ran(12)}, "cuda-graphs")
    assert answer.tried.trials[0].speedup == 2.5


def test_the_noise_of_the_unchanged_program_does_not_hide_a_gain_on_top_of_a_winner():
    script = {"": list(map(ran, (180, 220, 200, 200))), "no-debugging": list(map(ran, (41, 39, 40)))}
    script["no-debugging+bf16"] = ran(35)
    answer, _, _ = tried(script, "no-debugging", "bf16")
    assert [(each.step_ns, each.speedup) for each in answer.tried.accepted] == [(40 * MS, 5), (35 * MS, 200 / 35)]


def test_what_differs_fails_hangs_or_runs_out_of_memory_is_rejected_and_the_search_goes_on():
    def failed(output):
        return Ran(ending="exited", exit_code=1, last_output=output, reading=reading([1] * 25))

    script = {"": ran(100), "a": ran(10, (2, 1.9, 1.7)), "b": ran(10, (2, math.nan, 1.8)), "c": Ran(ending="cut")}
    script |= {"d": failed("torch.OutOfMemoryError: CUDA out of memory."), "f": ran(50)}
    script["e"] = failed("ValueError: no access to https://me:hunter2@example.org/x. Stack trace: File\n")

    answer, outcomes, _ = tried(script, variables=[("MODE", each) for each in "abcdef"])

    assert [outcome for _, outcome, _ in outcomes] == [
        "differs",
        "differs",
        "hung",
        "out-of-memory",
        "failed",
        "faster",
    ]
    assert answer.tried.trials[0].reason == "the loss differs by 1.8%"
    assert answer.tried.trials[4].reason == "ValueError: no access to https://***@example.org/x"
    assert trials.edits(answer.tried) == [Edit(None, "Set the variable MODE=f")]


def test_a_better_value_of_a_variable_replaces_the_first():
    answer, outcomes, _ = tried({"": ran(100), "2": ran(60), "4": ran(30)}, variables=[("N", "2"), ("N", "4")])
    assert outcomes == [("N=2", "faster", False), ("N=4", "faster", True)]
    assert trials.edits(answer.tried) == [Edit(None, "Set the variable N=4")]


def test_other_random_numbers_are_judged_against_a_baseline_that_has_others_too():
    script = {"": ran(100), "reseeded": ran(100, (2.0, 2.0, 1.7)), "workers": ran(50, (2.1, 1.8, 1.9))}
    script["workers+compile"] = ran(20, (3, 3, 3))
    answer, _, orders = tried(script, "workers", "compile")
    assert [each.results for each in answer.tried.trials] == ["close", "different"]
    assert sum(order.reseeds for order in orders) == 1


def test_ctrl_c_and_the_budget_give_the_results_so_far():
    script = {"": ran(100), "bf16": ran(50), "bf16+workers": Ran(ending="interrupted")}
    answer, outcomes, _ = tried(script, "bf16", "workers", "compile")
    assert (answer.exit_code, outcomes) == (130, [("bf16", "faster", True)])
    assert answer.tried.untried == ["workers", "compile"]

    answer, _, orders = tried(script | {"bf16+compile": Ran(ending="cut")}, "bf16", "compile", budget_s=200)
    assert (answer.exit_code, answer.tried.untried) == (0, ["compile"])
    assert orders[-1].limit_s <= 200


def test_a_command_that_fails_as_it_is_shows_its_error(capsys):
    with pytest.raises(SidecarError, match="cannot be timed as it is: OSError: no route"):
        tried({"": Ran(ending="exited", exit_code=1, last_output="loading\nOSError: no route\n")})
    assert "loading\nOSError: no route\n" in capsys.readouterr().err


def test_a_command_that_runs_out_of_memory_as_it_is_does_not_blame_the_sandbox():
    with pytest.raises(SidecarError, match="as it is: it ran out of memory") as raised:
        tried({"": Ran(ending="exited", exit_code=1, last_output="torch.OutOfMemoryError: CUDA out of memory.")})
    assert "`sidecar report`" in raised.value.remedy


def with_workers(steps_ms, batch_ms):
    made = reading(steps_ms, loaders={"Photos": Loader(4, batch_ns=batch_ms * MS)})
    made.loop.batches_per_step = {"Photos": 1}
    return timing.of_reading(made).step_ns / MS


def test_prefetched_batches_do_not_flatter():
    assert with_workers([900] + [10] * 11, batch_ms=400) == 100  # The run ended before the queue was empty.
    assert with_workers([900] + [10] * 12 + [370, 10, 10, 10] * 4 + [370], batch_ms=390) == 100
    assert with_workers([900] + [10] * 30, batch_ms=8) == 10


def results_of(trial, first, second=None):
    return checking.check(trial, first, second or first, rounds=False, by_chance=None).results


def test_results_are_set_against_the_difference_between_two_baselines():
    assert results_of(ran(1), ran(1)) == "same"
    assert results_of(ran(1, (2.1, 1.9, 1.8)), ran(1)) == "different"
    assert results_of(ran(1, (2.1, 1.9, 1.8)), ran(1), ran(1, (1.9, 1.9, 1.8))) == "same"
    assert results_of(ran(1, (9, 9, 9)), ran(1), ran(1, (5, 1, 4))) == "unchecked"
    assert results_of(ran(1, ()), ran(1, ())) == "unchecked"
    assert results_of(ran(1, ()), ran(1)) == "different"


def test_a_program_without_the_probe_is_checked_by_what_it_prints():
    def printing(text):
        return Ran(ending="exited", exit_code=0, printed=checking.printed_in(text))

    baseline = printing("step 1 loss: 0.52 in 10 ms\n{'loss': 4e-1}")
    assert results_of(printing("step 1 loss: 0.52 in 3 ms\n{'loss': 0.4}"), baseline) == "same"
    assert results_of(printing("step 1 loss: 0.52 in 3 ms\n{'loss': nan}"), baseline) == "different"
    assert results_of(printing("took 3 ms"), printing("took 10 ms")) == "unchecked"


@pytest.mark.parametrize(
    ("checksums", "knows_its_share", "results"),
    [
        ([1, 1, 2], True, "different"),
        ([7, 8, 9], False, "different"),
        ([1, 3, 2], True, "unchecked"),
        ([1, 2, 3], True, "same"),
    ],
)
def test_workers_on_an_iterable_data_set(checksums, knows_its_share, results):
    trial = ran(1, loaders={"Stream": Loader(2, checksums, knows_its_share=knows_its_share)})
    assert results_of(trial, ran(1, loaders={"Stream": Loader(0, [1, 2, 3])})) == results


def diagnosed(*limits, framework="PyTorch, training"):
    found = [Limit(code=code, share=share, saving=saving, message="", fix="") for code, share, saving in limits]
    return Summary(limits=found, framework=framework, source=Source(command=["python", "train.py"]))


def test_candidates_are_those_that_apply_in_the_order_of_their_saving():
    summary = diagnosed(
        ("layout", 0.5, 0.1), ("input-wait", 0.3, 0.3), ("launch-bound", 0.1, 0.05), ("pageable-copy", 0.01, 0.01)
    )
    baseline = reading(
        [1], sites={name: [Site()] for name in ("channels-last", "workers", "pin-memory", "inference-mode", "compile")}
    )
    assert [each.name for each in choosing.of_diagnosis(summary, baseline)] == ["workers", "channels-last", "compile"]


def test_run_offers_trials_only_if_a_switch_fits_the_first_cause():
    assert lines.try_command(diagnosed(("input-wait", 0.5, 0.5))) == "sidecar try -- python train.py"
    assert lines.try_command(diagnosed(("communication", 0.5, 0.5), ("input-wait", 0.2, 0.2))) is None
    assert lines.try_command(diagnosed(("input-wait", 0.5, 0.5), framework="JAX, training")) is None
    assert lines.try_command(diagnosed(("gpu-busy", 0.99, None))) is None


def test_the_offer_ends_a_run(capsys):
    reporting.show_run("profiles/ID", diagnosed(("input-wait", 0.5, 0.5)))
    assert capsys.readouterr().err.endswith("To test fixes with no edit: sidecar try -- python train.py\n")


def test_an_edit_is_in_the_frameworks_terms_unless_the_call_is_the_users_own():
    def edit(name, **site):
        own = Site("train.py:40", settings="train.py:27", count="8", **site)
        return edits.of(Candidate(SWITCHES[name]), ran(1, sites={name: [own]}))

    assert edit("bf16", framework="lightning") == [Edit("train.py:27", 'Trainer(..., precision="bf16-mixed")')]
    by_trainer = edit("workers", framework="trainer", caller="trainer")
    assert by_trainer == [Edit("train.py:27", "TrainingArguments(..., dataloader_num_workers=8)")]
    assert edit("workers", framework="trainer") == [
        Edit("train.py:40", "DataLoader(..., num_workers=8, pin_memory=True)")
    ]


def test_every_switch_is_applied_has_an_edit_and_answers_known_causes():
    assert {kind.name for kind in APPLIED} == set(SWITCHES) == set(edits.AT_THE_LINE)
    assert {code for switch in SWITCHES.values() for code in switch.causes} <= set(CODES)


def test_a_secret_is_not_in_a_trials_name():
    assert choosing.of_variable("HF_TOKEN", "abc").name == "HF_TOKEN=***"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--with", "FAST", "--", "true"], "'FAST' is not such as OMP_NUM_THREADS=4"),
        (["--budget", "0", "--", "true"], "'0' is not a time"),
        ([], "There is no command to try"),
        (["--", "ssh", "robot", "true"], "sidecar --host HOST try"),
    ],
)
def test_bad_input(arguments, words):
    result = sidecar("try", *arguments)
    assert (result.returncode, words in result.stderr) == (2, True), result.stderr
