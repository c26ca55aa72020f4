from orders import send_receipt, serve_orders
from redis import Redis
from rq import Queue, Retry

queue = Queue(connection=Redis("redis"))
retry = Retry(max=20, interval=600)
serve_orders(lambda order_id: queue.enqueue(send_receipt, order_id, retry=retry))
