"""Holding each contender in a process of its own, loaded and idle between its turns."""

import http.client
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager

import psutil

_run = None


def _load(contender, *arguments):
    global _run
    _run = contender(*arguments)


def _timed(files):
    started = time.perf_counter()
    embeddings = _run(files)
    return time.perf_counter() - started, embeddings, psutil.Process().memory_info().rss


def new_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


@contextmanager
def in_process(contender, *arguments):
    """Yield a function from files to seconds, embeddings and resident bytes."""
    with new_process() as process:
        process.submit(_load, contender, *arguments).result()
        yield lambda files: process.submit(_timed, files).result()


def over_http(url, images, clients):
    """The seconds for all images and for each. Plain `http.client`, since the load shares the server's cores."""
    waiting = iter(images)

    def client(_):
        connection, latencies = http.client.HTTPConnection(url.removeprefix("http://")), []
        for image in waiting:
            sent = time.perf_counter()
            connection.request("POST", "/v1/classify", image, {"Content-Type": "image/jpeg"})
            reply = connection.getresponse()
            body = reply.read()
            assert reply.status == 200, body
            latencies.append(time.perf_counter() - sent)
        connection.close()
        return latencies

    started = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        latencies = [each for own in pool.map(client, range(clients)) for each in own]
    return time.perf_counter() - started, latencies
