"""Elements as Python numbers with the fewest digits that give them back in their dtype."""

from typing import Any

import torch

_MOST_DIGITS = 9  # Enough for float32.


def as_list(block: torch.Tensor) -> Any:
    """As `tolist`, for a small array from `values.reading_values`. Where that gives
    1.0000001192092896 for a float32, this gives 1.0000001."""
    block = block.cpu().resolve_conj().resolve_neg()
    if block.is_complex():
        return torch.complex(_shortest(block.real), _shortest(block.imag)).tolist()
    return (_shortest(block) if block.is_floating_point() else block).tolist()


def _shortest(block: torch.Tensor) -> torch.Tensor:
    wide = block.double()
    if block.dtype is torch.float64:
        return wide
    values = wide.flatten().tolist()
    # 1010 would give bfloat16's 1008 back too, but is no shorter.
    found, done = wide, ~wide.isfinite() | ((wide == wide.round()) & (wide.abs() < 1e16))
    for digits in range(1, _MOST_DIGITS + 1):
        if done.all():
            break
        rounded = wide.new_tensor([float(f"{each:.{digits}g}") for each in values]).view(wide.shape)
        fits = ~done & (rounded.to(block.dtype).double() == wide)
        found, done = torch.where(fits, rounded, found), done | fits
    return found
