"""Signals are the program's. It gets each once, and the command waits for it to end.

Ctrl+C and job schedulers signal the whole process group, and `kill` only the command. A handler
cannot tell which it was, and a second SIGINT would cut into the program's save. So an idle process
in the same group is asked whether it got the signal too.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGBREAK")
_DELIVERY = 0.05  # Seconds, for a sender that signals the processes one by one.
_WITNESS = """
import os, signal
while asked := os.read(0, 1):
    got = asked[0] in signal.sigpending() and signal.sigwait(asked)
    os.write(1, b"y" if got else b"n")
"""


@contextmanager
def passed_on(programs: "list[subprocess.Popen[bytes]]") -> Iterator[list[int]]:
    """To the program that is, or will be, in the list. Gives the signals that have come."""
    known = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
    numbers = [each for each in known if signal.getsignal(each) is not signal.SIG_IGN]
    received: list[int] = []
    # Windows has no such signals, but Ctrl+C, which reaches all of the console's processes.
    witness = None if os.name == "nt" else _start_witness(numbers)

    def handle(number: int, frame: object) -> None:
        received.append(number)
        if not programs:
            sys.exit(128 + number)
        if witness is not None and not _got_it_too(witness, number):
            programs[0].send_signal(number)

    earlier = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        if witness is not None:
            witness.communicate()


def exit_status(program: "subprocess.Popen[bytes]") -> int:
    """As a shell gives it."""
    status = program.wait()
    return 128 - status if status < 0 else status


def _start_witness(numbers: list[int]) -> "subprocess.Popen[bytes]":
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)  # It inherits the mask.
    try:
        command = [sys.executable, "-I", "-S", "-c", _WITNESS]
        return subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


def _got_it_too(witness: "subprocess.Popen[bytes]", number: int) -> bool:
    assert witness.stdin is not None and witness.stdout is not None
    time.sleep(_DELIVERY)
    try:
        witness.stdin.write(bytes([number]))
        return witness.stdout.read(1) == b"y"
    except OSError:
        return False
