"""A producer and a consumer of an SQS queue on boto3."""

import json
import os
import sys
import time

import boto3

RETRY_DELAY_SECONDS = 1

# Explicit credentials keep boto3 from querying the instance metadata service.
sqs = boto3.client(
    "sqs",
    endpoint_url=os.environ["SQS_URL"],
    region_name="us-east-1",
    aws_access_key_id="test",
    aws_secret_access_key="test",
)


def get_queue_url() -> str:
    return str(sqs.get_queue_url(QueueName="orders")["QueueUrl"])


def produce_orders() -> None:
    """Sends one batch, and resends the entries that failed through a server error."""
    queue_url = get_queue_url()
    attributes = {"source": {"DataType": "String", "StringValue": "test"}}
    entries = [
        {
            "Id": str(order_id),
            "MessageBody": f'{{"id":{order_id}}}',
            "MessageAttributes": attributes,
        }
        for order_id in range(1, 4)
    ]
    while True:
        response = sqs.send_message_batch(QueueUrl=queue_url, Entries=entries)
        failures = response.get("Failed")
        if not failures:
            return
        if any(failure["SenderFault"] for failure in failures):
            sys.exit(f"SendMessageBatch rejected these entries: {failures}")
        failed_ids = {failure["Id"] for failure in failures}
        entries = [entry for entry in entries if entry["Id"] in failed_ids]
        time.sleep(RETRY_DELAY_SECONDS)


def consume_orders() -> None:
    queue_url = get_queue_url()
    while True:
        messages = sqs.receive_message(
            QueueUrl=queue_url,
            MaxNumberOfMessages=10,
            MessageAttributeNames=["All"],
            WaitTimeSeconds=20,
        ).get("Messages")
        if not messages:
            continue
        for message in messages:
            if message["MessageAttributes"]["source"]["StringValue"] != "test":
                sys.exit(f"expected the attribute source=test in {message}")
            print(f"consumed {json.loads(message['Body'])['id']}", flush=True)
        entries = [
            {"Id": str(index), "ReceiptHandle": message["ReceiptHandle"]}
            for index, message in enumerate(messages)
        ]
        response = sqs.delete_message_batch(QueueUrl=queue_url, Entries=entries)
        # A message that was not deleted is delivered again after its visibility timeout.
        for failure in response.get("Failed", []):
            print(f"delete failed: {failure}", file=sys.stderr)


def main() -> None:
    match sys.argv[1:]:
        case ["produce"]:
            produce_orders()
        case ["consume"]:
            consume_orders()
        case _:
            print("usage: sqs.py produce | consume", file=sys.stderr)
            sys.exit(2)


if __name__ == "__main__":
    main()
