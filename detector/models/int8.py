"""A model's linear layers in 8-bit integers, which is what makes a 3B model fit and run on an ordinary processor.

docs/built-in.md compares this with the other runtimes that were measured.
"""

import math
import warnings
from functools import cache
from pathlib import Path
from typing import Any

import scipy.linalg
import torch
from safetensors import safe_open

_MIXED = 128
"""How many inputs are mixed together."""
_ROWS_AT_ONCE = 128  # Few enough to stay in the processor's cache while they are converted.


def convert(model: Any, folder: Path) -> None:
    """Changes the model in place. Its other layers then compute in float32. `folder` holds its weights."""
    if torch.backends.quantized.engine == "none":  # As on Apple's processors.
        torch.backends.quantized.engine = "qnnpack"
    files = {key: file for file in folder.glob("*.safetensors") for key in safe_open(file, "pt").offset_keys()}
    table = model.get_input_embeddings()
    first_names = {id(weight): key for key, weight in model.named_parameters()}  # Tied weights are stored once.
    for name, layer in list(model.named_modules()):
        if type(layer) is torch.nn.Linear:
            # The model maps its files, and what is read through that stays in memory: 6 GB for the built-in judge.
            key = first_names[id(layer.weight)]
            weight = safe_open(files[key], "pt").get_tensor(key) if key in files else layer.weight.detach()
            model.set_submodule(name, Int8Linear(weight, layer.bias))
    as_stored = table.weight.data
    table.weight.data = as_stored[:0]  # It is large, and only looked up.
    model.float()
    table.weight.data = as_stored
    table.register_forward_hook(lambda _table, _ids, rows: rows.float())


class Int8Linear(torch.nn.Module):  # type: ignore[misc]
    """A linear layer that multiplies integers. A token's result doesn't depend on the other tokens in the call.

    A language model has a few inputs that are hundreds of times the rest, and rounding on their scale would wipe the
    rest out. So the inputs are first rotated, which spreads those few over many. The weights are rotated alike, which
    leaves the product as it was (QuaRot, arXiv 2404.00456).
    """

    def __init__(self, weight: Any, bias: Any) -> None:
        super().__init__()
        self.weight = torch.empty(0)  # Some models ask it for their type and device.
        self._bias = None if bias is None else bias.detach().float()
        self._pin = torch.linspace(-1, 1, weight.shape[1])[None]
        integers = torch.empty(weight.shape, dtype=torch.int8)
        scales = torch.empty(len(weight), 1)
        for start in range(0, len(weight), _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            rows = _rotated(weight[some].float())
            scales[some] = _largest(rows) / 127
            integers[some] = rows.div_(scales[some]).round_()
        zeros = torch.zeros(len(weight), dtype=torch.long)
        # torch means to remove these kernels (pytorch#184982), so pyproject.toml caps its version.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            quantized = torch._make_per_channel_quantized_tensor(integers, scales[:, 0].double(), zeros, 0)
            self._packed = torch.ops.quantized.linear_prepack(quantized, None)

    def forward(self, inputs: Any) -> Any:
        rows = _rotated(inputs.reshape(-1, inputs.shape[-1]).float())
        largest = _largest(rows)
        # torch rounds all rows on the scale of their joint range, which the last row pins to -1..1.
        pinned = torch.cat([rows.div_(largest), self._pin])
        # Inputs get 7 bits, as AVX2 overflows at 8.
        product = torch.ops.quantized.linear_dynamic(pinned, self._packed, reduce_range=True)
        outputs = product[:-1].mul_(largest)
        if self._bias is not None:
            outputs += self._bias
        return outputs.reshape(*inputs.shape[:-1], -1)


def _largest(rows: Any) -> Any:
    return rows.abs().amax(dim=1, keepdim=True).clamp_(min=1e-12)


def _rotated(rows: Any) -> Any:
    size = math.gcd(rows.shape[1], _MIXED)
    return (rows.reshape(-1, size) @ _rotation(size)).reshape(rows.shape)


@cache
def _rotation(size: int) -> Any:
    return torch.from_numpy(scipy.linalg.hadamard(size) / math.sqrt(size)).float()
