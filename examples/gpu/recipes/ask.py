"""usage: ask.py PORT SECONDS OUTPUT

The least benchmark: the same request again and again, and the tokens a second of the median one.
"""

import json
import statistics
import sys
import time
import urllib.request
from pathlib import Path

BODY = json.dumps({"prompt": "w1 w2", "max_tokens": 32}).encode()


def rate(port: str) -> float:
    """Send the request, and return its tokens a second."""
    started = time.monotonic()
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/v1/completions", BODY) as answer:
        return answer.read().count(b'"text"') / (time.monotonic() - started)


def main(port: str, seconds: str, output: str) -> None:
    """Measure, and write the figure."""
    end = time.monotonic() + float(seconds)
    rates = [rate(port)]
    print("the server answers", flush=True)
    while time.monotonic() < end:
        rates.append(rate(port))
    Path(output).write_text(json.dumps({"output_throughput": statistics.median(rates)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
