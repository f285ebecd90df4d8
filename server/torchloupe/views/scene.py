"""All that a view draws on: one frame of one stop, and its recorded past."""

from collections.abc import Callable, Collection
from typing import Any

from ..history.history import History
from ..inspection.names import expressions
from ..inspection.names.qualified import Name
from ..inspection.snapshot import Snapshot


class Scene:
    def __init__(
        self,
        snapshot: Snapshot,
        run_code: Callable[[str], Any] | None = None,
        silenced: Collection[str] = (),
    ) -> None:
        """`run_code` evaluates an expression as the Watch pane would."""
        self.snapshot = snapshot
        self.names = snapshot.names
        self.history = History(snapshot)
        self.silenced = silenced
        self.is_in_editor = False  # Whose tree is read from the top, as a terminal is not.
        self._run_code = run_code
        self._memo: dict[str, Any] = {}

    def memo(self, key: str, make: Callable[[], Any]) -> Any:
        if key not in self._memo:
            self._memo.setdefault(key, make())  # Two threads that race get the same one.
        return self._memo[key]

    def look_up(self, expression: str, *, in_globals: bool = False) -> Any:
        """Never runs the program's code."""
        scope = self.snapshot.scope
        variables = scope.globals if in_globals else scope.visible
        return expressions.resolve(expression, variables, self.snapshot.walker)

    def evaluate(self, expression: str) -> tuple[Any, Name]:
        """For an expression that the user typed, which may therefore run code."""
        expression = expression.strip()
        try:
            return self.look_up(expression), Name(expression)
        except expressions.NeedsCode:
            if self._run_code is None:
                raise
        simple = expressions.binds_tightly(expression)
        return self._run_code(expression), Name(expression if simple else f"({expression})")
