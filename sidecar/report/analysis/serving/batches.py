"""Find each pass of a server's model, and how many tokens it read and made.

A server names that in its own profiler's trace. Otherwise the sizes of its copies show it, since it sends the GPU a
few numbers for each token and each request, and reads one result back for each request. A pass whose copies do not
agree with each other is never guessed at.
"""

import itertools
import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sidecar.report.model.trace import TO_DEVICE, TO_HOST, Ints, Trace

INT32, INT64 = 4, 8
NARROWEST_MODEL = 64  # A token's embedding has at least this many numbers.
MOST_SEQUENCES = 256  # llama.cpp runs no more at once, so a pass with more results is scoring a text.
ROUND_LIMIT = 256  # The limits that vLLM and SGLang set on the tokens of a pass are multiples of this.
OF_VLLM = re.compile(r"execute_context_(?P<prompts>\d+)\((?P<read>\d+)\)_generation_(?P<running>\d+)\((?P<fed>\d+)\)")
OF_SGLANG = re.compile(r"step\[(?P<kind>[A-Z_0-9]+) bs=(?P<requests>\d+)(?: toks=(?P<read>\d+))?")


class Batch(NamedTuple):
    began: int  # The host began to launch it at this time.
    prompt_tokens: int  # This is 0 in decode.
    generated: int
    fed: int  # These are all the tokens that went in, of prompts and of running requests.
    done: int | None = None  # Its results had reached the host by this time.


class Copy(NamedTuple):
    is_inward: bool
    size: int
    launched: int
    end: int


class Inputs(NamedTuple):
    """These are the copies from one pass's sign up to the next one's."""

    tokens: int
    inward: list[Copy]
    outward: list[Copy]


def find(trace: Trace, server: str, pid: int, rows: Ints) -> list[Batch]:
    """`rows` is the process's work, in the order of its launches."""
    if named := _from_ranges(trace, pid):
        return named
    reader = FROM_COPIES.get(server)
    return reader(_copies(trace, rows)) if reader else []


def _from_ranges(trace: Trace, pid: int) -> list[Batch]:
    signs = {at: OF_VLLM.match(label.name) or OF_SGLANG.match(label.name) for at, label in enumerate(trace.labels)}
    ranges = trace.ranges
    threads = [at for at, thread in enumerate(trace.threads) if thread.pid == pid]
    chosen = np.isin(ranges.label, [at for at, sign in signs.items() if sign]) & np.isin(ranges.thread, threads)
    batches = []
    for began, label in sorted(zip(ranges.start[chosen].tolist(), ranges.label[chosen].tolist(), strict=True)):
        sign = signs[label]
        assert sign
        batch = _of_vllm_range(began, sign) if sign.re is OF_VLLM else _of_sglang_range(began, sign)
        if not batch:
            return []
        batches += [batch] if batch.generated else []
    return _less_unfinished_prompts(batches)


def _less_unfinished_prompts(batches: list[Batch]) -> list[Batch]:
    """A pass that reaches the server's limit stops within a prompt, and the token sampled for that one is thrown away.

    fed         [ 2048 ] [ 2048 ] [ 904 ] [1] [1]
    generated       0        0       1     1   1
    """
    limit = max((each.fed for each in batches), default=0)
    if limit % ROUND_LIMIT:
        return batches
    corrected = []
    for batch, following in itertools.zip_longest(batches, batches[1:]):
        prompt_goes_on = following is not None and following.prompt_tokens > 0
        is_unfinished = batch.fed == limit and batch.prompt_tokens > 0 and prompt_goes_on
        corrected.append(batch._replace(generated=batch.generated - 1) if is_unfinished else batch)
    return corrected


def _of_vllm_range(began: int, sign: re.Match[str]) -> Batch | None:
    """Speculation feeds a request several tokens, and the trace does not say how many of them it kept."""
    if sign["fed"] != sign["running"]:
        return None
    read = int(sign["read"])
    running = int(sign["running"])
    return Batch(began, read, generated=int(sign["prompts"]) + running, fed=read + running)


def _of_sglang_range(began: int, sign: re.Match[str]) -> Batch | None:
    """The other kinds speculate, or mix the two without a count."""
    if sign["kind"] == "IDLE":
        return Batch(began, 0, generated=0, fed=0)
    if sign["kind"] == "DECODE" or (sign["kind"] == "EXTEND" and sign["read"]):
        read = int(sign["read"] or 0)
        requests = int(sign["requests"])
        return Batch(began, read, generated=requests, fed=read or requests)
    return None


def _copies(trace: Trace, rows: Ints) -> list[Copy]:
    work = trace.work
    first_copy = len(work.start) - len(work.copy_bytes)
    inward = np.array([each.name == TO_DEVICE for each in trace.operations])
    outward = np.array([each.name == TO_HOST for each in trace.operations])
    rows = rows[(inward | outward)[work.operation[rows]] & (rows >= first_copy)]
    columns = (inward[work.operation[rows]], work.copy_bytes[rows - first_copy], work.launched[rows], work.end[rows])
    return [Copy(*each) for each in zip(*(column.tolist() for column in columns), strict=True)]


def _split(copies: list[Copy], tokens_in: Callable[[int, int, int], int]) -> list[Inputs]:
    """A pass's sign is three inward copies in a row, from whose sizes `tokens_in` gives its tokens, or 0."""
    found: list[Inputs] = []
    for at, copy in enumerate(copies):
        sizes = [each.size for each in copies[at : at + 3] if each.is_inward]
        is_within_sign = bool(found) and len(found[-1].inward) < 3
        if len(sizes) == 3 and not is_within_sign and (tokens := tokens_in(*sizes)):
            found.append(Inputs(tokens, [], []))
        if found:
            (found[-1].inward if copy.is_inward else found[-1].outward).append(copy)
    return found


def _of_vllm(copies: list[Copy]) -> list[Batch]:
    """vLLM sends each token's request and place, then each request's count of tokens, and reads a token for each."""

    def tokens_in(owners: int, places: int, counts: int) -> int:
        fits = owners == places and not owners % INT64 and not counts % INT32 and 0 < counts // INT32 <= owners // INT64
        return owners // INT64 if fits else 0

    passes = _split(copies, tokens_in)
    batches = []
    for inputs in passes:
        counts = inputs.inward[2]
        requests = counts.size // INT32
        result = next((each for each in inputs.outward if each.size == counts.size), None)
        if result:
            # At least one request is reading its prompt. Any other that does is taken to be running.
            prompt_tokens = inputs.tokens - requests + 1 if inputs.tokens > requests else 0
            batches.append(Batch(inputs.inward[0].launched, prompt_tokens, requests, inputs.tokens, result.end))
        elif batches and inputs is not passes[-1]:  # Start-up rehearses passes, and the last may be cut off.
            return []  # With speculation the result has another size.
    return _less_unfinished_prompts(batches)


def _of_llama_cpp(copies: list[Copy]) -> list[Batch]:
    """llama.cpp sends each token's embedding, position and cache slot, and lastly the places whose logits it wants."""

    def tokens_in(embeddings: int, positions: int, slots: int) -> int:
        if not positions or positions % INT32 or slots != positions // INT32 * INT64 or embeddings % positions:
            return 0
        return positions // INT32 if embeddings // positions >= NARROWEST_MODEL else 0

    def wanted_in(inputs: Inputs) -> int:
        return [each for each in inputs.inward if each.launched <= inputs.outward[0].launched][-1].size // INT32

    passes = _split(copies, tokens_in)
    answered = [each for each in passes if each.outward and 0 < wanted_in(each) <= min(each.tokens, MOST_SEQUENCES)]
    rows_of_logits = Counter(each.outward[0].size / wanted_in(each) for each in answered)
    widths = {each.inward[0].size // each.tokens for each in passes}
    if not rows_of_logits or len(widths) > 1:  # A second width is that of a draft model.
        return []
    row_bytes = rows_of_logits.most_common(1)[0][0]
    batches = []
    for inputs in passes:
        began = inputs.inward[0].launched
        if inputs.outward and inputs.outward[0].size == wanted_in(inputs) * row_bytes:
            wanted = wanted_in(inputs)
            prompt_tokens = inputs.tokens - wanted + 1 if inputs.tokens > wanted else 0
            batches.append(Batch(began, prompt_tokens, wanted, inputs.tokens, inputs.outward[0].end))
        elif inputs is not passes[-1]:  # This is an early part of a long prompt.
            batches.append(Batch(began, inputs.tokens, generated=0, fed=inputs.tokens))
    return batches


FROM_COPIES = {"vLLM": _of_vllm, "llama.cpp": _of_llama_cpp}
