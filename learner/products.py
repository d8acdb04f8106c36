"""Matrix products by the faster of torch's two CPU libraries."""

from contextlib import suppress
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

_WORTH_A_CALL = 1 << 20  # multiplications; oneDNN takes 10 microseconds longer to start


@cache
def _prefers_onednn() -> bool:
    """MKL, which `mm` uses, leaves AVX-512 unused on AMD processors. The choice never rests on a timing, so it repeats."""
    with suppress(OSError):
        usable = torch.backends.cpu.get_cpu_capability() == "AVX512" and hasattr(torch.ops.mkldnn, "_linear_pointwise")
        return usable and "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
    return False


def product(left: Tensor, right: Tensor) -> Tensor:
    if left.is_cpu and left.numel() * right.shape[1] >= _WORTH_A_CALL and _prefers_onednn():
        return torch.ops.mkldnn._linear_pointwise.default(left, right.T, None, "none", [], "")
    return left.mm(right)
