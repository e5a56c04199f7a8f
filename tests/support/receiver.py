"""A webhook receiver on loopback, which verifies requests with the Standard Webhooks library."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook, WebhookVerificationError


class Receiver(ThreadingHTTPServer):
    """An HTTP server that binds its port at once and refuses connections until `listen`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self.server_bind()
        self.url = f"http://127.0.0.1:{self.server_port}/hook"
        self.secret = None
        self.respond = lambda event: (204, {})
        """Returns the response's status and headers for an event, or None to never respond."""
        self.requests, self.accepted, self.unverified_count = [], [], 0
        self.in_flight_count = self.max_in_flight_count = 0
        self.changed, self.closing = threading.Condition(), threading.Event()
        self._thread = threading.Thread(target=self.serve_forever, args=(0.02,))

    def listen(self):
        self.server_activate()
        self._thread.start()
        return self

    @property
    def first_deliveries(self):
        return list({event["id"]: event for event in self.accepted}.values())

    def wait_until(self, condition):
        with self.changed:
            assert self.changed.wait_for(condition, timeout=120)

    def __exit__(self, *_):
        self.closing.set()
        if self._thread.is_alive():
            self.shutdown()
        self.server_close()
        assert self.unverified_count == 0


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        receiver, length = self.server, int(self.headers["content-length"])
        if len(body := self.rfile.read(length)) < length:
            return
        try:
            event = Webhook(receiver.secret).verify(body, dict(self.headers))
        except WebhookVerificationError:
            receiver.unverified_count += 1
            raise
        with receiver.changed:
            receiver.in_flight_count += 1
            receiver.max_in_flight_count = max(
                receiver.max_in_flight_count, receiver.in_flight_count
            )
        response = receiver.respond(event)
        with receiver.changed:
            receiver.in_flight_count -= 1
            receiver.requests.append((self.path, self.headers["webhook-id"]))
            if response and response[0] < 300:
                receiver.accepted.append(event)
            receiver.changed.notify_all()
        if response is None:
            receiver.closing.wait()
            self.close_connection = True
            return
        self.send_response(response[0])
        for name, value in {"content-length": "0", **response[1]}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass
