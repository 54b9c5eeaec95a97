"""Print docs/troubleshooting.md from the findings' meanings and remedies."""

from sidecar.core.findings.meanings import MEANINGS
from sidecar.core.findings.remedies import REMEDIES

HEAD = """# Troubleshooting

```sh
sidecar doctor -- docker run --rm --gpus all IMAGE    # what will work in that container
sidecar explain ncu.log                               # the cause of an error in a whole log of nsys, ncu or your job
sidecar explain no-cuda-data                          # what a code in brackets means
```

`doctor` says whether each mode `works`, `may not work in full` or `does not work`, and then gives the reasons. It
judges from inside the container, but the facts that it lists first are the host's. It runs none of your code, and its
output holds no variable, command or host name, so it can go into a bug report. Both commands take `--json`, and exit 0
whatever they find.

## An empty or refused profile

sidecar never calls an empty capture a success. It gives a finding, with a code and a remedy:

```text
error [no-cuda-data] The workload could see no GPU, so it ran no kernels.
error [counter-permission] The driver restricts the GPU's counters to administrators.
```

An error means that the capture is empty or broken, and a warning that its figures may be too low. The exit code is
still your program's, unless you give `--strict`. Most refusals are about [the counters](modes.md#the-counters), which
the default mode does not need.

Under WSL2, sidecar adds `CuptiUseRawGpuTimestamps=false` to `NSYS_CONFIG_DIRECTIVES`, without which nsys drops every
kernel. That makes times a little less exact. Allow the counters in the NVIDIA Control Panel on Windows.

## Every finding

| Finding | Meaning | What to do |
|---|---|---|"""

if __name__ == "__main__":
    print(HEAD)
    for code, remedy in sorted(REMEDIES.items()):
        print(f"| `{code}` | {MEANINGS[code]} | {remedy} |")
