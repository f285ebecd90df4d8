"""msgpack, and the length-prefixed frames that docs/protocol.md describes."""

import importlib
import sys
from typing import IO, Any

from .protocol import SidecarError

# A program has a private copy, so that its own msgpack is never touched, and none is needed.
_COPY = f"{__package__}._msgpack"
_has_copy = __package__ == "_torchloupe" or _COPY in sys.modules
_msgpack = importlib.import_module(f"{_COPY}.fallback" if _has_copy else "msgpack")

VERSION = 1
MAX_FRAME_BYTES = 32 << 20

Message = dict[str, Any]


class BrokenFrame(SidecarError):
    """The bytes are no frame. If `fatal`, the start of the next frame is lost too."""

    def __init__(self, message: str, *, fatal: bool = False) -> None:
        super().__init__(message)
        self.fatal = fatal


def pack(value: object) -> bytes:
    # File names and the program's strings may hold lone surrogates.
    packer = _msgpack.Packer(unicode_errors="backslashreplace", default=_wide_integer)
    return bytes(packer.pack(value))


def unpack(data: bytes, most_items: int) -> Any:
    """For bytes from anywhere. Arrays become tuples."""
    limits = {"max_array_len": most_items, "max_map_len": 1024, "max_ext_len": 0}
    return _msgpack.unpackb(data, use_list=False, unicode_errors="replace", **limits)


def unpacker(file: IO[bytes], most_bytes: int, most_items: int, most_keys: int) -> Any:
    limits = {"max_array_len": most_items, "max_map_len": most_keys, "max_ext_len": 0}
    return _msgpack.Unpacker(file, max_buffer_size=most_bytes, **limits)


def encode(message: Message) -> bytes:
    body = pack({"v": VERSION, **message})
    _check_size(len(body), fatal=False)
    return len(body).to_bytes(4, "big") + body


def _wide_integer(value: object) -> str:
    """A count may need more than 64 bits, and must not cost the whole reply."""
    if type(value) is not int:
        raise TypeError(f"a {type(value).__name__} cannot be sent")
    return str(value)


class Decoder:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def take(self) -> Message | None:
        """The next whole message, if one has arrived. A broken frame is dropped, and raises."""
        if len(self._buffer) < 4:
            return None
        size = int.from_bytes(self._buffer[:4], "big")
        if size > MAX_FRAME_BYTES:
            self._buffer.clear()
            _check_size(size, fatal=True)
        if len(self._buffer) < 4 + size:
            return None
        body = bytes(self._buffer[4 : 4 + size])
        del self._buffer[: 4 + size]
        return _decode(body)


def _decode(body: bytes) -> Message:
    try:
        message = _msgpack.unpackb(body, unicode_errors="replace")
    except Exception as error:  # msgpack documents no closed set of errors.
        raise BrokenFrame(f"A frame is not valid msgpack ({type(error).__name__}).") from None
    if not isinstance(message, dict):
        raise BrokenFrame("A frame holds something other than a map.")
    if type(message.get("v")) is not int or message["v"] != VERSION:
        raise BrokenFrame(
            f"A frame is not of protocol version {VERSION}. "
            "Restart the program, so that both ends come from one release of Torchloupe."
        )
    return message


def _check_size(size: int, *, fatal: bool) -> None:
    if size > MAX_FRAME_BYTES:
        raise BrokenFrame(
            f"A frame of {size:,} bytes is over the limit of {MAX_FRAME_BYTES >> 20} MiB. "
            "Ask for less at once.",
            fatal=fatal,
        )
