"""usage: ask.py URL OUTPUT

The least benchmark of llama-server: the same request a few times, and the tokens a second that came back.
"""

import json
import sys
import time
import urllib.request
from pathlib import Path

REQUESTS = 2
# llama.cpp gains nothing from batching a much shorter prompt, and `trial` would then plant no slowdown.
BODY = {"prompt": "Count the words of this line. " * 8, "n_predict": 2, "ignore_eos": True, "temperature": 0}


def ask(url: str) -> int:
    """Send the request, and return how many tokens came back."""
    request = urllib.request.Request(url, json.dumps(BODY).encode(), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request) as answer:
        return int(json.load(answer)["tokens_predicted"])


def main(url: str, output: str) -> None:
    """Warm the server up, measure, and write the figure."""
    ask(url)
    started = time.monotonic()
    tokens = sum(ask(url) for _ in range(REQUESTS))
    Path(output).write_text(json.dumps({"output_throughput": tokens / (time.monotonic() - started)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
