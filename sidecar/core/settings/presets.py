"""List the nsys options that common servers and frameworks need.

Each follows its project's own source and guide: vLLM's contributing/profiling.md, SGLang's
developer_guide/benchmark_and_profiling.md, TensorRT-LLM's developer-guide/perf-analysis.md, and Triton's
user_guide/debugging_guide.md. Triton has NVTX ranges only if it was built with them.
"""

import re
from typing import Literal, NamedTuple

from sidecar.protocol.messages import Variable

Name = Literal["vllm", "sglang", "tensorrt-llm", "triton", "llama.cpp", "pytorch"]
GRAPH_NODES, FORKS = "--cuda-graph-trace=node", "--trace-fork-before-exec=true"


class Preset(NamedTuple):
    sign: str  # This is looked for in a launch command or an image's name.
    nsys_options: tuple[str, ...]
    variables: tuple[Variable, ...] = ()
    is_server: bool = True

    @property
    def harmless_options(self) -> tuple[str, ...]:
        """A recognised server gets these unasked. Following forks can deadlock, and variables change what it runs."""
        return (GRAPH_NODES,) if self.is_server else ()


def _set(name: str, value: str, needs: tuple[str, str] | None = None) -> Variable:
    return Variable(name=name, value=value, needs=needs)


# The most particular preset comes first, because a server's command often names PyTorch too.
PRESETS: dict[Name, Preset] = {
    "vllm": Preset(
        r"\bvllm\b",
        (FORKS, GRAPH_NODES),
        (
            _set("VLLM_WORKER_MULTIPROC_METHOD", "spawn"),
            # vLLM's engine dies if it cannot import nvtx.
            _set("VLLM_NVTX_SCOPES_FOR_PROFILING", "1", ("vllm", "nvtx")),
        ),
    ),
    "sglang": Preset(r"\bsglang\b", (FORKS, GRAPH_NODES), (_set("SGLANG_ENABLE_NVTX_SCHEDULER", "1"),)),
    "tensorrt-llm": Preset(
        r"\b(trtllm|tensorrt[-_]llm)\b", (FORKS, GRAPH_NODES), (_set("TLLM_LLMAPI_ENABLE_NVTX", "1"),)
    ),
    "triton": Preset(r"\btritonserver\b", (GRAPH_NODES,)),
    "llama.cpp": Preset(r"\bllama(-server|-cli|[._]cpp)\b", (GRAPH_NODES,)),
    "pytorch": Preset(
        r"\b(pytorch|torchrun|torch\.distributed)\b", (GRAPH_NODES, "--pytorch=autograd-nvtx"), is_server=False
    ),
}


def suggested_by(command: list[str]) -> Name | None:
    return next((name for name, preset in PRESETS.items() if re.search(preset.sign, " ".join(command))), None)
