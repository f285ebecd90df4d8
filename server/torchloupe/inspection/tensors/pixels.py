"""The values of a picture: a slice, shrunk in bounded memory so that no extreme is lost.

Every array here comes from `values.reading_values`, and is therefore safe to compute on.
"""

import torch

from ..devices.access import computable
from ..reading import check_cancelled
from .blocks import BLOCK, as_real, unexpanded
from .slicing import AxisIndex, Grid

Bounds = tuple[torch.Tensor, torch.Tensor]


def sliced(array: torch.Tensor, picks: tuple[AxisIndex, ...]) -> torch.Tensor:
    return array[tuple(p if isinstance(p, int) else slice(p.start, p.stop, p.step) for p in picks)]


def laid_out(array: torch.Tensor, grid: Grid) -> torch.Tensor:
    """A view whose axes are panel, channel, row and column."""
    present = [axis for axis in grid.roles if axis is not None]
    view = sliced(array, grid.picks).permute([sorted(present).index(axis) for axis in present])
    for position, axis in enumerate(grid.roles):
        if axis is None:
            view = view.unsqueeze(position)
    return view


def shrink(view: torch.Tensor, rows: int, columns: int, middle: float) -> torch.Tensor:
    """One value on the CPU for each cell of that many rows and columns: NaN if the cell has one,
    and otherwise whichever of its values lies farthest from `middle`."""
    factors = (1, 1, rows, columns)
    shape = [-(-size // factor) for size, factor in zip(view.shape, factors, strict=True)]
    low, high = (bound.cpu() for bound in _bounds(unexpanded(view), factors))
    if rows == columns == 1:
        return high.expand(shape)
    return torch.where(middle / 2 - low / 2 > high / 2 - middle / 2, low, high).expand(shape)


def element_shown(cell: torch.Tensor, middle: float) -> torch.Tensor:
    """The element of these rows and columns that `shrink` shows, in its own dtype."""
    for axis in (0, 1):
        factors = [1, 1, *cell.shape]
        factors[2 + axis] = 1
        values = shrink(cell[None, None], factors[2], factors[3], middle).flatten().double()
        cell = cell.narrow(axis, int((values / 2 - middle / 2).abs().argmax()), 1)
    return cell[0, 0]


def _bounds(view: torch.Tensor, factors: tuple[int, ...]) -> Bounds:
    """Each cell's least and greatest value. Both are NaN if any is."""
    order = sorted(range(view.dim()), key=view.stride, reverse=True)
    most = 2 * BLOCK if view.dtype is torch.float32 else BLOCK  # That needs no copy.
    if view.numel() <= most:
        check_cancelled()
        low = high = as_real(computable(view))
        # The outer axis goes first, because torch vectorises that reduction best.
        for axis in order:
            low = _pool(low, axis, factors[axis], greatest=False)
            high = _pool(high, axis, factors[axis], greatest=True)
        return low, high
    axis = next(each for each in order if view.size(each) > 1)
    size, factor = view.size(axis), factors[axis]
    fitting = max(1, most // (view.numel() // size))
    step = fitting if size <= factor else max(1, fitting // factor) * factor
    pieces = (_bounds(piece, factors) for piece in torch.split(view, step, axis))
    if size <= factor:  # One cell is larger than a block.
        low, high = next(pieces)
        for least, greatest in pieces:
            low, high = torch.minimum(low, least), torch.maximum(high, greatest)
        return low, high
    lows, highs = zip(*pieces, strict=True)
    return torch.cat(lows, axis), torch.cat(highs, axis)


def _pool(block: torch.Tensor, axis: int, factor: int, *, greatest: bool) -> torch.Tensor:
    size = block.size(axis)
    if factor == 1 or size == 1:
        return block
    reduce = torch.amax if greatest else torch.amin
    if size <= factor:
        return reduce(block, axis, keepdim=True)
    whole = size - size % factor
    sizes = *block.shape[:axis], size // factor, factor, *block.shape[axis + 1 :]
    cells = reduce((block if whole == size else block.narrow(axis, 0, whole)).view(sizes), axis + 1)
    if whole == size:
        return cells
    return torch.cat([cells, reduce(block.narrow(axis, whole, size - whole), axis, True)], axis)
