"""The script that `check` and `record` have the program's interpreter run.

That may have no Torchloupe installed, and `sys.path` must not change, so the package is loaded by
its path. A spawned child of the program runs this file too, and is given SETTINGS.
"""

import importlib
import importlib.util
import json
import os
import sys
from types import ModuleType


def _start() -> None:
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit(f"torchloupe: {sys.executable} is too old; it needs Python 3.10 or later")
    if "torchloupe" not in sys.modules:
        file = os.path.join(os.path.dirname(os.path.dirname(__file__)), "__init__.py")
        spec = importlib.util.spec_from_file_location("torchloupe", file)
        assert spec is not None and spec.loader is not None
        sys.modules["torchloupe"] = package = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(package)
    # The command's own msgpack, under a name of ours.
    settings = sys.argv[1] if __name__ == "__main__" else globals()["SETTINGS"]
    copy = sys.modules.setdefault("torchloupe._msgpack", ModuleType("torchloupe._msgpack"))
    copy.__path__ = [json.loads(settings)["msgpack"]]
    checking = importlib.import_module("torchloupe.monitor.checking")
    if __name__ == "__main__":
        checking.run_program(settings, sys.argv[2:])
    else:
        checking.watch_child(settings)


_start()
