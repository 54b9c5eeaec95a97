"""Measure two language models' speeds while `sidecar watch` samples their GPU, against the same processes unwatched.

python -m benchmarks.watch [[DOCKER_OPTION...] IMAGE]      IMAGE, or else this Python, needs PyTorch and transformers
"""

import signal
import statistics
import subprocess
import sys
import tempfile

from benchmarks import chats
from benchmarks.start import SIDECAR

TURNS = 8
TURN_S = 1.5


def measure(model: list[str]) -> None:
    """The machine's speed drifts, so each watched turn is compared with the unwatched ones on both sides of it."""
    with tempfile.TemporaryDirectory() as out, chats.loaded([("watch", model)]) as models:

        def speed() -> float:
            return statistics.median(chats.replies(models, TURN_S)[models[0]])

        chats.share_one_core(models)
        plain, ratios = [speed()], []
        for _ in range(TURNS):
            command = [*SIDECAR, "watch", "--refresh=1s", "--out", out]
            with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as watch:
                chats.wait_for("of peak", watch.stdout)
                watched = speed()
                watch.send_signal(signal.SIGINT)
                watch.communicate()
            plain.append(speed())
            ratios.append(watched / statistics.mean(plain[-2:]))
    spread = f"from {min(ratios):.3f} to {max(ratios):.3f} in {TURNS} turns"
    print(f"Under watch: {statistics.median(ratios):.3f} of {statistics.median(plain):.1f} tokens/s, {spread}")


def main() -> None:
    if sys.argv[1:]:
        measure(chats.in_docker(sys.argv[1:-1], sys.argv[-1]))
        return
    for name, tokens in chats.MODELS.items():
        print(name)
        measure([sys.executable, str(chats.MODEL.with_name(name)), tokens])


if __name__ == "__main__":
    main()
