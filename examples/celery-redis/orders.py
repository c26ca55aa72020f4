"""An order API, and the Celery task that sends the receipt of each order."""

import json
import logging
import os
import threading
import time
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

import psycopg2
from celery import Celery
from kombu.exceptions import OperationalError

IS_FIXED = os.environ.get("FIXED") == "1"
MAIL_URL = urlsplit(os.environ["MAIL_URL"])
MAIL_TIMEOUT_SECONDS = 20
SWEEP_INTERVAL_SECONDS = 600

logger = logging.getLogger(__name__)
app = Celery("orders", broker=os.environ["BROKER_URL"])
app.conf.update(
    broker_connection_max_retries=None,
    task_acks_late=True,
    worker_enable_remote_control=False,
)


def execute_sql(statement: str, *parameters: object) -> list[tuple[Any, ...]]:
    """Execute and commit `statement` on a new connection, and return its rows."""
    with closing(psycopg2.connect(os.environ["DATABASE_URL"])) as connection:
        connection.autocommit = True
        cursor = connection.cursor()
        cursor.execute(statement, parameters)
        return list(cursor) if cursor.description else []


@app.task(
    name="send_receipt",
    autoretry_for=(OSError, HTTPException, psycopg2.Error),
    max_retries=None,
    retry_backoff=30,
)
def send_receipt(order_id: int, email: str) -> None:
    """Call the mail API, and mark the order after it responds with 2xx."""
    body = json.dumps({"order": order_id, "email": email}).encode()
    headers = {
        "Content-Type": "application/json",
        "Idempotency-Key": f"receipt-{order_id}",
    }
    with closing(HTTPConnection(MAIL_URL.netloc, timeout=MAIL_TIMEOUT_SECONDS)) as mail:
        mail.request("POST", MAIL_URL.path, body, headers)
        response = mail.getresponse()
        response.read()
    if not 200 <= response.status < 300:
        raise HTTPException(f"status {response.status} for order {order_id}")
    execute_sql("UPDATE orders SET receipt_sent_at = now() WHERE id = %s", order_id)


def create_order(order_id: int, email: str) -> None:
    """Store the order and enqueue its receipt. A repeated `order_id` adds no row."""
    execute_sql(
        "INSERT INTO orders (id, email) VALUES (%s, %s) ON CONFLICT DO NOTHING",
        order_id,
        email,
    )
    # BUG: the order is committed, and without the sweep nothing repeats this call.
    send_receipt.delay(order_id, email)


def sweep_orders() -> None:
    """Enqueue the unsent receipts periodically. No error stops the thread."""
    while True:
        time.sleep(SWEEP_INTERVAL_SECONDS)
        try:
            for order_id, email in execute_sql(
                "SELECT id, email FROM orders WHERE receipt_sent_at IS NULL ORDER BY id"
            ):
                send_receipt.delay(order_id, email)
        except Exception as error:  # noqa: BLE001
            logger.warning("cannot enqueue the unsent receipts: %s", error)


class OrderHandler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(self.handle_order(body))
        self.send_header("Content-Length", "0")
        self.end_headers()

    def handle_order(self, body: bytes) -> HTTPStatus:
        if self.path != "/orders":
            return HTTPStatus.NOT_FOUND
        try:
            order = json.loads(body)
            order_id, email = int(order["id"]), str(order["email"])
        except (KeyError, TypeError, ValueError):
            return HTTPStatus.BAD_REQUEST
        try:
            create_order(order_id, email)
        except (psycopg2.Error, OperationalError) as error:
            logger.warning("cannot create order %d: %s", order_id, error)
            return HTTPStatus.SERVICE_UNAVAILABLE
        return HTTPStatus.CREATED


if __name__ == "__main__":
    if IS_FIXED:
        threading.Thread(target=sweep_orders, daemon=True).start()
    address = ("127.0.0.1", int(os.environ["PORT"]))
    ThreadingHTTPServer(address, OrderHandler).serve_forever()
