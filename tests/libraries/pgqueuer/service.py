import asyncio
from contextlib import asynccontextmanager

import asyncpg
from orders import send_receipt, serve_orders
from pgqueuer import AsyncpgDriver, DatabaseRetryEntrypointExecutor, PgQueuer, Queries


def create_executor(parameters):
    return DatabaseRetryEntrypointExecutor(parameters, max_attempts=100)


@asynccontextmanager
async def create_worker():
    worker = PgQueuer(AsyncpgDriver(await asyncpg.connect()))

    @worker.entrypoint("send", executor_factory=create_executor)
    async def send(job):
        await asyncio.to_thread(send_receipt, int(job.payload))

    yield worker


async def enqueue(order_id):
    connection = await asyncpg.connect()
    await Queries(AsyncpgDriver(connection)).enqueue("send", str(order_id).encode())
    await connection.close()


if __name__ == "__main__":
    serve_orders(lambda order_id: asyncio.run(enqueue(order_id)))
