"""The torch loop behind the least BentoML that takes JPEG bytes."""

import io
import os
import threading

import bentoml
from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool

from benchmarks.speed.contenders import torch_loop

app = FastAPI()


@bentoml.service(traffic={"timeout": 600})
@bentoml.asgi_app(app)
class TorchService:
    def __init__(self):
        self._run, self._turn = torch_loop(os.environ["UNSKEW_BUNDLE"]), threading.Lock()

    @app.post("/v1/classify")
    async def classify(self, request: Request):
        await run_in_threadpool(self._classify, await request.body())

    def _classify(self, image):
        with self._turn:
            self._run([io.BytesIO(image)])
