from huey import RedisHuey
from orders import send_receipt, serve_orders

huey = RedisHuey(host="redis")
send = huey.task(retries=20, retry_delay=600)(send_receipt)

if __name__ == "__main__":
    serve_orders(send)
