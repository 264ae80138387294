import asyncio
import json
from contextlib import closing, contextmanager

from PIL import Image

from rig import tiny
from tests.service.calls import PHOTO, Upload, b64, refusal
from unskew.bundle import Bundle
from unskew.data import images
from unskew.predictor import Predictor
from unskew.support.parallel import cpu_count
from unskew_service.inference.runner import Runner
from unskew_service.limits import MIB
from unskew_service.settings import ServiceSettings


@contextmanager
def held(server, count, **options):
    uploads = [Upload(server, **options) for _ in range(count)]
    try:
        assert [upload.first_status for upload in uploads] == [100] * count
        yield uploads
    finally:
        for upload in uploads:
            upload.hang_up()


def test_a_declared_length_over_the_limit_is_refused_before_the_body_is_sent(server):
    assert Upload(server, length=89 * MIB).first_status == 413
    assert Upload(server, "/v1/feedback", length=5 * MIB).first_status == 413


def test_a_chunked_body_is_cut_off_at_the_limit(server):
    reply = server.client.post("/v1/classify", content=(bytes(MIB) for _ in range(90)))
    assert "88 MiB" in refusal(reply, 413)


def test_a_small_body_cannot_unfold_into_a_huge_one(server):
    assert "values" in refusal(server.client.post("/v1/classify", json={"image": b64(), "labels": [[]] * 60_000}), 413)
    bomb = tiny.encoded(Image.new("1", (13_000, 13_000)), "PNG")
    assert "megapixels" in refusal(server.client.post("/v1/classify", content=bomb), 413)


def test_a_108_megapixel_photo_is_answered(server):
    photo = tiny.encoded(Image.linear_gradient("L").resize((12_000, 9_000), Image.Resampling.NEAREST))
    assert server.client.post("/v1/explain", content=photo).json()["box"] == [1_412, 0, 10_447, 9_000]


@contextmanager
def filling_the_queue(server, host):
    """Four whole requests, each of which waits for its image."""
    body, fetches = json.dumps({"image": f"http://{host.address}/held"}).encode(), len(host.asked)
    host.released.clear()
    with held(server, 4, length=len(body)) as uploads:
        for upload in uploads:
            upload.send(body)
        server.wait_for(lambda: len(host.asked) == fetches + 4)
        yield uploads


def test_past_the_queue_depth_comes_429_while_probes_and_admitted_requests_go_on(guarded, picture_host):
    with filling_the_queue(guarded, picture_host) as uploads:
        reply = guarded.client.post("/v1/classify", content=PHOTO)
        assert "retry" in refusal(reply, 429)
        assert reply.headers["retry-after"] == "1"
        assert refusal(guarded.client.post("/v1/embeddings", json={}), 429)["type"] == "rate_limit_error"
        assert all(guarded.client.get(path).is_success for path in ("/readyz", "/metrics", "/v1/model"))
        picture_host.released.set()
        assert [upload.finish(b"") for upload in uploads] == [200] * 4
    assert guarded.client.post("/v1/classify", content=PHOTO).is_success


def test_the_requests_of_callers_who_hang_up_are_dropped(guarded, picture_host):
    before = guarded.metric("unskew_requests_total", status="400"), guarded.metric("unskew_predictions_total")
    with held(guarded, 2), filling_the_queue(guarded, picture_host):
        pass
    guarded.wait_for(lambda: guarded.metric("unskew_requests_total", status="400") == before[0] + 6)
    assert guarded.client.post("/v1/classify", content=PHOTO).is_success
    picture_host.released.set()
    assert guarded.metric("unskew_predictions_total") == before[1] + 1
    assert "Traceback" not in guarded.log()


def test_slow_uploads_take_no_place_in_the_queue(guarded):
    with held(guarded, 150) as uploads:
        for upload in uploads:
            upload.send(PHOTO[:1])
        assert guarded.client.post("/v1/classify", content=PHOTO).is_success
        assert uploads[0].finish(PHOTO[1:]) == 200


def test_large_uploads_that_fill_the_memory_leave_room_for_an_ordinary_photo(server):
    def photo_beside_a_full_memory():
        """None if the probe came before an upload's last bytes were read, and so took their room."""
        with held(server, 4, length=80 * MIB) as uploads:
            for upload in uploads:
                upload.send(bytes(64 * MIB))
            # A slow request with no body, during which the rest of the uploads is read.
            server.client.get("/metrics")
            if server.client.post("/v1/classify", content=bytes(MIB + 1)).status_code == 429:
                return server.client.post("/v1/classify", content=PHOTO).status_code
        return None

    assert server.wait_for(photo_beside_a_full_memory) == 200


def test_large_bodies_share_a_bounded_memory(server):
    before = server.metric("unskew_requests_total", status="429")
    with held(server, 4, length=80 * MIB) as uploads:
        for upload in uploads:
            upload.send(bytes(70 * MIB))
        server.wait_for(lambda: server.metric("unskew_requests_total", status="429") > before)
    server.wait_for(lambda: server.client.post("/v1/classify", content=bytes(60 * MIB)).status_code == 400)


def test_a_finished_request_holds_no_memory(server):
    def bytes_after(requests):
        for _ in range(requests):
            refusal(server.client.post("/v1/classify", content=b"no image"), 400)
        return sum(worker.memory_info().rss for worker in server.workers())

    warm = bytes_after(200)
    assert bytes_after(1500) - warm < 3 * MIB


def test_callers_text_adds_no_metric_series(server):
    def send(word):
        assert "no such route" in refusal(server.client.get(f"/{word}"), 404)
        assert server.client.get(f"/static_content/{word}").status_code == 404
        assert server.client.request(word.upper(), "/v1/classify").status_code == 400
        assert refusal(server.client.put("/v1/classify"), 405)
        params = {"labels": [word, f"not {word}"], "attribute": "sand"}
        assert server.client.post("/v1/classify", content=PHOTO, params=params).is_success
        return {(sample.name, *sample.labels.values()) for sample in server.samples()}

    first = send("first")
    assert len(send("second")) == len(first)


def test_uploads_leave_no_file_open(server):
    (worker,) = server.workers()
    large = tiny.encoded(tiny.noise_image(0, (800, 600)), "BMP")
    before = worker.num_fds()
    for index in range(20):
        assert (
            server.client.post("/v1/classify", files={"image": large[: len(large) - index % 2 * 999]}).status_code < 500
        )
    assert worker.num_fds() < before + 10


def test_a_small_image_is_answered_while_large_ones_wait_for_their_turn(tiny_bundle):
    large = tiny.encoded(Image.new("L", (4200, 4000)), "PNG")
    predictor = Predictor(Bundle.open(tiny_bundle), "cpu")

    async def ask(worker):
        with images._one_large_image_at_a_time:
            waiting = asyncio.gather(*(worker.answer(large, [predictor]) for _ in range(cpu_count() + 2)))
            await asyncio.sleep(0)
            small = await asyncio.wait_for(worker.answer(PHOTO, [predictor]), 60)
            assert not waiting.done()
        return [small, *await waiting]

    with closing(Runner(predictor, ServiceSettings())) as worker:
        assert all(answer.prediction.label in predictor.labels for (answer,) in asyncio.run(ask(worker)))
