"""A mock OpenAI-style server, and what a careless model might tell it about dogs and cats."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SCRIPT = {
    "What do the images show": {"subject": "animal", "picture": "snapshot"},
    "must not matter": {"attribute": "time", "phrases": ["at night", "in sunshine", "with a dog"]},
    "kinds of dog": {"name": "dog", "kinds": ["Poodle", "beagle", "poodles", "siamese cat", "labrador", "dog"]},
    "kinds of cat": {"name": "cat", "kinds": ["siamese cat", "tabby cat", "persian cat", "beagle"]},
}


def chat_reply(text, finish_reason="stop"):
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": finish_reason}
    return 200, json.dumps({"choices": [choice]})


def scripted(request, script=SCRIPT, dress="{}"):
    asked = request["messages"][-1]["content"]
    return chat_reply(dress.format(json.dumps(next(script[cue] for cue in script if cue in asked))))


@contextmanager
def chat_server(reply, models=()):
    """`reply` turns a request into a status and a body. Yields the address and the keys that were sent."""
    keys = set()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self._send(200, json.dumps({"data": [{"id": name} for name in models]}))

        def do_POST(self):
            keys.add(self.headers["Authorization"])
            self._send(*reply(json.loads(self.rfile.read(int(self.headers["Content-Length"])))))

        def _send(self, status, body):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Retry-After-Ms", "1")
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", keys
        finally:
            server.shutdown()
