"""A webhook receiver that costs next to nothing, since it shares two cores with what it measures."""

import asyncio
import re
import threading
import time

from benchmarks.workload import MARK

_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"


class _Connection(asyncio.Protocol):
    def __init__(self, receiver):
        self._receiver, self._buffer = receiver, b""

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self._buffer += data
        head, separator, body = self._buffer.partition(b"\r\n\r\n")
        if separator and len(body) >= int(_LENGTH.search(head)[1]):
            self._buffer = b""
            self._receiver.arrivals.append((time.monotonic(), int(re.search(MARK, body)[1])))
            asyncio.get_running_loop().call_later(self._receiver.delay, self._transport.write, _OK)


class Receiver:
    def __init__(self, delay):
        self.delay = delay
        self.arrivals = []
        """The time and the event's number, for each request."""

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        listening = self._loop.create_server(lambda: _Connection(self), "127.0.0.1", 0, backlog=1024)
        self._server = self._loop.run_until_complete(listening)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._server.close()
        self._loop.close()

    def delivered(self):
        return [number for _, number in self.arrivals]

    def count(self):
        return len(self.arrivals)
