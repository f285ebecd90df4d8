"""The LSP handlers. The server keeps nothing about a stop, so a restart loses nothing."""

from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from . import editor
from .cursor import Expression, expression_at
from .diagnostics import Diagnostics
from .document import parse
from .editor import EditorStop
from .frame import FrameInSource, locate_frame
from .hints import hint_sites


def create_server() -> LanguageServer:
    server = LanguageServer(
        "torchloupe",
        "1",
        # pygls applies partial changes to the wrong line in a file that has form feeds.
        text_document_sync_kind=types.TextDocumentSyncKind.Full,
        converter_factory=editor.plain_converter,
    )
    diagnostics = Diagnostics(server)

    async def stop_changed(params: dict[str, Any]) -> None:
        server.workspace_inlay_hint_refresh(None)
        await diagnostics.stop_changed(params["crash"], ask=params["filled"])

    def quick_fixes(params: types.CodeActionParams) -> list[types.CodeAction]:
        return diagnostics.quick_fixes(params.text_document.uri, params.range)

    server.feature(editor.STOP_CHANGED)(stop_changed)
    for change in (types.TEXT_DOCUMENT_DID_CHANGE, types.TEXT_DOCUMENT_DID_CLOSE):
        server.feature(change)(lambda _: diagnostics.publish())
    only_fixes = types.CodeActionOptions([types.CodeActionKind.QuickFix])
    server.feature(types.TEXT_DOCUMENT_CODE_ACTION, only_fixes)(quick_fixes)
    server.feature(editor.HAS_HOVER)(_has_hover)
    server.feature(editor.TARGET)(_target)
    server.feature(types.TEXT_DOCUMENT_HOVER)(_hover)
    server.feature(types.TEXT_DOCUMENT_INLAY_HINT)(_inlay_hints)
    return server


# pygls passes the server to a handler whose first parameter is named `ls`.
async def _hover(ls: LanguageServer, params: types.HoverParams) -> types.Hover | None:
    position = params.position
    found = await _under_cursor(ls, params.text_document.uri, position.line, position.character)
    if not found:
        return None
    stop, frame, expression = found
    markdown = await stop.ask("hover", expression=expression.text, scope=expression.lookup)
    if not markdown:
        return None
    span = frame.document.to_range(expression.start, expression.end)
    return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, markdown), span)


async def _has_hover(ls: LanguageServer, params: dict[str, Any]) -> bool:
    found = await _under_cursor(ls, params["textDocument"]["uri"], **params["position"])
    if not found:
        return False
    stop, _, expression = found
    return bool(await stop.ask("classify", expression=expression.text, scope=expression.lookup))


async def _target(ls: LanguageServer, params: dict[str, Any]) -> str | None:
    found = await _under_cursor(ls, params["textDocument"]["uri"], **params["position"])
    # A command evaluates in the frame, where a local may hide the global under the cursor.
    return found[2].text if found and found[2].lookup == "frame" else None


async def _inlay_hints(ls: LanguageServer, params: types.InlayHintParams) -> list[types.InlayHint]:
    stopped = await _stopped_in(ls, params.text_document.uri)
    if not stopped or stopped[0].edited:
        return []
    stop, frame = stopped
    first, last = params.range.start.line + 1, params.range.end.line + 1
    sites = [site for site in hint_sites(frame) if first <= site.end.line <= last]
    texts = await stop.ask("hints", expressions=[site.text for site in sites]) if sites else None
    return [
        types.InlayHint(
            position=frame.document.to_position(site.end),
            label=text,
            kind=types.InlayHintKind.Type,
            padding_left=True,
        )
        for site, text in zip(sites, texts or [], strict=False)
        if text
    ]


async def _under_cursor(
    server: LanguageServer, uri: str, line: int, character: int
) -> tuple[EditorStop, FrameInSource, Expression] | None:
    stopped = await _stopped_in(server, uri)
    if not stopped:
        return None
    stop, frame = stopped
    expression = expression_at(frame, frame.document.to_point(line, character))
    return (stop, frame, expression) if expression else None


async def _stopped_in(server: LanguageServer, uri: str) -> tuple[EditorStop, FrameInSource] | None:
    """The stop and its frame, if this document has the frame's globals. Other files do not."""
    stop = await editor.current_stop(server)
    if not stop or _namespace(stop.uri or "") != _namespace(uri):
        return None
    text = server.workspace.get_text_document(uri).source
    if stop.uri != uri:
        return stop, FrameInSource(parse(text), scope=None, line=0)
    code = await stop.ask("scope")
    if not code:
        return None
    return stop, locate_frame(
        text, code["function"], code["firstLine"], code["line"], code["above"]
    )


def _namespace(uri: str) -> str:
    """The cells of a notebook share their globals, and their URIs differ only in the fragment."""
    return uri.partition("#")[0]
