"""Ask the engine about a run's containers."""

from sidecar.capture.collect.workspace import Workspace
from sidecar.capture.targets.docker.connecting import connect


def of(workspace: Workspace, *, running: bool) -> list[str] | None:
    """List the run's containers, or give None if the engine cannot say."""
    engine = workspace.engine
    if not (engine and workspace.label):
        return []
    found = connect(engine).containers(workspace.label, running=running)
    known_engine = workspace.as_recorded().engine_id
    if found and known_engine is None:
        workspace.record_engine(engine.identity())
    if found == [] and known_engine and known_engine != engine.identity():
        return None  # DOCKER_HOST or the context has changed, and another engine has answered.
    return found
