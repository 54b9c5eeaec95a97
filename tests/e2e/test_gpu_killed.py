"""Kill nsys with its workload on a real GPU, as `docker kill` does, and hold the spare copy against the truth."""

from pathlib import Path

import numpy as np
import pytest

from sidecar.core.bundle import spare_copy
from sidecar.core.bundle.scratch import Capture
from sidecar.report.analysis.opening import Opener
from tests.support.command import SIDECAR, Live, only_bundle, sidecar
from tests.support.faults import kill_as_a_container
from tests.support.gpu import MARKS, step_times

pytestmark = MARKS


def test_a_training_run_that_is_killed_with_nsys_lacks_at_most_its_last_second(endless):
    with Live(*SIDECAR, "run", "--", *endless) as live:
        live.expect("\n150 ")
        kill_as_a_container(live.process.pid)
        live.finish()
    times = step_times(live.text)
    bundle = only_bundle()
    assert sum(time < times[-1] - 1 for time in times) <= bundle.summary["steps"]["count"] <= len(times) + 1
    assert bundle.codes == {"workload-killed", "killed-before-finalize", "from-spare-copy"}


def in_order_of_launch(trace):
    work = trace.work
    order = np.lexsort((work.start, work.launched))
    waited = (work.start - work.launched)[order]
    return (work.end - work.start)[order], waited


def test_the_spare_copy_says_what_nsys_says(endless):
    Path("kept").mkdir()
    script = '"$@" 60 && cp "$(dirname "$GPU_SIDECAR_LEDGER")"/../spare-* kept'
    assert sidecar("run", "--", "sh", "-c", script, "sh", *endless).returncode == 0
    theirs = Opener().open(only_bundle().path)
    ours = Opener().file(spare_copy.joined(Capture(Path("kept")), theirs.contents.trace.epoch_ns, Path()))

    their_lengths, their_waits = in_order_of_launch(theirs.contents.trace)
    lengths, waits = in_order_of_launch(ours.contents.trace)
    assert (len(lengths), ours.summary.steps.count) == (len(their_lengths), 60)
    assert lengths.sum() == pytest.approx(their_lengths.sum(), rel=0.002)
    assert np.median(np.abs(waits - their_waits)) < 20_000
    assert [card.name for card in ours.contents.trace.cards.values()] == [
        card.name for card in theirs.contents.trace.cards.values()
    ]
