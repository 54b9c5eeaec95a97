"""Test the answer for a language model's server. The sizes of the copies follow vLLM 0.22 and llama.cpp 7700."""

import io
import lzma
from pathlib import Path

import pytest

import sidecar
from sidecar.report.analysis.serving import advice
from sidecar.report.model.serving import Decode, Prefill, Serving
from sidecar.report.render.exports import markdown
from sidecar.report.render.terminal import screen
from tests.conftest import FIXTURES
from tests.support.program import GEMM, TO_DEVICE, TO_HOST, Program


def compute(program, marker, us=1000):
    program.launch(marker, 10)
    program.launch(GEMM, us * 8 // 10)
    program.launch("flash_fwd_kernel", us * 2 // 10 - 10)


def vllm_pass(program, tokens, requests, us=1000, results=1):
    for size in (512 * requests, 36, requests, 4 * requests, 8 * tokens, 8 * tokens, 4 * requests):
        program.copy(TO_DEVICE, size, 1)
    compute(program, "vllm::reshape_and_cache_flash_kernel", us)
    if results:
        program.copy(TO_HOST, 4 * requests * results, 1)
    program.wait()


def llama_pass(program, tokens, wanted, width=2560):
    for size in (
        4 * width * tokens,
        4 * tokens,
        8 * tokens,
        8 * tokens,
        512 * tokens,
        *([4 * wanted] if wanted else ()),
    ):
        program.copy(TO_DEVICE, size, 1)
    compute(program, "mul_mat_vec_q<(ggml_type)2>")
    if wanted:
        program.copy(TO_HOST, 4 * 32000 * wanted, 1)
    program.wait()


def test_vllms_prefill_and_decode_are_told_apart_and_a_wait_for_requests_is_neither():
    program = Program()
    vllm_pass(program, 64, 8, results=0)  # Start-up rehearses a pass.
    for _ in range(2):
        program.sleep(50_000)
        vllm_pass(program, 300, 1, us=20_000)
        for _ in range(10):
            vllm_pass(program, 1, 1)
        vllm_pass(program, 101, 2, us=5000)
        for _ in range(10):
            vllm_pass(program, 2, 2)
    serving = program.summary()["serving"]
    decode, prefill = serving["decode"], serving["prefill"]
    assert (serving["server"], serving["generated_tokens"]) == ("vLLM", 2 * (11 + 22))
    assert (prefill["passes"], prefill["tokens"]) == (4, 800)
    assert prefill["total_ns"] == pytest.approx(50e6, rel=0.02)
    assert (decode["passes"], decode["mean_batch"], decode["largest_batch"]) == (40, 1.5, 2)
    assert decode["between_tokens_p99_ns"] == pytest.approx(1.1e6, rel=0.1)
    assert (decode["weights_fraction"], decode["attention_fraction"]) == pytest.approx((0.8, 0.19))
    assert decode["dram_bytes_per_token"] is None


@pytest.mark.parametrize(
    ("prefills", "first_tokens"),
    [
        pytest.param([(2048, 1), (2048, 1), (904, 1)], 1, id="in three parts"),
        pytest.param([(2048, 1), (2048, 1)], 1, id="in two full parts"),
        pytest.param([(100, 1), (2048, 2), (54, 2)], 1 + 1 + 2, id="beside a running request"),
        pytest.param([(1024, 1), (1025, 2)], 1 + 2, id="two whole prompts of a round length"),
    ],
)
def test_a_long_prompt_makes_a_token_only_in_its_last_pass(prefills, first_tokens):
    program = Program()
    for tokens, requests in (*prefills, *[(1, 1)] * 10):
        vllm_pass(program, tokens, requests)
    assert program.summary()["serving"]["generated_tokens"] == first_tokens + 10


@pytest.mark.parametrize(
    ("marker", "prefill", "decode"),
    [
        ("sglang::store_kvcache", "step[EXTEND bs=1 toks={}]", "step[DECODE bs=1]"),
        ("vllm::rotary", "execute_context_1({})_generation_0(0)", "execute_context_0(0)_generation_1(1)"),
    ],
)
def test_a_long_prompt_in_the_ranges_of_a_servers_own_profiler(marker, prefill, decode):
    program = Program()
    for name in (prefill.format(8192), prefill.format(500), *[decode] * 10):
        with program.range(name):
            compute(program, marker)
        program.wait()
    assert program.summary()["serving"]["generated_tokens"] == 11


def test_speculation_gets_no_count_since_the_trace_does_not_show_what_was_kept():
    program = Program()
    vllm_pass(program, 300, 1)
    for _ in range(20):
        vllm_pass(program, 4, 1, results=4)
    assert program.summary()["serving"] is None


def test_llama_cpp_with_a_prompt_in_parts_and_a_constant_batch():
    program = Program()
    llama_pass(program, 512, 0)
    llama_pass(program, 103, 4)
    for _ in range(20):
        llama_pass(program, 4, 4)
    serving = program.summary()["serving"]
    assert (serving["generated_tokens"], serving["decode"]["mean_batch"], serving["prefill"]["tokens"]) == (84, 4, 612)


def test_llama_cpp_with_a_draft_model_gets_no_count():
    program = Program()
    for _ in range(20):
        llama_pass(program, 1, 1, width=896)
        llama_pass(program, 2, 2)
    assert program.summary()["serving"] is None


@pytest.mark.parametrize(
    ("marker", "prefill", "decode", "generated"),
    [
        ("sglang::store_kvcache", "step[EXTEND bs=3 toks=640]", "step[DECODE bs=3]", 33),
        ("sglang::store_kvcache", "step[EXTEND bs=3 toks=640]", "step[TARGET_VERIFY bs=3]", None),
        ("vllm::rotary", "execute_context_3(640)_generation_0(0)", "execute_context_0(0)_generation_3(3)", 33),
        ("vllm::rotary", "execute_context_3(640)_generation_0(0)", "execute_context_0(0)_generation_3(9)", None),
    ],
)
def test_the_ranges_of_a_servers_own_profiler(marker, prefill, decode, generated):
    program = Program()
    for name in (prefill, *[decode] * 10):
        with program.range(name):
            compute(program, marker)
        program.wait()
    serving = program.summary()["serving"]
    assert (serving and (serving["generated_tokens"], serving["prefill"]["tokens"])) == (generated and (generated, 640))


def test_a_real_llama_cpp_agrees_with_its_own_timings_and_is_shown_in_place_of_the_causes():
    """It reported a prompt of 100 tokens in 19.8 ms, and 80 tokens in 191.3 ms."""
    Path("report.live").write_bytes(lzma.decompress((FIXTURES / "llama-server.live.xz").read_bytes()))
    summary = sidecar.open("report.live").summary
    serving = summary.serving
    assert (serving.generated_tokens, serving.prefill.tokens, serving.decode.weights_fraction) == (80, 100, None)
    assert serving.tokens_per_s == pytest.approx(80 / (0.0198 + 0.1913), rel=0.02)
    console = screen.console_for(io.StringIO())
    screen.show_answer(console, summary)
    for text in (console.file.getvalue(), markdown.render(summary)):
        assert "made 385 tokens a second" in text
        assert "The GPU works for" not in text


def test_a_real_vllm_that_reads_long_prompts_in_parts_agrees_with_its_client():
    """It ran with --max-num-batched-tokens 512. Four replies of 20 tokens each answered 4,345 tokens of prompts."""
    Path("report.live").write_bytes(lzma.decompress((FIXTURES / "vllm-long-prompts.live.xz").read_bytes()))
    serving = sidecar.open("report.live").summary.serving
    assert (serving.generated_tokens, serving.prefill.tokens, serving.prefill.passes) == (80, 4345, 11)


def serving_with(server="vLLM", batch=4, host=0.05, attention=0.1, prefill_ns=0):
    decode = Decode(
        passes=100,
        total_ns=1000,
        mean_batch=batch,
        largest_batch=batch,
        between_tokens_ns=10,
        between_tokens_p99_ns=10,
        host_fraction=host,
        weights_fraction=0.95 - attention,
        attention_fraction=attention,
    )
    prefill = Prefill(passes=1, tokens=1, total_ns=prefill_ns, longest_ns=prefill_ns)
    totals = {"span_ns": 1000 + prefill_ns, "generated_tokens": 400, "tokens_per_s": 1}
    return Serving(server=server, pid=1, other_processes=0, decode=decode, prefill=prefill, **totals)


@pytest.mark.parametrize(
    ("figures", "command", "said", "unsaid"),
    [
        ({}, "vllm serve m", "--quantization fp8", "--max-num-seqs"),
        ({}, "vllm serve m --max_num_seqs=4 -q awq", "limit of 4, so raise `--max-num-seqs`", "--quantization"),
        ({"batch": 128}, "vllm serve m", "--quantization", "More requests"),
        ({"host": 0.6}, "vllm serve m --enforce-eager", "Drop `--enforce-eager`", "cores"),
        ({"host": 0.6}, "vllm serve m", "cores", "--enforce-eager"),
        ({"attention": 0.8}, "vllm serve m", "--kv-cache-dtype fp8", "weights"),
        ({"attention": 0.8}, "vllm serve m --kv-cache-dtype fp8", "Shorter contexts", "--kv-cache-dtype"),
        ({"prefill_ns": 4000, "server": "SGLang"}, "", "--chunked-prefill-size", "weights"),
        ({"server": "llama.cpp"}, "llama-server -np 4", "raise `--parallel`", "--quantization"),
    ],
    ids=str,
)
def test_the_flags_follow_the_figures_and_the_command(figures, command, said, unsaid):
    text = " ".join(advice.of(serving_with(**figures), command.split()))
    assert (said in text, unsaid in text) == (True, False)
