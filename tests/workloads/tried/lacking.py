"""Run a loop on the GPU that lacks one switch of `sidecar try`: `lacking.py SWITCH`.

After a few steps it prints whether the switch has taken hold, by what the GPU or the tensors show.
"""

import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

WIDTH = 4096
STEPS = 60
TELLING_STEP = 2


def layers(count, width):
    with torch.device("cuda"):
        return nn.Sequential(*[part for _ in range(count) for part in (nn.Linear(width, width), nn.GELU())])


def training(model, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.001)

    def step(batch):
        loss = (model(batch).float() - 1).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def outputs_of(layer):
    """Give a list that always holds the layer's last output."""
    last = [None]
    layer.register_forward_hook(lambda _, inputs, output: last.__setitem__(0, output))
    return last


# Each loop below yields after every step, with a function that says whether its switch is on.


class SlowSamples(Dataset):
    def __len__(self):
        return 1000

    def __getitem__(self, index):
        time.sleep(0.01)
        return torch.full((256,), index / 1000)


class SlowStream(IterableDataset):
    def __iter__(self):
        return map(SlowSamples().__getitem__, range(1000))


def workers(data=SlowSamples):
    step = training(layers(2, 256))
    for batch in DataLoader(data(), 4):
        step(batch.cuda())
        yield batch.is_pinned


def stream():
    return workers(SlowStream)


def pin_memory():
    step = training(layers(2, WIDTH))
    ready = [torch.randn(WIDTH, WIDTH).share_memory_()] * STEPS
    for batch in DataLoader(ready, batch_size=None, num_workers=2):
        step(batch.cuda())
        yield batch.is_pinned


def multiplying(is_on):
    model = layers(4, WIDTH)
    first = outputs_of(model[0])
    step = training(model)
    batch = torch.randn(WIDTH // 2, WIDTH, device="cuda")
    while True:
        step(batch)
        yield lambda: is_on(first[0])


def tf32():
    def drops_digits(_):
        fine = torch.full((256, 256), 1 + 2**-15, device="cuda")  # TF32 keeps ten bits.
        return not (fine @ torch.eye(256, device="cuda")).equal(fine)

    return multiplying(drops_digits)


def bf16():
    return multiplying(lambda output: output.dtype == torch.bfloat16)


def fp16():
    return multiplying(lambda output: output.dtype == torch.float16)


def convolving(is_on):
    model = nn.Sequential(*[part for _ in range(6) for part in (nn.Conv2d(64, 64, 3, padding=1), nn.BatchNorm2d(64))])
    last = outputs_of(model[-1])
    step = training(model.cuda())
    batch = torch.randn(WIDTH // 32, 64, 64, 64, device="cuda")
    while True:
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            step(batch)
        yield lambda: is_on(last[0])


def channels_last():
    return convolving(lambda output: output.is_contiguous(memory_format=torch.channels_last))


def cudnn_benchmark():
    return convolving(lambda _: torch.backends.cudnn.benchmark)


def fused_optimizer():
    model = layers(12, WIDTH)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5)
    step = training(model, optimizer)
    batch = torch.randn(8, WIDTH, device="cuda")
    while True:
        step(batch)
        yield lambda: optimizer.state[model[0].weight]["step"].is_cuda  # Only the fused kernel counts on the GPU.


class Ripples(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.rand(WIDTH))

    def forward(self, values):
        for _ in range(6):
            values = (values * self.scale + 1).sin()
        return values.mean(1)


def compile_():
    step = training(Ripples().cuda())
    batch = torch.randn(4 * WIDTH, WIDTH, device="cuda")
    while True:
        step(batch)
        yield lambda: torch._dynamo.utils.counters["stats"]["unique_graphs"] > 0


def cuda_graphs():
    step = training(layers(24, 64))
    batch = torch.randn(8, 64, device="cuda")
    while True:
        step(batch)
        yield lambda: any(segment["segment_pool_id"] != (0, 0) for segment in torch.cuda.memory_snapshot())


def inference_mode():
    model = layers(100, 64)
    batch = torch.randn(8, 64, device="cuda")
    while True:
        yield model(batch).is_inference


def language_model(attention):
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(n_layer=4, vocab_size=512, bos_token_id=0, eos_token_id=None, attn_implementation=attention)
    return GPT2LMHeadModel(config).cuda().eval()


def kv_cache():
    model = language_model("sdpa")
    embedded = outputs_of(model.transformer.wte)
    prompts = torch.randint(0, 512, (WIDTH // 128, 512), device="cuda")
    while True:
        model.generate(prompts, max_new_tokens=6, use_cache=False)
        yield lambda: embedded[0].shape[1] == 1


def attention():
    model = language_model("eager").bfloat16()
    weights = outputs_of(model.transformer.h[0].attn)
    tokens = torch.randint(0, 512, (WIDTH // 128, 1024), device="cuda")
    while True:
        with torch.no_grad():
            model(tokens)
        yield lambda: weights[0][1] is None  # Fused attention has no scores to give.


def no_empty_cache():
    step = training(layers(8, 256))
    batch = torch.randn(4 * WIDTH, 256, device="cuda")
    while True:
        step(batch)
        before = torch.cuda.memory_reserved()
        torch.cuda.empty_cache()
        yield lambda before=before: torch.cuda.memory_reserved() == before


def no_debugging():
    """The caller sets the variables."""

    def runs_ahead_and_caches():
        torch.cuda._sleep(100_000_000)
        return not torch.cuda.current_stream().query() and torch.cuda.memory_reserved() > 0

    step = training(layers(8, 1024))
    batch = torch.randn(256, 1024, device="cuda")
    while True:
        step(batch)
        yield runs_ahead_and_caches


def cpu_threads():
    torch.set_num_threads(1)
    step = training(layers(2, 1024))
    samples = torch.randn(1024, 1024)
    while True:
        step((samples @ samples / 32).cuda())
        yield lambda: torch.get_num_threads() > 1


name = sys.argv[1].replace("-", "_")
loop = compile_ if name == "compile" else globals()[name]
for number, is_on in zip(range(STEPS), loop(), strict=False):
    if number == TELLING_STEP:
        print("The switch is", "on" if is_on() else "off")
