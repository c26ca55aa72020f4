"""What every Python service has: an order API, and a call to the mail API."""

import json
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, HTTPServer


def send_receipt(order_id):
    """Raise an exception unless the mail API responds with 2xx."""
    headers = {"Content-Type": "application/json", "Idempotency-Key": str(order_id)}
    with closing(HTTPConnection("mail", timeout=10)) as mail:
        mail.request("POST", "/receipts", json.dumps({"order": order_id}), headers)
        status = mail.getresponse().status
    if status >= 300:
        raise HTTPException(f"status {status}")


def serve_orders(enqueue):
    """Respond to `POST /orders/ID` with 201 once `enqueue(ID)` has returned."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            enqueue(int(self.path.rsplit("/", 1)[1]))
            self.send_response(201)
            self.send_header("Content-Length", "0")
            self.end_headers()

    server = HTTPServer(("127.0.0.1", 8000), Handler)
    while True:
        server.handle_request()
