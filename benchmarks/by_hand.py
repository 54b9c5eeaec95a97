"""Show what `docker run IMAGE nsys profile PROGRAM` does under the faults of docs/long-jobs.md. It needs no GPU.

python -m benchmarks.by_hand IMAGE      IMAGE needs sh, and `steps` from tests/workloads
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from sidecar.agent.process.facts import family_of
from sidecar.core.kit import choose

LIMIT_S = 30


def docker(*arguments: str) -> str:
    done = subprocess.run(
        ["docker", *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    return done.stdout.strip()


def signal_daemon(container: str, number: int) -> None:
    for pid in family_of(int(docker("inspect", "--format={{.State.Pid}}", container))):
        if b"--start-agent" in Path(f"/proc/{pid}/cmdline").read_bytes():
            os.kill(pid, number)
    time.sleep(2)
    docker("stop", container)


def fill(container: str) -> None:
    docker("exec", container, "sh", "-c", "cat /dev/zero >/tmp/filler")
    time.sleep(2)
    docker("stop", container)


def trial(title: str, script: str, fault: Callable[[str], object], *options: str) -> None:
    nsys = choose.choose("nsys", None)
    inside = f"/nsys/{nsys.folder.name}"
    with tempfile.TemporaryDirectory() as out:
        mounts = (f"--volume={nsys.folder}:{inside}:ro", f"--volume={out}:/out", "--network=none", *options)
        profile = (f"{inside}/nsys", "profile", "--trace=nvtx", "--sample=none", "--output=/out/report")
        container = docker("run", "--detach", *mounts, sys.argv[1], *profile, "sh", "-c", script)
        time.sleep(3)
        fault(container)
        try:
            code = subprocess.run(["docker", "wait", container], capture_output=True, text=True, timeout=LIMIT_S).stdout
        except subprocess.TimeoutExpired:
            code = "none: it hangs"
        drained = "drained" in docker("logs", container)
        docker("rm", "--force", container)
        print(f"{title}: exit code {code.strip()}, drained {drained}, files {os.listdir(out)}", flush=True)


if __name__ == "__main__":
    serve = "exec steps serve"
    trial("docker stop", serve, lambda name: docker("stop", name))
    trial("docker kill", serve, lambda name: docker("kill", name))
    trial("crash", "steps count 9; kill -SEGV $$", str)
    trial("out of memory", "exec steps grow", str, "--memory=400m", "--memory-swap=400m")
    trial("nsys dies", serve, lambda name: signal_daemon(name, signal.SIGKILL))
    trial("nsys hangs", serve, lambda name: signal_daemon(name, signal.SIGSTOP))
    trial("scratch fills", serve, fill, "--tmpfs=/tmp:size=300m")
