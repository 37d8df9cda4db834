"""A service that knows nothing of lagbench. It ships each order, and drops one whose call fails."""

import contextlib
import json
import sys
import urllib.error
import urllib.parse
import urllib.request

from confluent_kafka import Consumer

brokers, topic, api = sys.argv[1:]
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# It never leaves its group, and lagbench waits for its session to end.
group = {"group.id": topic, "session.timeout.ms": 6000, "heartbeat.interval.ms": 500}
consumer = Consumer(group | {"bootstrap.servers": brokers, "auto.commit.interval.ms": 100})
consumer.subscribe([topic])
while True:
    message = consumer.poll(0.1)
    if message is not None and not message.error():
        order = urllib.parse.quote(json.loads(message.value())["id"])
        with contextlib.suppress(urllib.error.HTTPError):
            direct.open(f"{api}/orders/{order}/ship", data=b"{}").close()
