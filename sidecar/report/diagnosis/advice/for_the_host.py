"""Hold the advice for the causes in which the GPU waits for the CPU."""

from sidecar.core.findings.remedies import REMEDIES
from sidecar.report.diagnosis.advice.entry import Advice, for_all

WORKERS = {
    "trainer": "Set dataloader_num_workers=8 in TrainingArguments, or about one for each CPU core.",
    "pytorch": "Give the DataLoader workers: num_workers=8, or about one for each CPU core, and pin_memory=True.",
    "tensorflow": "End the dataset with .prefetch(tf.data.AUTOTUNE), and give .map() num_parallel_calls.",
    "cuda": "Load the next batches in other processes while the GPU works.",
}
READ_LESS = {
    "trainer": (
        "Remove {read}, or raise logging_steps. In TrainingArguments, logging_nan_inf_filter=False saves one a step."
    ),
    "lightning": "Remove {read}: give self.log the tensor itself, and leave prog_bar off.",
    "generate": (
        'Generation waits to see whether it is finished. A larger batch, or cache_implementation="static", hides it.'
    ),
    "pytorch training": "Keep the value on the GPU, and move {read} out of the loop or do it every few steps.",
    "pytorch": "Collect the results on the GPU and do {read} once, or launch the next batch before it.",
    "jax": "Keep the value on the device, and move {read} out of the loop or do it every few steps.",
    "cupy": "Keep the value in a CuPy array, and move {read} out of the loop.",
    "vllm": (
        "Serve more requests at once. Unless its log says that asynchronous scheduling is enabled, also give it "
        "--async-scheduling, which prepares the next step while this one runs."
    ),
    "sglang": "Leave the overlap scheduler on: drop --disable-overlap-schedule.",
    "server": "Serve more requests at once, so that each wait is for more tokens.",
    "cuda": "Keep the value on the GPU, or launch the next work before you call {call} for this result.",
}
FEWER_LAUNCHES = {
    "trainer": "Raise per_device_train_batch_size, or set torch_compile=True in TrainingArguments.",
    "generate": (
        'Generate for more prompts at once, or give generate() cache_implementation="static", which compiles it.'
    ),
    "pytorch training": 'Use a larger batch, or launch less: torch.compile(model, mode="reduce-overhead").',
    "pytorch": 'Run more inputs in one batch, or launch less: torch.compile(model, mode="reduce-overhead").',
    "jax": "Put the whole step under jax.jit, run several steps with jax.lax.scan, or use a larger batch.",
    "tensorflow": "Put the step under tf.function(jit_compile=True), or use a larger batch.",
    "cupy": "Work on whole arrays in place of a loop, and join simple operations with cupy.fuse.",
    "vllm": "Let it use CUDA graphs (drop --enforce-eager), and send more requests at once.",
    "sglang": "Let it use CUDA graphs (drop --disable-cuda-graph), and send more requests at once.",
    "llama.cpp": (
        "Let it use CUDA graphs (unset GGML_CUDA_DISABLE_GRAPHS), and serve more requests at once with --parallel."
    ),
    "tensorrt": "Use a larger batch, or capture enqueueV3 into a CUDA graph (with trtexec, --useCudaGraph).",
    "cuda": "Give each kernel more work, or capture the launches into a CUDA graph.",
    "pytorch with no room": "Launch less, with torch.compile(model).",
    "cuda with no room": "Launch less: compile or fuse the step, or capture it into a CUDA graph.",
}
STATIC_SHAPES = {
    "trainer": "Pad the batches to a few fixed lengths, as with the collator's pad_to_multiple_of.",
    "jax": (
        "Each new shape compiles again, and so does each new function. Pad the inputs to a few fixed shapes, and make "
        "jitted functions once, outside the loop. JAX_EXPLAIN_CACHE_MISSES=1 says which it is."
    ),
    "tensorflow": "Each new shape is traced again. Pad to fixed shapes, or give tf.function an input_signature.",
    "server": "Send requests of each size once as a warm-up, before it takes traffic.",
    "cuda": "Keep the shapes fixed, or compile for each of them once, before the loop.",
}
STALL = "{when:recurrence}, the loop stalls for {each_ns:time}"
ALLOCATING = "The GPU waits while the CPU allocates or frees GPU memory {count:often}."
COMPILING = "compiles again{steps:in steps} after start-up, for {time}."
LAUNCHING = (
    "The GPU finishes its work sooner than the CPU launches more: launches of {each_ns:time} each, "
    "{launches:count a step}."
)
BLOCKING = "Each launch waits until its kernel has ended"

ADVICE = {
    "input-wait": Advice(
        "The GPU waits {time} while the CPU fetches or prepares the next input.",
        {
            "pytorch": "Do that work on the GPU, or ahead in another process, as a DataLoader with num_workers does.",
            "jax": "Prepare the next batch in another thread or process, or move that work under jax.jit.",
            "tensorflow": WORKERS["tensorflow"],
            "server": "The server prepares each step on the CPU. Give it faster cores, or more requests at once.",
            "cuda": "Prepare the next input in another thread while the GPU works, or do that work in a kernel.",
        },
    ),
    "input-wait/loader": Advice("The GPU waits {time} for the data loader.", WORKERS),
    "input-wait/no-workers": Advice("The GPU waits {time} for the data loader, which has no workers.", WORKERS),
    "input-wait/slow-workers": Advice(
        "The GPU waits {time} for the data loader's workers.",
        {
            "trainer": "Raise dataloader_num_workers if there are idle cores, or make each sample cheaper.",
            "cuda": "Raise num_workers if there are idle cores, make each sample cheaper, or transform on the GPU.",
        },
    ),
    "input-wait/blocked": Advice(
        "The GPU is idle for {time} while its thread waits for another thread, a process or a request.",
        for_all("If work was waiting, speed up what feeds this thread. If not, the GPU has time to spare."),
    ),
    "input-wait/requests": Advice(
        "The GPU is idle between requests, while the CPU waits for the next one or prepares it.",
        for_all(
            "If requests were waiting, prepare the next one while this one runs. If not, the GPU has time to spare."
        ),
    ),
    "host-work": Advice(
        "The GPU waits {time} while the CPU does other work.",
        for_all("Make this line faster, or run it in another thread or process while the GPU works."),
    ),
    "host-work/results": Advice(
        "The GPU waits {time} while the CPU works on its results.",
        {
            "pytorch": "Do that work on the GPU with torch's own operators, and read back only what is left.",
            "jax": "Do that work under jax.jit with jax.numpy, and read back only what is left.",
            "cupy": "Do that work with CuPy, and read back only what is left.",
            "server": (
                "The server handles each step's tokens on the CPU. Give it faster cores, or more requests at once."
            ),
            "cuda": "Do that work in a kernel, or launch the next step before you work on this one's results.",
        },
    ),
    "host-sync": Advice("The CPU waits for the GPU {count:often}, to read {bytes:size}.", READ_LESS),
    "host-sync/number": Advice("The CPU waits for the GPU {count:often}, to read one number.", READ_LESS),
    "host-sync/synchronize": Advice(
        "The CPU waits for the GPU {count:often}, in {call}.",
        {
            "jax": "Wait for a result only where you need it, and not after each step.",
            "server": READ_LESS["server"],
            "cuda": "Drop those waits, or do them less often: work on one stream already runs in order.",
        },
    ),
    "launch-bound": Advice(LAUNCHING, FEWER_LAUNCHES),
    "launch-bound/around-graphs": Advice(
        "The GPU waits {time} while the CPU launches the small kernels around a CUDA graph.",
        {"server": READ_LESS["server"], "cuda": "Capture those into the graph too, or use a larger batch."},
    ),
    "launch-bound/graph-launch": Advice(
        "The GPU waits {time} while the CPU launches a CUDA graph. Tracing slows that launch, so most of this may be "
        "the profiler's own overhead.",
        for_all(
            "If the program is as slow with no profiler, launch the next graph before waiting for this one's result."
        ),
    ),
    "allocation": Advice(
        ALLOCATING,
        {
            "pytorch": "PyTorch frees memory only when its cache is emptied, or when the GPU is nearly full. If it is "
            "nearly full, use a smaller batch, or set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
            "cupy": "Leave CuPy's memory pool on, and do not free its blocks in the loop.",
            "cuda": "Call {allocate} once before the loop and {free} after it, or use cudaMallocAsync.",
        },
    ),
    "allocation/empty-cache": Advice(ALLOCATING, for_all("Take torch.cuda.empty_cache() out of the loop.")),
    "allocation/growing": Advice(
        "The GPU waits while the CPU allocates more GPU memory {count:often}. None is freed.",
        {
            "pytorch training": (
                "Something keeps tensors from step to step. If it is a loss, keep loss.detach() instead."
            ),
            "pytorch": "Something keeps tensors on the GPU, or their sizes keep growing. Keep fewer, or fix the sizes.",
            "cuda": "Call {allocate} once before the loop, and reuse that memory.",
        },
    ),
    "allocation/pinned": Advice(
        "The GPU waits while the CPU allocates or frees pinned memory {count:often}.",
        for_all("Pin one buffer before the loop, and reuse it."),
    ),
    "periodic-stall": Advice(
        f"{STALL} while the CPU does other work.", for_all("Do that work less often, or in another process.")
    ),
    "periodic-stall/evaluation": Advice(
        f"{STALL} on {{launches:count}} extra launches, as for an evaluation.",
        {
            "trainer": "If that is the evaluation, raise eval_steps or use a smaller eval_dataset.",
            "lightning": "If that is the validation, raise val_check_interval or set limit_val_batches.",
            "server": "If those are new prompts being read, that is the server's own work.",
            "cuda": "Do that work less often, or on less data.",
        },
    ),
    "periodic-stall/checkpoint": Advice(
        f"{STALL} and copies {{bytes:size}} from the GPU, as for a checkpoint.",
        {
            "trainer": "Raise save_steps in TrainingArguments.",
            "lightning": (
                "Save less often (ModelCheckpoint's every_n_train_steps), or with the plugin AsyncCheckpointIO."
            ),
            "pytorch": "Save less often, or in the background with torch.distributed.checkpoint.async_save.",
            "jax": "Save less often, or in the background with Orbax's AsyncCheckpointer.",
            "cuda": "Save less often, or write the copy out in another thread.",
        },
    ),
    "periodic-stall/quota": Advice(
        f"{STALL}. The workload keeps using up its CPU quota of {{cores:g}} cores, which stops it.",
        for_all(REMEDIES["cpu-throttled"]),
    ),
    "compilation": Advice(f"The program {COMPILING}", STATIC_SHAPES),
    "compilation/load": Advice(
        "The program loads new kernels{steps:in steps} after start-up, for {time}.", STATIC_SHAPES
    ),
    "compilation/xla": Advice(f"XLA {COMPILING}", STATIC_SHAPES),
    "compilation/triton": Advice(
        f"Triton {COMPILING}",
        for_all("Each new key or constexpr compiles and tunes again. Pad the sizes to a few values."),
    ),
    "compilation/torch": Advice(
        f"torch.compile {COMPILING}",
        {
            "server": STATIC_SHAPES["server"],
            "cuda": (
                "Pad the inputs to fixed shapes, or give torch.compile dynamic=True. TORCH_LOGS=recompiles says why."
            ),
        },
    ),
    "compilation/graph": Advice(
        "CUDA graphs are captured again{steps:in steps} after start-up, for {time}.",
        for_all("Keep the shapes fixed, so that one graph serves every step."),
    ),
    "compilation/cudnn": Advice(
        "cuDNN times its algorithms again for new shapes{steps:in steps}, for {time}.",
        {
            "pytorch": "Keep the shapes fixed, or set torch.backends.cudnn.benchmark = False.",
            "cuda": "Keep the shapes fixed, or turn cuDNN's autotuning off.",
        },
    ),
    "compilation/cudnn-attention": Advice(
        "cuDNN builds its attention kernel again for new lengths{steps:in steps}, for {time}.",
        {
            "pytorch": "Call torch.backends.cuda.enable_cudnn_sdp(False), or pad the inputs to a few lengths.",
            "cuda": "Pad the inputs to a few lengths.",
        },
    ),
    "debug-setting/launch-blocking": Advice(
        f"{BLOCKING}, because CUDA_LAUNCH_BLOCKING is set.", for_all("Unset CUDA_LAUNCH_BLOCKING.")
    ),
    "debug-setting/blocking-launches": Advice(
        f"{BLOCKING}, as it does when CUDA_LAUNCH_BLOCKING is set.",
        for_all("Look for CUDA_LAUNCH_BLOCKING in the image, the command and the code, and remove it."),
    ),
    "debug-setting/anomaly": Advice(
        "PyTorch's anomaly detection is on. It saves a traceback for each operator, and checks each gradient.",
        {
            "lightning": "Drop detect_anomaly=True from the Trainer.",
            "cuda": "Turn it off: remove torch.autograd.set_detect_anomaly(True), or the detect_anomaly() block.",
        },
    ),
    "debug-setting/no-caching": Advice(
        "PyTorch allocates and frees each tensor's memory by itself, because its cache is turned off.",
        for_all("Unset PYTORCH_NO_CUDA_MEMORY_CACHING."),
    ),
    "debug-setting/jax-nans": Advice(
        "JAX reads each result back to check it for NaN.", for_all("Turn off jax_debug_nans, and unset JAX_DEBUG_NANS.")
    ),
    "unexplained": Advice(
        "The GPU is idle for {time} while the CPU launches nothing, and the trace does not show why.",
        for_all("Record with --cpu-sampling to see what the CPU does."),
    ),
    "unexplained/launched": Advice(
        "The GPU is idle for {time} with work already launched, and the trace does not show why.",
        for_all(
            "Check with nvidia-smi whether another process shares the GPU. The work may also wait for another GPU."
        ),
    ),
    "unexplained/no-calls": Advice(
        "The GPU is idle for {time}, and the trace lacks the launch calls that could show why.",
        for_all("Record it again with sidecar run."),
    ),
    "unexplained/dla": Advice(
        "The GPU is idle for {time}, mostly just after the thread has given a task to a DLA.",
        for_all("That time is free for another model. To overlap the two, give this one a second stream and context."),
    ),
}
