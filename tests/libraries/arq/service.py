import asyncio
from http.client import HTTPException

from arq import Retry, create_pool
from arq.connections import RedisSettings
from orders import send_receipt, serve_orders


async def send(context, order_id):
    try:
        await asyncio.to_thread(send_receipt, order_id)
    except (OSError, HTTPException) as error:
        raise Retry(defer=600) from error


class WorkerSettings:
    functions = (send,)
    redis_settings = RedisSettings("redis")
    max_tries = 20


async def enqueue(order_id):
    pool = await create_pool(WorkerSettings.redis_settings)
    job = await pool.enqueue_job("send", order_id)
    await pool.aclose()
    if job is None:
        raise RuntimeError(f"The job of order {order_id} was not enqueued.")


if __name__ == "__main__":
    serve_orders(lambda order_id: asyncio.run(enqueue(order_id)))
