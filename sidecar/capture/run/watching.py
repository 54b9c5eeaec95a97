"""Sample GPUs from outside whatever runs on them, and make one bundle of it."""

import shutil
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from sidecar.agent.memory import MEMORY_EVERY_S, Memory
from sidecar.agent.sensors import SensorLog
from sidecar.capture import backends, samplers
from sidecar.capture.collect import deliver, lifetime
from sidecar.capture.collect.bundling import iso
from sidecar.capture.collect.claim import Claim
from sidecar.capture.collect.workspace import Workspace, folder_of
from sidecar.capture.run import devices
from sidecar.capture.run import prepare as preparing
from sidecar.capture.run.counters import Hold
from sidecar.capture.run.gpu_users import GpuUsers
from sidecar.capture.samplers.base import LoadSampler, SampledRun
from sidecar.capture.targets.base import Target
from sidecar.capture.targets.local import Local
from sidecar.core import findings
from sidecar.core.bundle import network, sensors
from sidecar.core.bundle.folder import check_writable
from sidecar.core.bundle.manifest import SAMPLES
from sidecar.core.bundle.scratch import Capture
from sidecar.core.console import say
from sidecar.core.errors import CannotProfile, SidecarError
from sidecar.core.findings import Finding
from sidecar.core.host import gpus, locks
from sidecar.core.host.exchange import Terms
from sidecar.core.settings.profile import Profile
from sidecar.protocol import codes, layout
from sidecar.report.model.load import Update
from sidecar.report.model.load_bins import LoadBins

POLL_S = 0.1
NO_BANDWIDTH = ", and no bandwidth was measured"


class Planned(NamedTuple):
    workspace: Workspace
    claim: Claim
    counters_are_held: bool  # Another sidecar has them, so the watch uses a sampler that needs none.


def prepare(
    profile: Profile, targets: list[Target], command: list[str], hold: Hold, refresh: float, terms: Terms
) -> Planned:
    """Prepare a watch. With no target, it is of whatever runs already."""
    profile = replace(profile, refresh=profile.refresh or refresh)
    here = Local(["true"])
    backends.check(profile)
    if not profile.volume:
        check_writable(preparing.out_folder(profile))
    if not gpus.installed():
        raise CannotProfile("There is no GPU to watch: no NVIDIA driver answers.", "Check that `nvidia-smi` works.")
    here.examine(needs_gpu=True)
    if not targets and profile.gpu == "auto":
        raise CannotProfile("--gpu auto picks an idle GPU, which has nothing to watch.", f"Name one:\n{gpus.listing()}")
    # A container that asks for no GPU may still get them all, from the engine's default runtime.
    allowed = (gpu for target in targets or [here] for gpu in devices.settle(target, profile.gpu))
    chosen = list(dict.fromkeys(allowed)) or gpus.usable(gpus.cards())
    first = (targets or [here])[0]
    manifest = preparing.manifest_of_command(profile, command, first)
    kinds = [kind for kind in samplers.of_load(profile.mode_row.load_samplers, profile) if not kind.refusal()]
    sharing = [kind for kind in kinds if kind.gives_bandwidth and not kind.needs_counters]
    counters_are_held = bool(sharing) and any(map(locks.holder, chosen))
    best = (sharing if counters_are_held else kinds)[0]
    sampler = best(SampledRun(folder_of(manifest.id), profile, [gpu.uuid for gpu in chosen]))
    sampler.prepare()
    manifest.tool = sampler.title
    # A sampler that needs none may still fail, and leave the work to one that does.
    if not counters_are_held and any(kind.needs_counters for kind in kinds):
        hold.take(chosen, profile)
    workspace = preparing.workspace(manifest, profile, first, chosen, terms)
    return Planned(workspace, lifetime.create(workspace), counters_are_held)


class Watch:
    def __init__(self, workspace: Workspace, release: Callable[[], object], *, counters_are_held: bool) -> None:
        """`release` gives up the counters."""
        self._workspace = workspace
        self._release = release
        self._counters_are_held = counters_are_held
        self._findings: list[Finding] = []
        self._sampler: LoadSampler | None = None
        self._bins, self._log = LoadBins("counters"), ""
        self._users = GpuUsers()
        self._beside, self._sensors = samplers.ActiveSamplers(workspace.sampled_run), SensorLog(str(workspace.folder))

    def run(
        self, is_over: Callable[[], bool], show: Callable[[Update], object], ready: Callable[[], object] = list
    ) -> None:
        """`ready` is called as soon as a workload need wait no longer."""
        profile = self._workspace.profile
        if profile.delay:
            ready()
            due = time.monotonic() + profile.delay
            while time.monotonic() < due:
                if is_over():
                    message = f"The watch ended within the {profile.delay:g} s delay."
                    self._findings.append(findings.error(codes.WINDOW_NOT_OPENED, message))
                    return
                time.sleep(POLL_S)
        sampler, memory = self._start(), Memory(contained=False)
        self._beside.start()
        self._sensors.start(lambda: [memory.read(None)], MEMORY_EVERY_S)
        deadline = time.monotonic() + (profile.seconds or float("inf"))
        ready()
        going = True
        while going:
            time.sleep(POLL_S)
            self._users.look()
            if is_over() or time.monotonic() >= deadline or sampler.has_failed():
                going = False
                sampler.stop()
                self._release()
            for chunk, began in sampler.chunks():
                show(self._bins.add(chunk, began)._replace(users=self._users.now))
        self._beside.stop()
        self._sensors.stop()
        self._log += sampler.log()
        for why in sampler.lost:
            message = f"{sampler.lost_count} chunk(s) of samples were lost. {why.message}"
            self._findings.append(findings.warning(why.code, message, why.fix))

    def _start(self) -> LoadSampler:
        """Start the first sampler that works. If that is not the best one, say why, and what is measured instead."""
        refusals = []
        profile = self._workspace.profile
        held = findings.error("counters-in-use", "Another sidecar holds the GPU's counters.", "Watch again after it.")
        for kind in samplers.of_load(profile.mode_row.load_samplers, profile):
            sampler = kind(self._workspace.sampled_run)
            is_shut_out = kind.needs_counters and self._counters_are_held
            if not (refusal := held if is_shut_out else sampler.refusal() or sampler.start()):
                break
            refusals.append(refusal)
            self._log += sampler.log()
        else:
            raise SidecarError(refusals[0].message, refusals[0].fix)
        if not sampler.needs_counters:
            self._release()
        for refusal in refusals[:1]:
            lack, note = ("", findings.info) if sampler.gives_bandwidth else (NO_BANDWIDTH, findings.warning)
            message = f"{refusal.message.removesuffix('.')}. So these are {sampler.measures}{lack}."
            self._findings.append(note(refusal.code, message, refusal.fix))
            say(f"{message} [{refusal.code}]")
        self._sampler = sampler
        self._bins = LoadBins(sampler.source)
        say(f"Sampling with {sampler.title}.")
        return sampler

    def deliver(self, exit_code: int | None, doubts: Iterable[Finding] = ()) -> deliver.Delivered:
        self._findings += doubts
        workspace, recording, began = self._workspace, self._bins.recording(), self._bins.origin
        for track in recording.tracks:
            track.users = self._users.ever.get(track.gpu, [])
        if exit_code:
            self._findings.append(findings.warning("target-failed", f"The workload exited with code {exit_code}."))
        manifest = replace(workspace.manifest, exit_code=exit_code, findings=findings.worst_first(self._findings))
        manifest.tool = self._sampler.title if self._sampler else manifest.tool
        manifest.started, manifest.ended = iso(began), iso(began and began + recording.duration_ns / 1e9)
        samples = workspace.scratch / SAMPLES  # The user is sent here if the destination fails.
        samples.write_bytes(msgspec.json.encode(recording))
        with deliver.sealing(workspace, manifest) as draft:
            (draft / layout.LOG).write_text(self._log, encoding="utf-8")
            sensors.write(draft, sensors.decoded(Capture(workspace.folder).sensor_logs()))
            network.write(draft, Capture(workspace.folder).sensor_logs(layout.NETWORK_LOGS))
            shutil.copyfile(samples, draft / SAMPLES)
            if self._sampler:
                self._sampler.add_files(draft)
        delivered = deliver.complete(deliver.Delivery.of(workspace), manifest)
        lifetime.close(workspace, mounted=False)
        return delivered
