"""A debug adapter in place of the Jupyter extension's: it relays DAP to a real ipykernel.

Its argument has `cells`, each with a `uri`, its `code` and a `shift`. Like Jupyter, it shifts the
lines of frames and breakpoints, and nothing else. Cells with a `name` are compiled under that, and
left to debugpy's source map. Only the last cell runs under the debugger, after all `requests`.
"""

import asyncio
import json
import sys
from urllib.parse import unquote, urlparse

from jupyter_client.manager import start_new_async_kernel


def read():
    header = sys.stdin.buffer.readline()
    sys.stdin.buffer.readline()
    return header and sys.stdin.buffer.read(int(header.partition(b":")[2])).decode()


def write(message):
    text = json.dumps(message)
    sys.stdout.buffer.write(f"Content-Length: {len(text)}\r\n\r\n{text}".encode())
    sys.stdout.buffer.flush()


def show(place, cells):
    if cell := cells.get(place.get("source", {}).get("path")):
        place["source"]["path"] = cell["uri"]
        place["line"] += cell["shift"]


async def set_breakpoints(request, cells, ask):
    """A script's breakpoints may lie in several cells, each of which is a file to the kernel."""
    arguments, placed = request["arguments"], []
    for file, cell in cells.items():
        if arguments["source"]["path"] not in (cell["uri"], unquote(urlparse(cell["uri"]).path)):
            continue
        lines = [each["line"] - cell["shift"] for each in arguments["breakpoints"]]
        own = [{"line": line} for line in lines if 0 < line <= len(cell["code"].splitlines())]
        reply = await ask({**request, "arguments": {"source": {"path": file}, "breakpoints": own}})
        placed += reply["body"]["breakpoints"]
    head = {"type": "response", "request_seq": request["seq"], "command": request["command"]}
    return {**head, "success": True, "body": {"breakpoints": placed}}


async def main():
    manager, client = await start_new_async_kernel(stdout=sys.stderr)
    given = json.loads(sys.argv[1])
    *earlier, debugged = given["cells"]
    awaited = ["configurationDone", *(command for command, _ in given["requests"])]
    cells = {}

    async def name_next(cell):
        if "name" in cell:
            code = f"__import__('os').environ['IPYKERNEL_CELL_NAME'] = {cell['name']!r}"
            await client.execute_interactive(code, silent=True)

    for cell in earlier:
        await name_next(cell)
        await client.execute_interactive(cell["code"])
    await name_next(debugged)

    async def ask(request):
        client.control_channel.send(client.session.msg("debug_request", request))
        return (await client.get_control_msg())["content"]

    async def relay_events():
        while True:
            message = await client.get_iopub_msg()
            if message["msg_type"] == "debug_event":
                write(message["content"])

    events = asyncio.create_task(relay_events())
    while text := await asyncio.to_thread(read):
        request = json.loads(text)
        request.setdefault("arguments", {})
        command = request["command"]
        if command == "attach" and "name" not in debugged:
            for cell in given["cells"]:
                dump = {**request, "command": "dumpCell", "arguments": {"code": cell["code"]}}
                cells[(await ask(dump))["body"]["sourcePath"]] = cell
        is_split = cells and command == "setBreakpoints"
        reply = await (set_breakpoints(request, cells, ask) if is_split else ask(request))
        body = reply.get("body") or {}
        for place in (*body.get("stackFrames", ()), *body.get("breakpoints", ())):
            show(place, cells)
        if command == "disconnect":
            await manager.shutdown_kernel(now=True)
        write(reply)
        if command in awaited:
            awaited.remove(command)
            if not awaited:
                client.execute(debugged["code"])
    events.cancel()


asyncio.run(main())
