import os

from dbos import DBOS
from orders import send_receipt, serve_orders

send = DBOS.step(retries_allowed=True, max_attempts=20)(send_receipt)


@DBOS.workflow()
def process_order(order_id):
    send(order_id)


if __name__ == "__main__":
    DBOS(config={"name": "shop", "system_database_url": os.environ["DATABASE_URL"]})
    DBOS.launch()
    serve_orders(lambda order_id: DBOS.start_workflow(process_order, order_id))
