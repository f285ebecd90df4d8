"""The three calls that a client makes through `evaluate`.

Until the program imports torch, the sidecar is this module and a watch on that import.
"""

import base64
import json
import sys
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from ... import import_watch
from ...threads import start_hidden

if TYPE_CHECKING:
    from ..lifecycle import Sidecar

_settings: dict[str, Any] = {}
_sidecar: "Sidecar | None" = None
_problem: str | None = None


def start(settings: dict[str, Any]) -> str:
    _settings.clear()
    _settings.update(settings)
    import_watch.when_torch_is_imported(_activate)
    return json.dumps({"state": "loaded"})


def connect() -> str:
    if _sidecar is None and _problem is None and import_watch.torch_is_imported():
        _activate(True)
    if _problem is not None:
        return json.dumps({"state": "unsupported", "message": _problem})
    if _sidecar is None:
        return json.dumps({"state": "no-torch", "message": "The program has not imported torch."})
    return json.dumps({"state": "ready", **_sidecar.connect()})


def exchange(frames: str) -> str:
    if _sidecar is None:
        raise RuntimeError("Torchloupe is not ready: call connect() first.")
    return base64.b64encode(_sidecar.exchange(base64.b64decode(frames))).decode()


def _activate(late: bool) -> None:
    """This may run inside the program's `import torch`, so it never raises."""
    global _sidecar, _problem
    try:
        import_watch.require_supported_torch()
        from ... import child_errors
        from ..pydevd_private.suspending import Untraced, can_suspend

        is_traced = not late and sys.gettrace() is not None and can_suspend()
        with Untraced() if is_traced else nullcontext():  # Traced, this takes twice as long.
            from ..lifecycle import Sidecar

            is_first, _sidecar = _sidecar is None, _sidecar or Sidecar()
            _sidecar.attach(_settings, late=late)
        if is_first and not child_errors.is_child():  # A DataLoader's workers seldom stop.
            start_hidden("compile", globals()["__loader__"].compile_ahead)
    except import_watch.OldTorch as error:
        _problem = str(error)
    except Exception as error:
        version = import_watch.torch_version()
        _problem = (
            f"Torchloupe does not support this torch ({version}) or debugpy: "
            f"{type(error).__name__}: {error}. Try a newer Torchloupe."
        )
