"""A mock OpenAI-style server, and what a careless model might tell it about dogs and cats."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SCRIPT = {
    "What is pictured": "animal",
    "Labels:": "dog, cat",
    "irrelevant thing": "lighting",
    "photo caption": "a snapshot of a {class} sitting {attribute}.",
    "kinds of dog": "1. Poodle\n2. Beagle\n3. Poodles\n4. Siamese cat\n5. Labrador retriever\n6. dog",
    "kinds of cat": "Sure! Kinds: siamese cat, tabby cat, persian cat, beagle",
    "surroundings is dog": "in a park, on a street, with a dog, with a poodle",
    "surroundings is cat": "on a sofa, in a kitchen, in a park",
    "phrases for its": "at night, in sunshine",
}


def chat_reply(text):
    return 200, json.dumps({"choices": [{"message": {"role": "assistant", "content": text}}]})


def scripted(asked):
    return chat_reply(next(SCRIPT[cue] for cue in SCRIPT if cue in asked))


@contextmanager
def chat_server(reply):
    """`reply` turns the last question into a status and a body. Yields the address and the keys that were sent."""
    keys = set()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            keys.add(self.headers["Authorization"])
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, body = reply(request["messages"][-1]["content"])
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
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
