"""An OpenAI-compatible server on loopback whose answers a test decides."""

import contextlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def passcode(prompt):
    return re.search(r"The secret passcode is (\S+)\.", prompt)[1]


def reply(prompt, finish_reason="stop", prompt_tokens=None, **message):
    """A chat completion. The model has five characters a token, and a template of twenty."""
    usage = {"prompt_tokens": prompt_tokens or len(prompt) // 5 + 20, "completion_tokens": 4}
    return 200, {"choices": [{"message": message, "finish_reason": finish_reason}], "usage": usage}


def recall(prompt):
    return reply(prompt, content=f"It is {passcode(prompt)}.")


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextlib.contextmanager
def chat_server(answer=recall):
    """`answer(prompt)` gives a status and a body. The server has `.url` and `.requests` (path, headers, body)."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send(200, {"data": [{"id": "tiny"}]})

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append((self.path, self.headers, body))
            self.send(*answer(body.get("prompt") or body["messages"][-1]["content"]))

        def send(self, status, body):
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

        def log_message(self, *_):
            pass

    with _Server(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
