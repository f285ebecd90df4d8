"""Where in the program something happened."""

import sys
from functools import lru_cache
from types import CodeType, FrameType

from ..inspection.python.sources import is_library
from ..inspection.torch_private import TORCH_DIRECTORY

NOT_A_SITE = (TORCH_DIRECTORY, "<frozen ")
is_in_library = lru_cache(maxsize=1024)(is_library)


def site_outside_torch() -> tuple[CodeType, int]:
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(NOT_A_SITE):
        frame = frame.f_back
    return frame.f_code, frame.f_lasti


def own_sites(most: int = 12) -> list[tuple[CodeType, int]]:
    """Outside all libraries, innermost first. If there are none, the site outside torch."""
    found: list[tuple[CodeType, int]] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and len(found) < most:
        if not is_in_library(frame.f_code.co_filename):
            found.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return found or [site_outside_torch()]
