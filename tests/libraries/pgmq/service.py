import sys
import time

from orders import send_receipt, serve_orders
from pgmq import PGMQueue, install_pgmq_from_sql

if sys.argv[1] == "install":
    install_pgmq_from_sql()
queue = PGMQueue(init_extension=False)

if sys.argv[1] == "install":
    queue.create_queue("receipts")
    queue.close()
elif sys.argv[1] == "api":
    serve_orders(lambda order_id: queue.send("receipts", {"order": order_id}))
else:
    while True:
        if message := queue.read("receipts", vt=30):
            send_receipt(message.message["order"])
            queue.archive("receipts", message.msg_id)
        else:
            time.sleep(1)
