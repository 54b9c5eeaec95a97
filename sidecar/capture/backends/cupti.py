"""Present our own recorder as a back end. docs/live.md describes it."""

from collections.abc import Callable
from pathlib import Path

from sidecar.capture.backends.base import Backend, Recipe
from sidecar.core import findings
from sidecar.core.findings import Finding
from sidecar.core.kit import cupti
from sidecar.core.kit.tools import Tool
from sidecar.core.kit.versions import Version, dotted
from sidecar.core.settings import triggers
from sidecar.core.settings.profile import Profile
from sidecar.core.units import size_text
from sidecar.protocol import codes, cupti_versions, layout
from sidecar.protocol.messages import Schedule

TIMES_A_STREAM = 8  # A recording may be this much larger than a raw stream of nsys, and take the same memory to read.


class CuptiBackend(Backend):
    name = tool = "cupti"
    unsuited_code = codes.UNSAFE_CUPTI
    saves_empty_report = True
    window_bytes = 200_000_000  # This covers CUPTI's libraries, the most buffers that it gets, and the ring.

    def check(self, profile: Profile) -> None:
        """It takes no arguments."""

    def choose_tool(self, profile: Profile, cuda: Version | None, from_image: Callable[[], list[Tool]]) -> Tool:
        return cupti.choose(cuda, cupti.FOR_TRACING) or cupti.OwnCupti(Path())

    def tool_of_image(self, profile: Profile, cuda: Version | None) -> Tool:
        return cupti.at_hand(cuda, cupti.FOR_TRACING) or cupti.OwnCupti(Path())

    def check_tool(self, profile: Profile, cuda: Version | None) -> tuple[Tool | None, list[Finding]]:
        tool = cupti.at_hand(cuda, cupti.FOR_TRACING)
        if tool or not cuda or cuda < cupti.FOR_TRACING:
            return tool, []
        return None, [findings.info("kit-missing", "The kit has no CUPTI for this driver, so the first run adds one.")]

    def judge(self, cuda: Version | None, own_cuptis: list[Version]) -> list[Finding]:
        """A process uses its own CUPTI if it has one, and otherwise the kit's, which follows the driver."""
        if refused := [each for each in own_cuptis if not cupti_versions.accepts(each)]:
            version = dotted(refused[0][:2])
            message = f"The workload brings the CUPTI of CUDA {version}, with which mode live records no kernels."
            return [findings.warning(self.unsuited_code, message)]
        of_kit = cupti.best_for(cuda) if cuda else None
        if cuda and not own_cuptis and not of_kit:
            message = f"The driver has CUDA {dotted(cuda)}, for which there is no CUPTI that mode live can use."
            return [findings.warning(self.unsuited_code, message)]
        used = own_cuptis or ([of_kit] if of_kit else [])
        costly = filter(cupti_versions.stays_on, used)
        return [findings.info(codes.STAYS_ON, cupti_versions.cost_of_staying_on(each)) for each in costly][:1]

    def recipe(self, profile: Profile, tool: Tool, *, privileged: bool, stoppable: bool) -> Recipe:
        trigger = triggers.parse(profile.trigger, profile.cooldown) if profile.trigger else None
        schedule = Schedule(
            opener="request" if profile.takes_requests else "clock",
            delay=profile.delay or 0,
            duration=profile.seconds or (triggers.DURATION_S if trigger else None),
            every=profile.every,
            repeats=False,
            start_arguments=[],
            trigger=trigger,
        )
        return Recipe([], schedule)

    def cost(self, profile: Profile) -> None:
        return None

    def unneeded_files(self, profile: Profile) -> list[str]:
        return list(layout.COUNTER_LIBRARIES)

    def why_no_report(self, log: str) -> Finding:
        return findings.error(codes.PROFILER_FAILED, "The recorder saved nothing.", "Check free disk and memory.")

    def store_report(self, raw: Path, bundle: Path, program: Path | None, import_limit: int | None) -> list[Finding]:
        size, found = raw.stat().st_size, super().store_report(raw, bundle, program, import_limit)
        if import_limit is not None and size > (most := import_limit * TIMES_A_STREAM):
            message = f"The recording has {size_text(size)}, and the collector can read {size_text(most)}."
            found.append(findings.warning("not-imported", f"{message} So nothing has checked what it holds."))
        return found
