"""An order API that sends a receipt for each order."""

import json
import os
import threading
import time
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

import sqlalchemy as sa
from flask import Flask, request
from sqlalchemy.dialects.postgresql import insert

IS_FIXED = os.environ.get("FIXED") == "1"
MAIL_URL = urlsplit(os.environ["MAIL_URL"])
MAIL_TIMEOUT_SECONDS = 20
POLL_INTERVAL_SECONDS = 5

app = Flask(__name__)
engine = sa.create_engine(
    os.environ["DATABASE_URL"],
    isolation_level="AUTOCOMMIT",
    pool_size=2,
    max_overflow=0,
    use_native_hstore=False,
)
orders = sa.Table(
    "orders",
    sa.MetaData(),
    sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("email", sa.Text, nullable=False),
    sa.Column("receipt_sent_at", sa.DateTime(timezone=True)),
)


@app.post("/orders")
def create_order() -> tuple[dict[str, object], int]:
    """Store the order. A repeated order id changes nothing."""
    match request.get_json():
        case {"id": int(order_id), "email": str(email)}:
            statement = insert(orders).values(id=order_id, email=email)
        case _:
            return {"error": "expected an integer `id` and a string `email`"}, 400
    with engine.connect() as connection:
        connection.execute(statement.on_conflict_do_nothing())
    if not IS_FIXED:
        # BUG: the order is committed, and nothing retries this call if it fails.
        send_receipt(order_id, email)
    return {"id": order_id}, 201


def send_receipt(order_id: int, email: str) -> None:
    """Call the mail API, and raise an exception unless it responds with 2xx."""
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


def send_pending_receipts() -> None:
    """Send a batch of receipts, and mark each one after the mail API accepts it."""
    pending = sa.select(orders).where(orders.c.receipt_sent_at.is_(None))
    mark_sent = orders.update().values(receipt_sent_at=sa.func.now())
    with engine.connect() as connection:
        for order in connection.execute(pending.order_by(orders.c.id).limit(100)).all():
            send_receipt(order.id, order.email)
            connection.execute(mark_sent.where(orders.c.id == order.id))


def poll_receipts() -> None:
    """Send pending receipts until the process exits. No error stops the thread."""
    while True:
        try:
            send_pending_receipts()
        except Exception as error:  # noqa: BLE001
            app.logger.warning("cannot send the pending receipts: %s", error)
        time.sleep(POLL_INTERVAL_SECONDS)


if IS_FIXED:
    threading.Thread(target=poll_receipts, daemon=True).start()
