"""Makes the topic `orders`, and fills it with three hours of traffic that end now: python3 morning.py HOST:PORT

A sale began an hour ago. A few resellers place many of the orders.
"""

import json
import random
import sys
import time
from collections.abc import Iterator

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

TOPIC = "orders"
PARTITIONS = 6
MORNING_SECONDS = 3 * 3600
SALE_AT = 2 * 3600
SALE_HALF_LIFE = 4
QUIET_RATE = 4
SALE_RATE = 500
RESELLERS = 5
RESELLERS_SHARE = 0.1
CUSTOMERS = 5000


def order_times(draw: random.Random) -> Iterator[float]:
    """Seconds from the start of the morning."""
    at = 0.0
    while at < MORNING_SECONDS:
        yield at
        rush = SALE_RATE * 0.5 ** ((at - SALE_AT) / SALE_HALF_LIFE) if at >= SALE_AT else 0
        at += draw.expovariate(QUIET_RATE + rush)


def main() -> None:
    cluster: dict[str, str | int | float | bool] = {"bootstrap.servers": sys.argv[1]}
    admin = AdminClient(cluster)
    admin.create_topics([NewTopic(TOPIC, PARTITIONS)])[TOPIC].result()
    producer = Producer({**cluster, "partitioner": "murmur2_random"})
    draw = random.Random(1)
    began = time.time() - MORNING_SECONDS
    times = list(order_times(draw))
    for number, at in enumerate(times, start=1):
        customer = f"c{draw.randrange(RESELLERS if draw.random() < RESELLERS_SHARE else CUSTOMERS)}"
        items = [f"sku-{draw.randrange(300)}" for _ in range(draw.randint(1, 4))]
        order = {"orderId": f"ord-{number}", "customer": customer, "items": items}
        producer.produce(TOPIC, json.dumps(order), key=customer, timestamp=int((began + at) * 1000))
    if producer.flush(30) > 0:
        sys.exit("the broker did not take all the orders")
    print(f"Wrote {len(times):,} orders to {TOPIC}")


if __name__ == "__main__":
    main()
