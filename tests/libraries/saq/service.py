import asyncio

from orders import send_receipt, serve_orders
from saq import Queue

URL = "redis://redis"


async def send(context, *, order_id):
    await asyncio.to_thread(send_receipt, order_id)


settings = {"queue": Queue.from_url(URL), "functions": [send]}


async def enqueue(order_id):
    queue = Queue.from_url(URL)
    job = await queue.enqueue("send", order_id=order_id, retries=20, retry_delay=600)
    await queue.disconnect()
    if job is None:
        raise RuntimeError(f"The job of order {order_id} was not enqueued.")


if __name__ == "__main__":
    serve_orders(lambda order_id: asyncio.run(enqueue(order_id)))
