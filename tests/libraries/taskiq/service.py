import asyncio

from orders import send_receipt, serve_orders
from taskiq import SimpleRetryMiddleware
from taskiq_redis import RedisStreamBroker

broker = RedisStreamBroker("redis://redis").with_middlewares(
    SimpleRetryMiddleware(default_retry_count=20)
)
send = broker.task(task_name="send", retry_on_error=True)(send_receipt)

if __name__ == "__main__":
    with asyncio.Runner() as runner:
        runner.run(broker.startup())
        serve_orders(lambda order_id: runner.run(send.kiq(order_id)))
