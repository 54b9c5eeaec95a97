"""Word the edit that makes a switch permanent, at the user's line and in their framework's terms."""

from sidecar.capture.trials.choosing import Candidate
from sidecar.capture.trials.orders import Ran
from sidecar.capture.trials.readings import Site
from sidecar.report.model.trials import Edit

BEFORE_THE_LOOP = "once, before the first step"
WHERE_LOADED = "where the model that runs here is loaded"
FLOAT_AFTER = "and call .float() on its result"
# These go at the line at which the framework takes its settings.
IN_SETTINGS = {
    "trainer": {
        "workers": "TrainingArguments(..., dataloader_num_workers={count})",
        "pin-memory": "TrainingArguments(..., dataloader_pin_memory=True)",
        "tf32": "TrainingArguments(..., tf32=True)",
        "bf16": "TrainingArguments(..., bf16=True)",
        "fp16": "TrainingArguments(..., fp16=True)",
        "fused-optimizer": 'TrainingArguments(..., optim="adamw_torch_fused")',
        "compile": "TrainingArguments(..., torch_compile=True)",
        "cuda-graphs": 'TrainingArguments(..., torch_compile=True, torch_compile_mode="reduce-overhead")',
        "no-empty-cache": "TrainingArguments(..., torch_empty_cache_steps=None)",
    },
    "lightning": {
        "bf16": 'Trainer(..., precision="bf16-mixed")',
        "fp16": 'Trainer(..., precision="16-mixed")',
        "cudnn-benchmark": "Trainer(..., benchmark=True)",
        "no-debugging": "Trainer(..., detect_anomaly=False)",
    },
}
AT_THE_LINE = {
    "workers": "DataLoader(..., num_workers={count}, pin_memory=True)",
    "pin-memory": "DataLoader(..., pin_memory=True)",
    "tf32": f"{{code}}  # {BEFORE_THE_LOOP}",
    "bf16": f'with torch.autocast("{{device}}", dtype=torch.bfloat16):  # around the model\'s call, {FLOAT_AFTER}',
    "fp16": f'with torch.autocast("{{device}}", dtype=torch.float16):  # around the model\'s call, {FLOAT_AFTER}',
    "channels-last": f"{{model}}.to(memory_format=torch.channels_last)  # {BEFORE_THE_LOOP}",
    "cudnn-benchmark": f"torch.backends.cudnn.benchmark = True  # {BEFORE_THE_LOOP}",
    "fused-optimizer": "torch.optim.{optimizer}(..., {code})",
    "compile": f"{{model}} = torch.compile({{model}})  # {BEFORE_THE_LOOP}",
    "cuda-graphs": f'{{model}} = torch.compile({{model}}, mode="reduce-overhead")  # {BEFORE_THE_LOOP}',
    "inference-mode": "with torch.inference_mode():  # around the model's call",
    "kv-cache": "generate(..., use_cache=True)",
    "attention": f'from_pretrained(..., attn_implementation="sdpa")  # {WHERE_LOADED}',
    "no-empty-cache": "Remove torch.cuda.empty_cache()",
    "no-debugging": "Remove anomaly detection",
    "cpu-threads": f"torch.set_num_threads({{count}})  # {BEFORE_THE_LOOP}",
}
FOR_GENERATE = {
    "cuda-graphs": 'generate(..., cache_implementation="static")',
    "bf16": f"from_pretrained(..., dtype=torch.bfloat16)  # {WHERE_LOADED}",
    "fp16": f"from_pretrained(..., dtype=torch.float16)  # {WHERE_LOADED}",
}
WITH_A_SCALER = (
    "scaler = torch.amp.GradScaler(); scaler.scale(loss).backward(); scaler.step(optimizer); scaler.update()"
)
# The framework has a setting for these wherever the model is called. The others may be the user's own calls.
OF_THE_MODEL = ("tf32", "bf16", "fp16", "cudnn-benchmark", "compile", "cuda-graphs")


def of(candidate: Candidate, ran: Ran) -> list[Edit]:
    if candidate.variable:
        return [Edit(None, f"Set the variable {candidate.name}")]
    assert ran.reading
    name = candidate.name
    sites = ran.reading.sites.get(name, [])
    edits = [_at(site, name) for site in sites]
    if name == "fp16" and ran.reading.trains and any(site.framework == "pytorch" for site in sites):
        edits.append(Edit(None, WITH_A_SCALER))
    if name == "workers" and ran.added_shm:
        edits.append(Edit(None, f"Give the container --shm-size {ran.added_shm}, or shm_size in Compose"))
    return [edit for at, edit in enumerate(edits) if edit not in edits[:at]]


def _at(site: Site, name: str) -> Edit:
    if site.variable:
        return Edit(site.where or None, f"Leave {site.variable} unset")
    if site.framework == "generate" and name in FOR_GENERATE:
        return Edit(site.where, FOR_GENERATE[name])
    fields = {field: getattr(site, field) for field in site.__struct_fields__}
    in_settings = IN_SETTINGS.get(site.framework, {}).get(name)
    if in_settings and site.settings and (site.caller == site.framework or name in OF_THE_MODEL):
        return Edit(site.settings, in_settings.format(**fields))
    return Edit(site.where, AT_THE_LINE[name].format(**fields))
