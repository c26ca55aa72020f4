import os

import procrastinate
from orders import send_receipt, serve_orders

connector = procrastinate.PsycopgConnector(
    conninfo=os.environ["DATABASE_URL"], min_size=1
)
app = procrastinate.App(connector=connector)
send = app.task(name="send", retry=procrastinate.RetryStrategy(wait=60))(send_receipt)


@app.periodic(cron="*/10 * * * *")
@app.task(name="retry_stalled_jobs", queueing_lock="retry_stalled_jobs")
async def retry_stalled_jobs(timestamp):
    for job in await app.job_manager.get_stalled_jobs():
        await app.job_manager.retry_job(job)


if __name__ == "__main__":
    with app.open():
        serve_orders(lambda order_id: send.defer(order_id=order_id))
