"""Sends the status updates of one order in one batch."""

import json
import os
import sys

import boto3

ORDER_ID = 1
STATUSES = ("shipped", "delivered")


def send_updates() -> None:
    entries = [
        {
            "Id": status,
            "MessageBody": json.dumps({"order": ORDER_ID, "status": status}),
            "MessageGroupId": f"order-{ORDER_ID}",
            "MessageDeduplicationId": f"order-{ORDER_ID}-{status}",
        }
        for status in STATUSES
    ]
    response = boto3.client("sqs").send_message_batch(
        QueueUrl=os.environ["QUEUE_URL"], Entries=entries
    )
    if failures := response.get("Failed"):
        sys.exit(f"SendMessageBatch failed for these entries: {failures}")


if __name__ == "__main__":
    send_updates()
