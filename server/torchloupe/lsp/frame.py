"""A stopped frame, placed in its source: which of the file's variables it can read."""

import ast
from dataclasses import dataclass
from typing import Literal

from .document import Document, parse
from .lexical_scopes import LexicalScope, lines_of

Lookup = Literal["frame", "global"]


@dataclass(frozen=True)
class FrameInSource:
    document: Document
    #: None if the file has no code that fits the frame, as after an edit.
    scope: LexicalScope | None
    line: int
    #: How many lines come before the frame's `# %%` cell. They may have run in any order, or never.
    above: int = 0

    def lookup_for(self, names: list[str], cursor: LexicalScope) -> Lookup | None:
        """Where the sidecar finds the variables that these names mean at the cursor."""
        if all(self._sees(name, cursor.owner_of(name)) for name in names):
            return "frame"
        if all(cursor.owner_of(name) is self.document.scopes.module for name in names):
            hidden = self.scope is self.document.scopes.module
            # At the top level, only a comprehension hides a global, and it may do so for both.
            return None if hidden else "global"
        return None

    def _sees(self, name: str, owner: LexicalScope) -> bool:
        if self.scope is None or self.scope.owner_of(name) is not owner:
            return False
        if self._may_be_iterating(name):
            return False
        # A frame holds a variable of an enclosing function only if its code uses it.
        return owner in (self.scope, self.document.scopes.module) or name in self.scope.used

    def _may_be_iterating(self, name: str) -> bool:
        """From Python 3.12, a comprehension runs in its function's frame, under the same names."""
        return any(
            isinstance(scope.node, ast.ListComp | ast.SetComp | ast.DictComp)
            and name in scope.bindings
            and self.line in lines_of(scope.node)
            and scope is not self.scope
            and any(outer is self.scope for outer in scope.outward())
            for scope in self.document.scopes.all
        )


def locate_frame(
    text: str, function: str, first_line: int, line: int, above: int = 0
) -> FrameInSource:
    document = parse(text)
    return FrameInSource(document, document.scopes.find(function, first_line), line, above)
