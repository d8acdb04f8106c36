"""Which device the learner takes, how its results are awaited, and torch's random state on it."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from llvmlite import binding
from torch import Tensor

from flappy_core.errors import InputError


def pick_device(wanted: str, notify: Callable[[str], None]) -> torch.device:
    if wanted == "cpu":
        return torch.device("cpu")
    with warnings.catch_warnings(record=True) as complaints:  # torch only warns of a driver that is too old
        warnings.simplefilter("always")
        found = torch.cuda.is_available()
        problem = _failure_to_compute() if found else next((str(each.message) for each in complaints), None)
    if found and problem is None:
        return torch.device("cuda")
    reason = f"torch cannot use the GPU ({problem.strip().splitlines()[0]})" if problem else "torch finds no CUDA GPU"
    if wanted == "cuda":
        raise InputError(f"--device cuda was given, but {reason}. Use --device cpu or auto.")
    if problem:
        notify(f"The learner takes the CPU, because {reason}.")
    return torch.device("cpu")


def _failure_to_compute() -> str | None:
    """A GPU can be found and still have no free memory, or no kernels in this build of torch."""
    try:
        torch.ones(1, device="cuda").add_(1).item()
    except RuntimeError as error:
        return str(error)
    return None


def has_bfloat16(device: torch.device) -> bool:
    """In hardware, since emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = binding.get_host_cpu_features()
    return any(features.get(name) for name in ("avx512bf16", "amx-bf16"))


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"


def to_host(tensor: Tensor) -> Tensor:
    """A copy, which may be read after a later `waiter` has returned."""
    return tensor.detach().to("cpu", non_blocking=True, copy=True)


def waiter(device: torch.device) -> Callable[[], None]:
    """Waits for what the device has been given so far, and for nothing that it is given later."""
    return torch.cuda.current_stream().record_event().synchronize if device.type == "cuda" else lambda: None


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Modules draw from torch's global generators, which under --serial are the user's. So they are put back."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        reseed(seed, device)
        yield


def reseed(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[torch.cuda.current_device()].manual_seed(seed)
