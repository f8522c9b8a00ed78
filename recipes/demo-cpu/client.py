"""Sends completions through the router and checks each answer. Usage: client.py PORT CONCURRENCY OUTPUT"""

import http.client
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

REQUESTS = 200


class Choice(msgspec.Struct):
    text: str


class Completion(msgspec.Struct):
    id: str
    choices: list[Choice]


def ask(number: int) -> tuple[str, float]:
    """Which server answered, and after how many seconds."""
    started = time.perf_counter()
    connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=30)
    body = msgspec.json.encode({"model": "demo", "prompt": f"this is request {number}"})
    connection.request("POST", "/v1/completions", body, {"Content-Type": "application/json"})
    completion = msgspec.json.decode(connection.getresponse().read(), type=Completion)
    connection.close()
    if completion.choices[0].text != f"{number} request is this":
        sys.exit(f"request {number} got another's answer: {completion}")
    return completion.id, time.perf_counter() - started


began = time.perf_counter()
with ThreadPoolExecutor(int(sys.argv[2])) as pool:
    servers, seconds = zip(*pool.map(ask, range(REQUESTS)), strict=True)
metrics = {
    "completed": len(seconds),
    "failed": REQUESTS - len(seconds),
    "servers_used": len(set(servers)),
    "request_throughput": round(REQUESTS / (time.perf_counter() - began), 1),
    "median_e2el_ms": round(statistics.median(seconds) * 1000, 2),
}
Path(sys.argv[3]).write_bytes(msgspec.json.encode(metrics))
print(metrics)
if metrics["servers_used"] != 2:
    sys.exit("the router did not use both servers")
