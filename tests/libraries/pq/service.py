import os
import sys
from contextlib import closing

from orders import send_receipt, serve_orders
from pq import PQ
from psycopg2 import connect

DATABASE_URL = os.environ["DATABASE_URL"]


def enqueue(order_id):
    with closing(connect(DATABASE_URL)) as connection:
        PQ(connection)["receipts"].put({"order": order_id})


if sys.argv[1] == "install":
    PQ(connect(DATABASE_URL)).create()
elif sys.argv[1] == "api":
    serve_orders(enqueue)
else:
    queue = PQ(connect(DATABASE_URL))["receipts"]
    while True:
        with queue:
            if job := queue.get():
                send_receipt(job.data["order"])
