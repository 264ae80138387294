import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

import httpx
import psutil
import pytest

from rig import tiny
from rig.programs import wait_for
from tests.service.calls import PHOTO, Upload
from unskew.errors import UnskewError
from unskew.runtime.onnxruntime import cuda_is_installed
from unskew.support.parallel import cpu_count
from unskew_service.bento.worker import gpu_count, gpu_of_worker
from unskew_service.settings import ServiceSettings, from_environment
from unskew_service.supervision import STATE_VARIABLE, state_folder


def classify_on_new_connections(server, count):
    headers = {"connection": "close"}
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda _: server.client.post("/v1/classify", content=PHOTO, headers=headers), range(count))
        return [reply.raise_for_status().json() for reply in replies]


def test_two_workers_count_together_outlive_a_kill_and_drain(serve, tiny_bundle, projecting_bundle, library, tmp_path):
    link = tmp_path / "current"
    link.symlink_to(original := shutil.copytree(tiny_bundle, tmp_path / "original"))
    # BentoML's images set this, and by it BentoML would not replace a worker.
    with serve(link, "--workers", 2, "--host", "localhost", env={"BENTOML_CONTAINERIZED": "true"}) as server:
        server.wait_for(lambda: server.log().count("Service unskew initialized") == 2)
        for line in ("Serving shapes", "Running on cpu", f"Logging predictions to {server.store}", f"{server.url}/ui"):
            assert server.log().count(line) == 1
        assert server.client.get("/v1/model").json()["cores_per_worker"] == max(cpu_count() // 2, 1)
        classify_on_new_connections(server, 100)
        assert [server.metric("unskew_predictions_total") for _ in range(5)] == [100] * 5

        link.unlink()
        link.symlink_to(projecting_bundle)
        shutil.rmtree(original)
        killed, _ = server.workers()
        killed.kill()
        server.wait_for(lambda: server.log().count("Service unskew initialized") == 3)
        server.client.headers["connection"] = "close"
        assert len(server.workers()) == 2
        assert f"The worker {killed.pid} ended by SIGKILL" in server.log()
        assert all(reply["scores"] == library(PHOTO).scores for reply in classify_on_new_connections(server, 40))
        assert server.metric("unskew_predictions_total") == 140
        assert server.metric("unskew_request_duration_seconds_count", route="/v1/classify") == 140

        assert server.client.post("/v1/explain?labels=cat,dog", content=PHOTO).is_success

        uploads, workers = [Upload(server) for _ in range(6)], server.workers()
        server.process.terminate()
        assert psutil.wait_procs([psutil.Process(server.process.pid)], timeout=1)[1]
        assert [upload.finish() for upload in uploads] == [200] * 6
        assert server.process.wait(60) == 0
        assert not any(worker.is_running() for worker in workers)
        assert "Traceback" not in server.log()
        assert server.log().count(" ended ") == 1
        assert not list((server.log_file.parent / "state/unskew/serving").iterdir())


def test_a_service_needs_no_temp_folder_and_ends_with_its_supervisor(serve, tiny_bundle, tmp_path):
    (temp := tmp_path / "temp").mkdir()
    env = {"TMPDIR": temp, "XDG_STATE_HOME": tmp_path / "state"}
    with serve(tiny_bundle, env=env) as server:
        shutil.rmtree(temp)
        large = tiny.encoded(tiny.noise_image(0, (800, 600)), "BMP")
        assert server.client.post("/v1/classify?labels=cat,dog", files={"image": large}).is_success
        assert server.metric("unskew_predictions_total") == 1

        workers = server.workers()
        server.process.kill()
        wait_for(lambda: not any(each.is_running() and each.status() != "zombie" for each in workers), "the workers")
        socket.create_server(("127.0.0.1", server.client.base_url.port)).close()
    (left,) = (tmp_path / "state/unskew/serving").glob("*/")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
        with state_folder() as first:
            patch.delenv(STATE_VARIABLE)
            with state_folder() as second:
                assert [each.exists() for each in (left, first, second)] == [False, True, True]
            patch.setenv(STATE_VARIABLE, str(first))


def failure(start, *arguments, **options):
    with start(*arguments, wait=False, **options) as server:
        assert server.process.wait(120) == 1
        with pytest.raises(httpx.ConnectError):
            server.client.get("/readyz")
        return server.log()


@pytest.fixture(scope="module")
def corrupt_bundle(tiny_bundle, tmp_path_factory):
    copy = shutil.copytree(tiny_bundle, tmp_path_factory.mktemp("corrupt") / "bundle")
    (copy / "heads.safetensors").write_bytes(b"damaged")
    return copy


def test_a_corrupt_bundle_is_one_line_and_never_listens(serve, corrupt_bundle):
    (line,) = failure(serve, corrupt_bundle).splitlines()
    assert line.startswith(f"Error: {corrupt_bundle}/heads.safetensors: its hash differs")


def test_workers_that_cannot_start_end_the_service(launch, tiny_bundle, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os, sys\nif '--worker-id' in sys.orig_argv: os._exit(7)")
    env = {"UNSKEW_BUNDLE": tiny_bundle, "PYTHONPATH": tmp_path}
    log = failure(launch, "bentoml", "serve", "unskew_service.bento.app:Unskew", env=env)
    assert log.count("ended with status 7 before it was ready") == 3
    assert "the service stops" in log


def test_bentoml_serve_refuses_it_too(launch, corrupt_bundle):
    log = failure(launch, "bentoml", "serve", "unskew_service.bento.app:Unskew", env={"UNSKEW_BUNDLE": corrupt_bundle})
    assert "its hash differs" in log


@pytest.mark.skipif(cuda_is_installed(), reason="CUDA may load here")
def test_asking_for_cuda_without_it_fails_at_start(serve, tiny_bundle):
    (line,) = failure(serve, tiny_bundle, "--device", "cuda").splitlines()
    assert line.startswith("Error: CUDA is not available")


def test_a_port_in_use_is_one_line(serve, tiny_bundle):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        (line,) = failure(serve, tiny_bundle, "--port", taken.getsockname()[1]).splitlines()
    assert "already in use; choose another --host or --port" in line


@pytest.mark.parametrize(
    ("name", "value"), [("WORKERS", "0"), ("DEVICE", "gpu"), ("API_KEY", " "), ("ALLOWED_HOSTS", "https://a.example")]
)
def test_a_bad_variable_is_named(monkeypatch, name, value):
    monkeypatch.setenv(f"UNSKEW_{name}", value)
    with pytest.raises(UnskewError, match=f"^UNSKEW_{name}: "):
        from_environment(ServiceSettings)


def test_the_port_variable_that_kubernetes_injects_is_ignored(monkeypatch):
    monkeypatch.setenv("UNSKEW_PORT", "tcp://10.0.0.1:80")
    assert from_environment(ServiceSettings).port is None


def test_each_visible_gpu_gets_a_worker(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5,7")
    monkeypatch.setattr(metadata, "distributions", lambda name: [name] if name == "onnxruntime-gpu" else [])
    assert (gpu_count("auto"), gpu_count("cpu")) == (3, 0)
    assert [gpu_of_worker(index, 3) for index in range(1, 5)] == [0, 1, 2, 0]
    monkeypatch.setattr(metadata, "distributions", lambda name: [])
    assert gpu_count("auto") == 0


@pytest.mark.gpu
@pytest.mark.skipif(not cuda_is_installed(), reason="needs CUDA")
def test_on_cuda_concurrent_requests_score_as_on_the_cpu(serve, tiny_bundle, library):
    with serve(tiny_bundle, "--device", "cuda") as server:
        assert server.client.get("/v1/model").json()["device"] == "cuda"
        for reply in classify_on_new_connections(server, 64):
            assert reply["scores"] == pytest.approx(library(PHOTO).scores, abs=0.02)
