"""A server on loopback that streams completions as OpenAI's and SGLang's APIs do, and spoils every third request."""

import contextlib
import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FAULTS = {
    "refuses": "answers 400, in vLLM's words for a prompt that is too long",
    "hangs-up": "closes the connection after two tokens",
    "stops-short": "ends the stream after two tokens, with no reason and no usage",
    "aborts": "ends the stream after two tokens with finish_reason abort, and counts them",
    "says-nothing": "streams no event",
    "generates-nothing": "streams one empty choice, and counts no token",
}
_TOO_LONG = "This model's maximum context length is 16384 tokens. However, you requested 90000 tokens."


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        if self.path == "/v1/models":
            self.answer(200, {"data": [{"id": "tiny"}]})
        elif self.path in ("/health", "/model_info", "/server_info"):  # What SGLang's router asks of a worker.
            self.answer(200, {"model_path": "tiny", "served_model_name": "tiny", "dp_size": 1})
        else:
            self.answer(404, {})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        if not self.path.endswith(("/completions", "/generate")):
            self.answer(404, {})
            return
        self.server.requests.append(body)
        fault = self.server.fault if next(self.server.numbers) % 3 == 0 else None
        if fault == "refuses":
            self.answer(400, {"error": {"message": _TOO_LONG, "type": "BadRequestError", "code": 400}})
        else:
            self.stream(body, fault)

    def stream(self, body, fault):
        asked = body.get("max_completion_tokens") or body.get("max_tokens") or body["sampling_params"]["max_new_tokens"]
        short = {"hangs-up": 2, "stops-short": 2, "aborts": 2, "says-nothing": 0, "generates-nothing": 0}
        tokens = short.get(fault, asked)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.texts = []
        for _ in range(tokens):
            self.choice(" the")
        if fault == "hangs-up":
            self.close_connection = True
            return
        if fault not in ("stops-short", "says-nothing"):
            self.choice("", {"aborts": "abort", "generates-nothing": "stop"}.get(fault, "length"))
            if body.get("stream_options", {}).get("include_usage"):
                usage = {"prompt_tokens": 32, "completion_tokens": tokens, "total_tokens": 32 + tokens}
                self.event(choices=[], usage=usage)
            self.chunk(b"data: [DONE]\n\n")
        self.chunk(b"")

    def choice(self, text, finish_reason=None):
        if self.path == "/generate":
            self.texts += [text] if text else []
            self.event(text="".join(self.texts), meta_info={"completion_tokens": len(self.texts)})
            return
        content = {"delta": {"content": text}} if "chat" in self.path else {"text": text}
        self.event(choices=[{"index": 0, "finish_reason": finish_reason, **content}])

    def event(self, **fields):
        kind = "chat.completion.chunk" if "chat" in self.path else "text_completion"
        self.chunk(f"data: {json.dumps({'object': kind, 'model': 'tiny', **fields})}\n\n".encode())

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def answer(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def streaming_server(fault=None):
    """`fault` is one of FAULTS. The server has `.url`, and `.requests` with each request's body."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.fault, server.numbers, server.requests = fault, itertools.count(1), []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
