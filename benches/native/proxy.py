"""A TCP proxy on loopback that acts once a chosen request has taken effect."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress


class Proxy:
    """Forwards connections to `target_port`.

    `action` is called once, in place of forwarding the first complete response that
    contains `response_text` on a connection that has sent `request_text`.
    """

    def __init__(
        self,
        target_port: int,
        request_text: bytes,
        response_text: bytes,
        action: Callable[[], None],
    ) -> None:
        self.target_port = target_port
        self.request_text = request_text
        self.response_text = response_text
        self.action: Callable[[], None] | None = action
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self.listener.getsockname()[1]
        threading.Thread(target=self.accept_connections, daemon=True).start()

    def accept_connections(self) -> None:
        while True:
            client, _ = self.listener.accept()
            server = socket.create_connection(("127.0.0.1", self.target_port))
            has_request = threading.Event()
            for forward in self.forward_requests, self.forward_responses:
                arguments = (client, server, has_request)
                threading.Thread(target=forward, args=arguments, daemon=True).start()

    def forward_requests(
        self, client: socket.socket, server: socket.socket, has_request: threading.Event
    ) -> None:
        with suppress(OSError):
            while data := client.recv(65536):
                if self.request_text in data:
                    has_request.set()
                server.sendall(data)
            server.shutdown(socket.SHUT_WR)

    def forward_responses(
        self, client: socket.socket, server: socket.socket, has_request: threading.Event
    ) -> None:
        with suppress(OSError), client, server:
            while data := server.recv(65536):
                if self.action and has_request.is_set() and self.response_text in data:
                    action, self.action = self.action, None
                    action()
                    return
                client.sendall(data)
