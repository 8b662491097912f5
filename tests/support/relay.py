"""A bad network: a relay on loopback that can cut or stall what passes through it."""

import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


class Relay(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.port = port
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.cuts = 0
        """So many more POSTs reach the server, and are cut off as it answers."""
        self.posts = 0
        self.stalls = False
        """While true, a POST is swallowed and its connection stays open."""
        self.flowing = threading.Event()
        """While clear, nothing at all is passed on."""
        self.flowing.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.flowing.set()
        self.shutdown()
        self.server_close()


class _Connection(BaseRequestHandler):
    is_doomed = is_stalled = False

    def handle(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.port)) as far:
            threading.Thread(target=self._answer, args=(far,), daemon=True).start()
            while data := self.request.recv(65536):
                self.server.flowing.wait()
                if data.startswith(b"POST"):
                    self.server.posts += 1
                    self.is_stalled, self.is_doomed = self.server.stalls, self.server.cuts > 0
                    self.server.cuts -= self.is_doomed
                if not self.is_stalled:
                    far.sendall(data)
            far.shutdown(socket.SHUT_RDWR)

    def _answer(self, far):
        with suppress(OSError):
            while (data := far.recv(65536)) and not self.is_doomed:
                self.request.sendall(data)
            self.request.shutdown(socket.SHUT_RDWR)
