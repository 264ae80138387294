"""The scheduler on a real graph. Holding its threads makes a backlog, so that no test depends on timing."""

import asyncio
import threading
from contextlib import contextmanager

import numpy as np
import pytest

from rig import tiny
from tests.service.calls import PHOTO
from unskew.bundle import Bundle
from unskew.labels import Reading
from unskew.output import Output
from unskew.predictor import Predictor
from unskew.runtime.batcher import GPU_BATCH_SIZES
from unskew_service.inference.runner import Runner, Scheduler
from unskew_service.limits import BusyError
from unskew_service.settings import ServiceSettings

WAIT = 60


class Watched(Predictor):
    """Notes each run's size and width, and fails on the images that `breaks` picks."""

    def __init__(self, folder, cores, batch_size=1):
        super().__init__(Bundle.open(folder), "cpu", cores)
        self.image_encoder.batch_size = batch_size
        self.runs, self.breaks = [], lambda pixels: False

    def predict(self, pixels, *, wide=False, exact=False):
        self.runs.append((len(pixels), wide))
        if any(map(self.breaks, pixels)):
            raise RuntimeError("the graph gave NaN")
        return super().predict(pixels, wide=wide, exact=exact)

    def pixels(self, count):
        return [self.preprocessing.load(tiny.noise_image(seed)) for seed in range(count)]


@contextmanager
def holding(scheduler):
    started, release = threading.Event(), threading.Event()
    scheduler.run_alone(lambda wide: started.set() or release.wait(WAIT))
    assert started.wait(WAIT)
    yield
    release.set()


def run_backlog(predictor, pixels):
    scheduler = Scheduler(predictor.image_encoder)
    with holding(scheduler):
        futures = [scheduler.predict(each, [predictor]) for each in pixels]
    scheduler.close()
    return futures


def test_on_a_gpu_what_waited_goes_as_one_batch_and_scores_as_alone(projecting_bundle):
    predictor = Watched(projecting_bundle, cores=2, batch_size=GPU_BATCH_SIZES[-1])
    pixels = predictor.pixels(70)
    futures = run_backlog(predictor, pixels)
    assert [size for size, _ in predictor.runs] == [64, 6]
    for each, future in zip(pixels, futures, strict=True):
        assert future.result()[0].prediction.scores == pytest.approx(
            predictor.predict([each])[0].prediction.scores, abs=2e-3
        )
    assert np.ptp([future.result()[0].prediction.scores["circle"] for future in futures]) > 0.05


def test_an_image_that_breaks_a_batch_fails_alone(projecting_bundle):
    predictor = Watched(projecting_bundle, cores=1, batch_size=GPU_BATCH_SIZES[-1])
    pixels = predictor.pixels(5)
    predictor.breaks = lambda each: each is pixels[2]
    assert [bool(future.exception()) for future in run_backlog(predictor, pixels)] == [False, False, True, False, False]


@pytest.mark.parametrize(("backlog", "wide"), [(1, True), (2, False), (9, False)])
def test_on_a_cpu_a_lone_image_runs_wide_and_a_backlog_side_by_side(tiny_bundle, backlog, wide):
    predictor = Watched(tiny_bundle, cores=3)
    pixels = predictor.pixels(backlog)
    futures = run_backlog(predictor, pixels)
    assert predictor.runs[0] == (1, wide)
    assert [future.result()[0].prediction for future in futures] == [
        each.prediction for each in predictor.predict(pixels)
    ]


def test_on_many_cores_no_work_waits_behind_a_wide_run(tiny_bundle):
    scheduler, all_running = Scheduler(Watched(tiny_bundle, cores=32).image_encoder), threading.Barrier(16)
    futures = [scheduler.run_alone(lambda wide: (all_running.wait(WAIT), wide)[1]) for _ in range(16)]
    scheduler.close()
    assert sum(future.result() for future in futures) == 1


def test_images_for_different_tasks_share_a_batch(projecting_bundle, fit_tiny):
    first = Watched(projecting_bundle, cores=1, batch_size=GPU_BATCH_SIZES[-1])
    other = Bundle.open(fit_tiny("--precision", "fp16", task="name: pets\nclasses: [cat, dog, eel]"))
    second, scheduler = Predictor(other, "cpu", 1, peers=[first]), Scheduler(first.image_encoder)
    pixels, asked = first.pixels(3), [[second], [first], [second, first]]
    with holding(scheduler):
        futures = list(map(scheduler.predict, pixels, asked))
    scheduler.close()
    assert first.runs == []
    for each, some, future in zip(pixels, asked, futures, strict=True):
        alone = [Predictor(predictor.bundle, "cpu").predict([each])[0].prediction.scores for predictor in some]
        assert [answer.prediction.scores for answer in future.result()] == [pytest.approx(s, abs=2e-3) for s in alone]


def test_a_backlog_uses_every_core_at_once(tiny_bundle):
    scheduler, all_running = Scheduler(Watched(tiny_bundle, cores=3).image_encoder), threading.Barrier(3)
    with holding(scheduler):
        futures = [scheduler.run_alone(lambda wide: all_running.wait(WAIT)) for _ in range(3)]
    scheduler.close()
    assert sorted(future.result() for future in futures) == [0, 1, 2]


def test_explanations_and_classifications_take_turns(tiny_bundle):
    predictor, order = Watched(tiny_bundle, cores=1), []
    scheduler = Scheduler(predictor.image_encoder)
    with holding(scheduler):
        for _ in range(5):
            scheduler.run_alone(lambda wide: order.append("e"))
        for pixels in predictor.pixels(3):
            scheduler.predict(pixels, [predictor]).add_done_callback(lambda _: order.append("c"))
    scheduler.close()
    assert "".join(order) == "cececeee"


def test_cancelled_work_is_skipped(tiny_bundle):
    predictor = Watched(tiny_bundle, cores=1)
    scheduler = Scheduler(predictor.image_encoder)
    with holding(scheduler):
        dropped, kept = (scheduler.predict(each, [predictor]) for each in predictor.pixels(2))
        dropped.cancel()
    scheduler.close()
    assert kept.result()[0].prediction.label
    assert len(predictor.runs) == 1


def test_explanations_get_only_a_part_of_the_queue(tiny_bundle):
    predictor = Watched(tiny_bundle, cores=1)
    runner, head = Runner(predictor, ServiceSettings(queue_depth=8)), predictor.bundle.main.head

    async def read(embedding):
        return Reading(Output(head))

    async def flood():
        explanations = [runner.explain(PHOTO, predictor, read, None, paint=False) for _ in range(5)]
        return await asyncio.gather(*explanations, runner.answer(PHOTO, [predictor]), return_exceptions=True)

    refused = [isinstance(each, BusyError) for each in asyncio.run(flood())]
    runner.close()
    assert refused == [False, False, True, True, True, False]


def test_health_fails_for_a_broken_device_or_a_dead_thread_but_not_for_one_image(tiny_bundle):
    predictor = Watched(tiny_bundle, cores=1)
    runner = Runner(predictor, ServiceSettings())
    for breaks, healthy in ((np.any, True), (lambda pixels: True, False)):
        predictor.breaks = breaks
        with pytest.raises(RuntimeError):
            asyncio.run(runner.answer(PHOTO, [predictor]))
        assert asyncio.run(runner.is_healthy()) is healthy
    predictor.breaks = lambda pixels: False
    assert asyncio.run(runner.is_healthy())
    runner.close()
    assert not asyncio.run(runner.is_healthy())
