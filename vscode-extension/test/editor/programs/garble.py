import contextlib
import gc
import socket


def garble():
    """Sends the editor an impossible frame length, on this process's end of the channel."""
    for each in gc.get_objects():
        if type(each) is socket.socket and each.family == socket.AF_UNIX:
            with contextlib.suppress(OSError):
                each.send(b"\xff\xff\xff\xff")
