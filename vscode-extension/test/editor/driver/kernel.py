"""A debug adapter in place of the Jupyter extension's: it relays DAP to a real ipykernel.

The configuration's `cells` maps each cell's URI to its code. They run once it is attached.
"""

import asyncio
import json
import sys

from jupyter_client.manager import start_new_async_kernel


def read():
    header = sys.stdin.buffer.readline()
    sys.stdin.buffer.readline()
    return header and sys.stdin.buffer.read(int(header.partition(b":")[2])).decode()


def write(message, files):
    text = json.dumps(message)
    for uri, file in files.items():
        text = text.replace(f'"path": {json.dumps(file)}', f'"path": {json.dumps(uri)}')
    sys.stdout.buffer.write(f"Content-Length: {len(text)}\r\n\r\n{text}".encode())
    sys.stdout.buffer.flush()


async def main():
    manager, client = await start_new_async_kernel(stdout=sys.stderr)
    cells, files = {}, {}

    async def ask(request):
        client.control_channel.send(client.session.msg("debug_request", request))
        return (await client.get_control_msg())["content"]

    async def relay_events():
        while True:
            message = await client.get_iopub_msg()
            if message["msg_type"] == "debug_event":
                write(message["content"], files)

    events = asyncio.create_task(relay_events())
    while text := await asyncio.to_thread(read):
        request = json.loads(text)
        command, arguments = request["command"], request.setdefault("arguments", {})
        if command == "attach":
            cells = arguments["cells"]
            for uri, code in cells.items():
                dump = {**request, "command": "dumpCell", "arguments": {"code": code}}
                files[uri] = (await ask(dump))["body"]["sourcePath"]
        if source := arguments.get("source"):
            source["path"] = files.get(source["path"], source["path"])
        reply = await ask(request)
        if command == "disconnect":
            await manager.shutdown_kernel(now=True)
        write(reply, files)
        if command == "configurationDone":
            for code in cells.values():
                client.execute(code)
    events.cancel()


asyncio.run(main())
