"""The limit for any Python consumer: `consume()`, and nothing else but a line at the first and last event."""

import sys

from confluent_kafka import Consumer

if __name__ == "__main__":
    bootstrap, topic, group, events = sys.argv[1:]
    settings = {"auto.offset.reset": "earliest", "enable.auto.commit": False, "fetch.queue.backoff.ms": 5}
    consumer = Consumer({"bootstrap.servers": bootstrap, "group.id": group, **settings})
    consumer.subscribe([topic])
    read = 0
    while read < int(events):
        batch = len(consumer.consume(2000, 0.02))
        if batch and not read:
            print("bench_0_", flush=True)
        read += batch
    print("bench_1_", flush=True)
    sys.stdin.read()
