"""usage: server.py MODEL PORT DEVICE [warm]

An OpenAI-style server for the tiny model: /v1/completions, streamed, one token of one request at a time.
"""

import json
import sys
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch
from safetensors.torch import load_file
from tiny_kernels import rms_norm

MODEL, PORT, DEVICE = sys.argv[1:4]
WEIGHTS = load_file(f"{MODEL}/model.safetensors", device=DEVICE)
TURN = threading.Lock()


def next_token(tokens: list[int], cache: dict) -> int:
    """Feed tokens to the model, add their keys and values to the cache, and return the likeliest next one."""
    state = WEIGHTS["embedding"][tokens]
    for layer, (attention, up, down) in enumerate(zip(WEIGHTS["qkv"], WEIGHTS["up"], WEIGHTS["down"], strict=True)):
        queries, new = (rms_norm(state) @ attention).tensor_split([state.shape[1]], dim=1)
        cache[layer] = torch.cat([cache.get(layer, new[:0]), new])
        keys, values = cache[layer].chunk(2, dim=1)
        attend = torch.nn.functional.scaled_dot_product_attention
        state = state + attend(queries, keys, values, is_causal=len(tokens) > 1)
        state = state + (rms_norm(state) @ up).relu() @ down
    return int((rms_norm(state)[-1] @ WEIGHTS["head"]).argmax())


def generate(prompt: str, count: int) -> Iterator[int]:
    """Yield the answer's tokens. Token N is the word `wN`."""
    tokens = [int(word[1:]) for word in prompt.split()]
    cache: dict = {}
    for _ in range(count):
        with TURN:
            tokens = [next_token(tokens, cache)]
        yield tokens[0]


class Handler(BaseHTTPRequestHandler):
    """Answers any GET as a test of health, and any POST as a completion."""

    def do_GET(self) -> None:
        """Say that the model is loaded."""
        self.send_response(200)
        self.end_headers()

    def do_POST(self) -> None:
        """Stream a completion."""
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for count, token in enumerate(generate(request["prompt"], request["max_tokens"]), 1):
            event = {"choices": [{"index": 0, "text": f" w{token}"}], "usage": {"completion_tokens": count}}
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")


if __name__ == "__main__":
    print("the weights are on", WEIGHTS["head"].device, flush=True)
    if "warm" in sys.argv[4:]:
        print("warmed up with", list(generate("w1 w2", 16)), flush=True)
    ThreadingHTTPServer.request_queue_size = 64
    ThreadingHTTPServer(("127.0.0.1", int(PORT)), Handler).serve_forever()
