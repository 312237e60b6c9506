"""Which of the providers that an operator asked for work on this machine."""

import ctypes
from dataclasses import replace

from seqserve.errors import ModelError
from seqserve.runtimes.options import CUDA_PROVIDERS, RuntimeOptions, require
from seqserve.store.config import ModelConfig
from seqserve.store.manifest import Runtime

# These providers' parsers refuse 1 and 0. CUDA's takes either spelling, and others, such as Core ML's, only digits.
_WORDS_FOR_BOOLEANS = ("tensorrt", "openvino", "dml", "acl")


def choose(
    config: ModelConfig, runtime: Runtime, index: int, *, generating: bool = False, cpu_only: str | None = None
) -> tuple[list[RuntimeOptions], list[str]]:
    """Return the options for worker `index` to try, in order, and a warning for each provider that was passed over.

    `cpu_only` says why this model cannot use a GPU. Raises ModelError where no provider is left.
    """
    require(runtime)
    base = RuntimeOptions(
        runtime,
        disabled_optimizers=tuple(config.disabled_optimizers),
        arena=config.arena,
        gpu_memory=config.gpu_memory,
        flush_denormals=generating,
    )
    asked = [name for stated in config.providers for name in (("cuda", "cpu") if stated == "auto" else (stated,))]
    working, faults = {}, []
    for name in dict.fromkeys(asked):
        options = {key: _text(value, name) for key, value in config.provider_options.get(name, {}).items()}
        try:
            _check_built(name, runtime)
            if name in CUDA_PROVIDERS:
                if cpu_only:
                    raise ModelError(cpu_only)
                gpus = devices(config)
                base = replace(base, device=gpus[index % len(gpus)])
                if generating or runtime == "torchscript":  # decoding state lives in torch tensors
                    _check_torch_cuda()
            if runtime == "onnx" and name != "cpu":
                from seqserve.runtimes.onnx import check_starts

                check_starts(replace(base, providers={name: options}))
            working[name] = options
        except ModelError as error:
            if name in config.providers or (not cpu_only and _gpu_count()):  # `auto` without a GPU is no surprise
                faults.append(f"The {name} provider cannot be used: {error}")
    if not working:
        raise ModelError(f"{' '.join(faults)} To run on the CPU instead, add cpu to `providers` in model.yaml.")
    names = list(working)
    starts = range(names.index("cpu") + 1 if "cpu" in names else len(names))
    return [replace(base, providers={name: working[name] for name in names[start:]}) for start in starts], faults


def devices(config: ModelConfig) -> list[int]:
    """The GPUs that a model may use. Raises ModelError where there is none."""
    count = _gpu_count()
    if not count:
        raise ModelError("no NVIDIA driver with a visible GPU was found; check nvidia-smi and CUDA_VISIBLE_DEVICES.")
    if absent := [device for device in config.devices if device >= count]:
        raise ModelError(f"`devices` names GPU {absent[0]}, but the visible ones are numbered 0 to {count - 1}.")
    return config.devices or list(range(count))


def _gpu_count() -> int:
    """From the driver, since NVML ignores CUDA_VISIBLE_DEVICES."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int(0)
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value


def _check_built(name: str, runtime: Runtime) -> None:
    if runtime == "torchscript":
        if name not in ("cuda", "cpu"):
            raise ModelError("TorchScript runs on cuda or cpu only.")
        return
    from seqserve.runtimes.onnx import available_providers

    if name not in (available := available_providers()):
        fix = "install seqserve[gpu] in place of [cpu]" if name in CUDA_PROVIDERS else "install a build that has it"
        raise ModelError(f"this ONNX Runtime has only {', '.join(available)}; {fix}.")


def _check_torch_cuda() -> None:
    require("torchscript")
    import torch

    if not torch.cuda.is_available():
        raise ModelError(f"torch {torch.__version__} cannot use the GPU; install a CUDA build that fits the driver.")


def _text(value: str | bool | int | float, provider: str) -> str:
    return str(int(value) if isinstance(value, bool) and provider not in _WORDS_FOR_BOOLEANS else value)
