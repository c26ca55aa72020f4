"""Forwards status updates from an SQS FIFO queue to a tracking API."""

import logging
import os
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

import boto3

IS_FIXED = os.environ.get("FIXED") == "1"
QUEUE_URL = os.environ["QUEUE_URL"]
TRACKING_URL = urlsplit(os.environ["TRACKING_URL"])
TRACKING_TIMEOUT_SECONDS = 10

logger = logging.getLogger(__name__)
sqs = boto3.client("sqs")


def post_update(message_id: str, body: str) -> None:
    """Call the tracking API, and raise an exception unless it responds with 2xx."""
    headers = {"Content-Type": "application/json", "Idempotency-Key": message_id}
    tracking = HTTPConnection(TRACKING_URL.netloc, timeout=TRACKING_TIMEOUT_SECONDS)
    with closing(tracking):
        tracking.request("POST", TRACKING_URL.path, body.encode(), headers)
        response = tracking.getresponse()
        response.read()
    if not 200 <= response.status < 300:
        raise HTTPException(f"status {response.status}")


def process_batch() -> None:
    """Receive up to 10 messages, and delete each one after the tracking API accepts it.

    An SQS error that outlasts boto3's retries ends the process, which is restarted.
    """
    response = sqs.receive_message(
        QueueUrl=QUEUE_URL, MaxNumberOfMessages=10, WaitTimeSeconds=20
    )
    for message in response.get("Messages", []):
        try:
            post_update(message["MessageId"], message["Body"])
        except (OSError, HTTPException) as error:
            logger.warning("cannot post message %s: %s", message["MessageId"], error)
            if IS_FIXED:
                break
            # BUG: the next message may be in the same group, and overtakes this one.
            continue
        sqs.delete_message(QueueUrl=QUEUE_URL, ReceiptHandle=message["ReceiptHandle"])


if __name__ == "__main__":
    while True:
        process_batch()
