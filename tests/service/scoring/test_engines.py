import json
import re
import subprocess
from pathlib import Path

import pytest

from rig import stand_in, tiny
from rig.ray_cluster import can_seal, cluster_of, processes_named, sealed_network, two_nodes
from tests.service.scoring.helpers import UNSKEW, part_times, rows_of, save_images, save_long_table, wait_for
from unskew import Classifier

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@pytest.fixture
def start():
    pytest.importorskip("ray")
    if not can_seal():
        pytest.skip("Ray runs only in a network namespace of its own, which needs root, unshare, nsenter and ip")
    with sealed_network() as start:
        yield start


@pytest.fixture
def photos(tmp_path):
    paths = save_images(tmp_path / "photos", 6)
    paths[1].write_bytes(tiny.encoded(tiny.noise_image(1, (641, 427)).convert("RGBA"), "PNG"))
    paths[2].write_bytes(paths[2].read_bytes()[:1200])
    return paths


def assert_the_api_agrees(server, photos, out):
    for row, photo in zip(rows_of(out), photos, strict=True):
        reply = server.client.post("/v1/classify", content=photo.read_bytes()).json()
        assert (row["path"], row["error"]) == (str(photo), reply.get("error"))
        if not row["error"]:
            assert (row["label"], row["model"]) == (reply["label"], reply["model"])
            assert row["scores"] == pytest.approx(reply["scores"], abs=1e-6)


def test_the_local_engine_answers_as_the_api_does(score, in_process, tiny_bundle, photos, out):
    assert score(photos[0].parent, status=1)["failed"] == 1
    with in_process(tiny_bundle) as service:
        assert_the_api_agrees(service, photos, out)


def test_an_address_needs_the_ray_engine(refusal, photos):
    assert "needs --engine ray" in refusal(*photos, "--ray-address", "auto", status=2)


@pytest.mark.ray
def test_ray_takes_up_a_local_job_and_answers_as_the_api_does(start, score, server, tiny_bundle, photos, out):
    score(photos[0].parent, "--part-size", 1, status=1)
    for part in sorted(out.glob("*.parquet"))[1:]:
        part.unlink()

    with start(UNSKEW, "score", tiny_bundle, photos[0].parent, "--out", out, "--engine=ray", "--json", **PIPES) as job:
        ray_environment = wait_for(lambda: processes_named("gcs_server", job), job, pause=0.5)[0].environ()
        assert ray_environment["RAY_USAGE_STATS_ENABLED"] == "0"
        assert Path(ray_environment["HOME"], "ray_bootstrap_config.yaml").is_file()
        stdout, stderr = job.communicate(timeout=600)

    print(stderr)
    summary = json.loads(stdout)
    assert (job.returncode, summary["run"]["images"], summary["failed"]) == (1, 5, 1)
    assert_the_api_agrees(server, photos, out)


@pytest.mark.ray
def test_two_nodes_share_a_job_that_survives_a_killed_worker(start, tiny_bundle, tmp_path, out):
    photos = save_images(tmp_path / "photos", 6)
    table = save_long_table(tmp_path / "table.csv", photos, 3000)
    command = [UNSKEW, "score", tiny_bundle, table, "--out", out, "--engine=ray", "--part-size=50"]

    with two_nodes(start) as (cluster, env), start(*command, env=env, **PIPES) as job:
        wait_for(lambda: len(part_times(out)) > 20, job, pause=0.05)
        wait_for(lambda: processes_named("ray::MapWorker(MapBatches(PartActor)).submit", cluster), job)[0].kill()
        assert len(part_times(out)) < 60
        _, stderr = job.communicate(timeout=600)

    print(stderr)
    assert job.returncode == 0
    assert len(re.findall(r"Node .* scored [1-9]", stderr)) == 2
    expected = [prediction.scores for prediction in Classifier.load(tiny_bundle).classify(photos)]
    assert [(row["number"], row["scores"]) for row in rows_of(out)] == [(str(n), expected[n % 6]) for n in range(3000)]


@pytest.mark.ray
def test_the_actors_of_one_gpu_share_one_session(start, fit_tiny, tmp_path, out):
    bundle, photos = fit_tiny("--precision", "fp16"), save_images(tmp_path / "photos", 6)
    table, device = save_long_table(tmp_path / "table.csv", photos, 200), stand_in.environment(tmp_path)
    command = [UNSKEW, "score", bundle, table, "--out", out, "--engine=ray", "--part-size=20"]

    with (
        cluster_of(start, [{"num_cpus": 4, "num_gpus": 1}], device) as (_, env),
        start(*command, env=env, **PIPES) as job,
    ):
        _, stderr = job.communicate(timeout=600)

    assert job.returncode == 0, stderr
    assert "on cuda at fp16, in up to 2 Ray actor(s)" in stderr
    assert len({pid for pid, size in stand_in.batches(tmp_path) if size > 1}) == 1
    expected = [prediction.scores for prediction in Classifier.load(bundle).classify(photos)]
    assert [row["scores"] for row in rows_of(out)] == [pytest.approx(expected[n % 6], abs=0.01) for n in range(200)]
