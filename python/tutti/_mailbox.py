"""Tagged messages. Their buffers are kept alive until they have ended, even if the program drops them."""

from __future__ import annotations

from ctypes import c_int, c_void_p

from ._handle import Handle
from ._library import IN_PROGRESS, SUCCESS, CallInfo, Error, check, describe_call, last_error, load
from ._streams import wait_in_slices

ANY_SOURCE = -1
# How long closing waits for sends that nobody has waited for.
_FLUSH_MS = 1000


class Message:
    def __init__(self, mailbox: Mailbox, buffers: object) -> None:
        self._mailbox, self._buffers = mailbox, buffers
        self._pointer = c_void_p()
        self._has_ended = False
        self.error: Error | None = None

    def __del__(self) -> None:
        if self._pointer and not self._has_ended and self._mailbox.handle.is_open:
            self._mailbox._dropped.append((self._pointer, self._buffers))
        else:
            self._mailbox._library.tuttiMessageDestroy(self._pointer)

    def wait(self, timeout: float | None) -> bool:
        """Whether it has ended, well or with `error`, within `timeout` seconds."""
        if not self._has_ended:
            code = wait_in_slices(load().tuttiMessageWait, self._pointer.value or 0, timeout)
            if code not in (SUCCESS, IN_PROGRESS):
                self.error = last_error(code)
            self._has_ended |= code != IN_PROGRESS
        return self._has_ended

    def peer(self) -> int:
        """Of a message that has succeeded, as is the next."""
        check(load().tuttiMessageGetInfo(self._pointer, peer := c_int(), None))
        return peer.value

    def last_call(self) -> CallInfo:
        return describe_call(lambda message, info: load().tuttiMessageGetInfo(message, None, info), self._pointer.value)


class Mailbox:
    """Takes over a communicator. Closing or aborting the handle destroys it."""

    def __init__(self, handle: Handle) -> None:
        self.handle, self._library, self._pointer = handle, load(), c_void_p()
        self._dropped: list[tuple[c_void_p, object]] = []
        self._most_dropped = 0
        self.flush_ms = _FLUSH_MS
        check(self._library.tuttiMailboxCreate(handle._live(), self._pointer))
        handle.free = self._destroy

    def start(self, is_send: bool, arguments: tuple[int, int, int], peer: int, tag: int, buffers: object) -> Message:
        """`arguments` are the address, the count and the datatype."""
        message = Message(self, buffers)
        function = self._library.tuttiMailboxSend if is_send else self._library.tuttiMailboxRecv
        with self.handle._lock:
            self.handle._live()
            if len(self._dropped) > self._most_dropped:
                self._release_dropped()
            check(function(*arguments, peer, tag, self._pointer, message._pointer))
        return message

    def _release_dropped(self) -> None:
        for _ in range(len(self._dropped)):
            entry = self._dropped.pop(0)
            if self._library.tuttiMessageWait(entry[0], 0) == IN_PROGRESS:
                self._dropped.append(entry)
            else:
                self._library.tuttiMessageDestroy(entry[0])
        self._most_dropped = 2 * len(self._dropped)

    def _destroy(self, communicator: int) -> None:
        with self.handle._lock:
            self._library.tuttiMailboxDestroy(self._pointer, self.flush_ms)
            self._release_dropped()
