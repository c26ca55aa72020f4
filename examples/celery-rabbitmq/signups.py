"""A sign-up API, and the Celery task that sends a welcome mail to each user."""

import json
import logging
import os
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from celery import Celery, Task
from celery.exceptions import Reject
from kombu.exceptions import OperationalError

IS_FIXED = os.environ.get("FIXED") == "1"
MAIL_URL = urlsplit(os.environ["MAIL_URL"])
MAIL_TIMEOUT_SECONDS = 20
RETRY_DELAY_SECONDS = 180

logger = logging.getLogger(__name__)
app = Celery("signups", broker=os.environ["BROKER_URL"])
app.conf.update(
    broker_connection_max_retries=None,
    broker_transport_options={"confirm_publish": True},
    # BUG: with Celery's default, False, the broker deletes a message before its task runs.
    task_acks_late=IS_FIXED,
    task_reject_on_worker_lost=IS_FIXED,
    worker_enable_remote_control=False,
)


def call_mail_api(path: str, user_id: int, email: str) -> None:
    """Post the user to `path`, and raise an exception unless the status is 2xx."""
    body = json.dumps({"user": user_id, "email": email}).encode()
    headers = {
        "Content-Type": "application/json",
        "Idempotency-Key": f"{path}/{user_id}",
    }
    with closing(HTTPConnection(MAIL_URL.netloc, timeout=MAIL_TIMEOUT_SECONDS)) as mail:
        mail.request("POST", path, body, headers)
        response = mail.getresponse()
        response.read()
    if not 200 <= response.status < 300:
        raise HTTPException(f"status {response.status} from {path} for user {user_id}")


@app.task(name="send_welcome", bind=True, max_retries=None)
def send_welcome(task: Task, user_id: int, email: str) -> None:
    """Create the contact and send the mail. Retry until the mail API accepts both."""
    try:
        call_mail_api("/contacts", user_id, email)
        call_mail_api("/welcomes", user_id, email)
    except (OSError, HTTPException) as error:
        try:
            task.retry(exc=error, countdown=RETRY_DELAY_SECONDS)
        except Reject as rejection:
            # `retry` could not publish the next attempt, and would discard this message.
            raise Reject(rejection.reason, requeue=True) from rejection


class SignupHandler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(self.handle_signup(body))
        self.send_header("Content-Length", "0")
        self.end_headers()

    def handle_signup(self, body: bytes) -> HTTPStatus:
        if self.path != "/signups":
            return HTTPStatus.NOT_FOUND
        try:
            user = json.loads(body)
            user_id, email = int(user["id"]), str(user["email"])
        except (KeyError, TypeError, ValueError):
            return HTTPStatus.BAD_REQUEST
        try:
            send_welcome.delay(user_id, email)
        except OperationalError as error:
            logger.warning("cannot enqueue the mail for user %d: %s", user_id, error)
            return HTTPStatus.SERVICE_UNAVAILABLE
        return HTTPStatus.ACCEPTED


if __name__ == "__main__":
    address = ("127.0.0.1", int(os.environ["PORT"]))
    ThreadingHTTPServer(address, SignupHandler).serve_forever()
