"""Run the pod's collector. keeper.py starts it again if it ends before the pod does."""

import contextlib
import os
import random
import threading
import time
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from sidecar.agent.backends.windows import MOST_UNDELIVERED
from sidecar.capture.collect import bundle_index
from sidecar.capture.collect.sweep import sweep
from sidecar.capture.collect.workspace import Workspace
from sidecar.capture.run import collector, request
from sidecar.capture.run.armed import Armed
from sidecar.capture.targets.pod import names
from sidecar.capture.targets.pod.policy import Rounds
from sidecar.cluster.pod import lease
from sidecar.cluster.pod.client import Client
from sidecar.cluster.pod.context import PodContext
from sidecar.cluster.pod.outbox import Outbox
from sidecar.core import findings
from sidecar.core.bundle.manifest import Manifest
from sidecar.core.console import say
from sidecar.core.errors import SidecarError
from sidecar.protocol import layout

REST_S = 10
TEND_EVERY_S = 0.5  # Looking more often would take more than the 10 millicores that a light pod requests.
IMPORT_SHARE = 0.5  # After this share of the grace period, what is left goes to the store raw.
TERMINATION_LOG, MOST_LAST_WORDS = "/dev/termination-log", 900


def serve(pod: PodContext, stop: threading.Event) -> None:
    _persist(lambda: _collect(pod, stop), stop)


def _persist(work: Callable[[], object], stop: threading.Event) -> None:
    while True:
        try:
            work()
            return
        except Exception as error:
            say(f"error: {error!r} {getattr(error, 'remedy', '')}")
            Path(layout.READY).touch()
            if stop.wait(REST_S):
                return


def _collect(pod: PodContext, stop: threading.Event) -> None:
    own = pod.settings
    with contextlib.suppress(OSError):
        os.truncate(TERMINATION_LOG, 0)  # An earlier collector in this container may have written there.
    manifests = [_manifest_of(container, pod) for container in own.containers]
    is_raw = own.is_light or not own.import_bytes
    import_limit = None if is_raw else own.import_bytes
    root = Path(layout.CONTAINER_ROOT)
    with collector.workspaces(root, pod.profile, manifests, is_raw=is_raw, import_limit=import_limit) as runs:
        _collect_and_upload(pod, runs, stop)


def _manifest_of(container: str, pod: PodContext) -> Manifest:
    own = pod.settings
    return replace(
        collector.manifest_of(container, pod.profile),
        namespace=pod.namespace,
        pod=pod.pod,
        node=os.environ.get(names.NODE_VARIABLE),
        owner=own.owner,
        image=own.images.get(container) or None,
        job=own.job,
        rank=own.rank,
        ranks=own.ranks,
        findings=[findings.warning("injection-changed", each) for each in own.warnings],
    )


def _collect_and_upload(pod: PodContext, runs: list[Workspace], stop: threading.Event) -> None:
    own = pod.settings
    working, ended = collector.Collector(runs, pod.expected), threading.Event()
    store = Client.of(names.STORE, own.store, own) if own.store else None
    holder = Client.of(names.STORE, own.holder, own) if own.holder else None
    outbox = Outbox(pod.out, store, own.scratch_bytes // 2, holder)

    def watch_grace() -> None:
        """An import must leave time for the upload, before the kubelet kills us."""
        stop.wait()
        if not ended.wait(own.grace_s * IMPORT_SHARE):
            while not ended.wait(TEND_EVERY_S):
                working.abandon_sweeps()

    def tend() -> None:
        outbox.try_store()
        while not ended.wait(TEND_EVERY_S):
            _follow_switch(pod, runs)
            if not own.has_claim:
                outbox.tend(analysing=working.is_sweeping())

    uploader, timer = (
        threading.Thread(target=_persist, args=(work, ended), daemon=True)
        for work in (tend, lambda: _keep_time(pod, runs, ended))
    )
    uploader.start()
    timer.start()
    if store and not any(run.is_raw for run in runs):
        threading.Thread(target=watch_grace, daemon=True).start()
    try:
        working.run(stop, may_sweep=lambda: not outbox.is_full, every=TEND_EVERY_S)
    finally:
        ended.set()
        uploader.join()
        timer.join(5)
    # The last sweep may have been ended, for lack of time or of memory. What it left goes raw.
    for run in (each for each in runs if not each.is_raw):
        list(sweep(replace(run, is_raw=True, import_limit=None)))
    if store and (lost := outbox.empty(own.patience_s, _note_loss)):
        say(lost)
    elif own.runs_to_an_end and pod.profile.takes_requests and not pod.is_disarmed and not bundle_index.entries():
        why = "The pod ended before `sidecar capture` or a trigger asked for a window, so nothing was recorded."
        _last_words(names.NOT_RECORDED, f"{why} To record it from its start, label it {names.PROFILE_LABEL}=job.")


def _note_loss(message: str | None) -> None:
    """The kubelet may kill us at any moment now, so the last words always say what would be lost."""
    with contextlib.suppress(OSError):
        Path(TERMINATION_LOG).write_text(f"{names.BUNDLE_LOST}: {message}"[:MOST_LAST_WORDS] if message else "")


def _last_words(reason: str, message: str) -> None:
    say(message)
    with contextlib.suppress(OSError):
        Path(TERMINATION_LOG).write_text(f"{reason}: {message}"[:MOST_LAST_WORDS])


def _follow_switch(pod: PodContext, runs: list[Workspace]) -> None:
    is_off = pod.is_disarmed
    now, then = (layout.HOOK_SETTINGS, layout.DISARMED)[:: 1 if is_off else -1]
    for run in (run for run in runs if (run.scratch / now).exists()):
        (run.scratch / now).rename(run.scratch / then)
        say(f"{run.manifest.service} is {'disarmed' if is_off else 'armed again'}.")


def _keep_time(pod: PodContext, runs: list[Workspace], ended: threading.Event) -> None:
    """Hold the leases on the counters whenever the workload records without `sidecar capture`."""
    rounds = pod.settings.rounds
    if pod.profile.delay > lease.READY_LIMIT_S:  # The lease is not needed yet.
        Path(layout.READY).touch()
        if ended.wait(pod.profile.delay - lease.READY_LIMIT_S):
            return
    if pod.settings.takes_leases and not pod.profile.on_demand:
        with lease.in_turn(pod, delays_workload=True), lease.without_dcgm(pod):
            Path(layout.READY).touch()
            while not _are_spent(runs) and not ended.wait(1):
                pass
    Path(layout.READY).touch()
    if rounds:
        _go_round(pod, rounds, runs, ended)


def _go_round(pod: PodContext, rounds: Rounds, runs: list[Workspace], ended: threading.Event) -> None:
    due = time.monotonic() + (random.uniform(0, rounds.every) if rounds.is_spread else rounds.delay)
    while not ended.wait(max(0, due - time.monotonic())):
        due = time.monotonic() + rounds.every
        if pod.is_disarmed:
            continue
        if any(len(agent.windows()) >= MOST_UNDELIVERED for run in runs for agent in run.agents()):
            say("A scheduled window was skipped, because earlier ones are not yet delivered.")
            continue
        try:
            with lease.in_turn(pod), lease.without_dcgm(pod):
                request.record([Armed(run) for run in runs], rounds.duration)
        except SidecarError as error:
            say(f"A scheduled window was skipped: {error.problem}")


def _are_spent(runs: list[Workspace]) -> bool:
    states = [agent.state() for run in runs for agent in run.living_agents()]
    return bool(states) and all(state and state["spent"] for state in states)
