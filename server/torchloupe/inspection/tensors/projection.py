"""A few numbers from which the distance between two tensors can be estimated, without either.

The elements are laid out in rows, the rows are added up with fixed signs, and the sum is projected
onto fixed directions. That is linear, so two projections differ by the projection of the tensors'
difference. The recorder calls this in the program's threads: it never waits for a device.
"""

import math

import torch

WIDTH = 1021  # Prime, so that an error in one feature never falls into one column.
SIZE = 32  # Tensors with no more elements than this get their exact distance.
_LARGEST = 1e15  # That can still be squared.
_CPU_ROWS, _DEVICE_ROWS = 256, 1024  # At a time: what fits the cache; what bounds the memory.
MAX_SCATTERED = 1 << 26  # The most elements worth reading of a tensor that is not contiguous.
_MANY_ROWS = 16
_MAX_KEPT = 256


class Projector:
    """Keeps its signs from one tensor to the next. They are the same in every process."""

    def __init__(self) -> None:
        self._directions: dict[torch.device, torch.Tensor] = {}
        self._signs: dict[tuple[int, torch.device], torch.Tensor] = {}

    def of(self, array: torch.Tensor) -> torch.Tensor:
        """The norm, then SIZE numbers. `array` is plain and dense. No temporary is larger than a
        block."""
        if array.is_complex():
            array = torch.view_as_real(array.resolve_conj())
        folded, norm = self._fold(array, clamps=not array.is_cpu)
        if array.is_cpu and not math.isfinite(norm.item()):
            folded, _ = self._fold(array, clamps=True)
        directions = self._directions_on(array.device)[: folded.numel()]
        return torch.cat([norm[None], _weighted_sum(directions, folded)])

    def _fold(self, array: torch.Tensor, *, clamps: bool) -> tuple[torch.Tensor, torch.Tensor]:
        count = array.numel()
        if count <= WIDTH:
            block = array.reshape(-1).float()
            return _clamped(block) if clamps else block, torch.linalg.vector_norm(block)
        whole, signs = count // WIDTH, self._signs_for(count // WIDTH, array.device)
        step = _CPU_ROWS if array.is_cpu else _DEVICE_ROWS
        array = array.view(-1) if array.is_contiguous() else array
        rest = _stretch(array, whole * WIDTH, count)
        folded, squares = rest.new_zeros(WIDTH), torch.linalg.vector_norm(rest).square()
        folded[: rest.numel()] = _clamped(rest) if clamps else rest
        for start in range(0, whole, step):
            block = _stretch(array, start * WIDTH, min(start + step, whole) * WIDTH)
            squares += torch.linalg.vector_norm(block).square()
            block = _clamped(block) if clamps else block
            folded += _weighted_sum(block.view(-1, WIDTH), signs[start : start + step])
        return folded, squares.sqrt()

    def _signs_for(self, rows: int, device: torch.device) -> torch.Tensor:
        if (rows, device) not in self._signs:
            if len(self._signs) >= _MAX_KEPT:
                self._signs.clear()
            signs = _signs(rows, device)
            if rows >= _MANY_ROWS:  # Otherwise a constant offset could cancel out.
                signs += (math.sqrt(rows) - signs.sum()) / rows
            self._signs[rows, device] = signs
        return self._signs[rows, device]

    def _directions_on(self, device: torch.device) -> torch.Tensor:
        if device not in self._directions:
            signs = _signs(WIDTH * SIZE, device).view(WIDTH, SIZE)
            # The first rows are orthogonal: a Hadamard matrix.
            index = torch.arange(SIZE, device=device)
            shared = index[:, None] & index
            signs[:SIZE] = 1 - 2 * (sum(shared >> bit for bit in range(SIZE.bit_length())) & 1)
            self._directions[device] = signs / math.sqrt(SIZE)
        return self._directions[device]


def _stretch(array: torch.Tensor, start: int, stop: int) -> torch.Tensor:
    """`array.flatten()[start:stop].float()`, without copying the rest."""
    if array.dim() == 1:
        return array[start:stop].float().contiguous()
    out = array.new_empty(stop - start, dtype=torch.float32)
    _copy_from(array, start, out)
    return out


def _copy_from(array: torch.Tensor, start: int, out: torch.Tensor) -> None:
    inner = array.numel() // array.size(0)
    while left := out.numel():
        row, offset = divmod(start, inner)
        if offset or left < inner:
            count = min(inner - offset, left)
            _copy_from(array[row], offset, out[:count])
        else:
            count = left - left % inner
            out[:count].view(-1, *array.shape[1:]).copy_(array[row : row + left // inner])
        start, out = start + count, out[count:]


def mixed_integers(count: int, device: torch.device) -> torch.Tensor:
    """Well-mixed 64-bit numbers, made without a random generator."""
    mixed = torch.arange(1, count + 1, dtype=torch.int64, device=device)
    for factor in (0x1E3779B97F4A7C15, 0x3F58476D1CE4E5B9, 0x14D049BB133111EB):
        mixed *= factor
        mixed ^= (mixed >> 32) & 0xFFFFFFFF
    return mixed


def _signs(count: int, device: torch.device) -> torch.Tensor:
    return ((mixed_integers(count, device) >> 20 & 2) - 1).float()


def _weighted_sum(rows: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """On a GPU, `mv` may round to TF32, and allocates a workspace for good."""
    return torch.mv(rows.t(), weights) if rows.is_cpu else (rows * weights[:, None]).sum(0)


def _clamped(block: torch.Tensor) -> torch.Tensor:
    """NaN, Inf and a mask's `finfo.min` become small marks, which do not drown the other values."""
    block = torch.nan_to_num(block, 0.5)
    return torch.where(block.abs() > _LARGEST, block.sign(), block)
