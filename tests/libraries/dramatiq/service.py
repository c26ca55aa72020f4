import dramatiq
from dramatiq.brokers.redis import RedisBroker
from orders import send_receipt, serve_orders

dramatiq.set_broker(RedisBroker(host="redis"))
send = dramatiq.actor(send_receipt)

if __name__ == "__main__":
    serve_orders(send.send)
