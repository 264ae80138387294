"""Against an S3 server on loopback. The keys and the endpoint are given, so no client looks for them elsewhere."""

import io
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer
from s3fs import S3FileSystem

from tests.service.scoring.helpers import jpeg, rows_of, save_shard
from unskew import Classifier, UnskewError
from unskew_service.scoring.folder import ScoreFolder
from unskew_service.scoring.locations import read_image


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        patch.setenv("AWS_ACCESS_KEY_ID", "test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        S3FileSystem.clear_instance_cache()
        yield S3FileSystem(key="test", secret="test", endpoint_url=endpoint, use_listings_cache=False)
    S3FileSystem.clear_instance_cache()
    server.stop()


@pytest.fixture
def bucket(s3):
    url = f"s3://{uuid.uuid4().hex}"
    s3.mkdir(url)
    for name, content in {"a.jpg": jpeg(0), "deep/b c.jpg": jpeg(1), "deep/": b"", "notes.txt": b"words"}.items():
        s3.call_s3("put_object", Bucket=url.removeprefix("s3://"), Key=f"photos/{name}", Body=content)
    return url


@pytest.fixture(scope="module")
def expected(tiny_bundle):
    return [prediction.scores for prediction in Classifier.load(tiny_bundle).classify([jpeg(0), jpeg(1)])]


@pytest.mark.parametrize("source", ["photos", "photos/", "photos/**/*.jpg"])
def test_a_prefix_or_a_glob(score, bucket, expected, out, source):
    score(f"{bucket}/{source}")
    assert [row["path"] for row in rows_of(out)] == [f"{bucket}/photos/a.jpg", f"{bucket}/photos/deep/b c.jpg"]
    assert [row["scores"] for row in rows_of(out)] == expected


def test_a_table_with_relative_paths_and_urls(score, s3, bucket, expected, out):
    s3.pipe_file(f"{bucket}/empty.jpg", b"")
    table = f"path\n../photos/a.jpg\n{bucket}/photos/deep/b c.jpg\ngone.jpg\n../empty.jpg\nnosuch://a.jpg\n"
    s3.pipe_file(f"{bucket}/lists/table.csv", table.encode())
    score(f"{bucket}/lists/table.csv", status=1)
    first, second, gone, empty, unknown = rows_of(out)
    assert [first["scores"], second["scores"]] == expected
    assert gone["error"] == "cannot read the file: No such file or directory"
    assert "empty" in empty["error"]
    assert "Protocol not known" in unknown["error"]


def test_shards(score, s3, bucket, expected, tmp_path, out):
    for index in range(2):
        s3.pipe_file(f"{bucket}/{index}.tar", save_shard(tmp_path / "shard", {"x.jpg": jpeg(index)}).read_bytes())
    score(f"{bucket}/{{0..1}}.tar")
    assert [row["scores"] for row in rows_of(out)] == expected


def test_an_output_there_resumes_and_notices_a_changed_object(score, refusal, s3, bucket, expected):
    arguments = (f"{bucket}/photos", "--out", f"{bucket}/out", "--part-size", 1)
    score(*arguments)
    s3.rm_file(f"{bucket}/out/part-0000000.parquet")
    assert score(*arguments)["run"]["images"] == 1
    parts = [pq.read_table(io.BytesIO(s3.cat_file(part))) for part in s3.glob(f"{bucket}/out/**/*.parquet")]
    assert [part["scores"][0].as_py() for part in parts] == expected
    s3.pipe_file(f"{bucket}/photos/a.jpg", jpeg(0)[:-3] + b"new")
    assert "a.jpg has changed" in refusal(*arguments)


def test_an_image_costs_one_request(bucket, monkeypatch):
    calls, call = [], S3FileSystem._call_s3

    async def counted(self, method, *arguments, **keywords):
        calls.append(method)
        return await call(self, method, *arguments, **keywords)

    monkeypatch.setattr(S3FileSystem, "_call_s3", counted)
    assert read_image(f"{bucket}/photos/a.jpg") == jpeg(0)
    assert calls == ["get_object"]


def test_a_missing_bucket_is_named_and_not_made(refusal, s3, bucket):
    assert "s3://missing/photos: no such file or folder" in refusal("s3://missing/photos")
    assert "bucket does not exist" in refusal(f"{bucket}/photos", "--out", "s3://missing/out")
    assert not s3.exists("s3://missing")


def test_an_update_notices_a_changed_object_that_a_table_names(score, s3, bucket, expected, tmp_path, out):
    (table := tmp_path / "table.csv").write_text(f"path\n{bucket}/photos/a.jpg\n{bucket}/photos/deep/b c.jpg\n")
    score(table)
    for seed in (1, 0):
        s3.pipe_file(f"{bucket}/photos/a.jpg", jpeg(seed))
        assert score(table, "--update")["run"]["images"] == 1
        assert rows_of(out)[0]["scores"] == expected[seed]
    assert score(table)["run"]["images"] == 0


def test_a_run_stops_writing_once_a_later_one_has_taken_the_folder_over(score, s3, bucket):
    with ScoreFolder(f"{bucket}/out").claimed() as earlier:
        score(f"{bucket}/photos", "--out", f"{bucket}/out")
        with pytest.raises(UnskewError, match="taken it over"):
            earlier.write_part(0, pa.table({"path": ["stale"]}), 2)
    assert pq.read_table(io.BytesIO(s3.cat_file(f"{bucket}/out/part-0000000.parquet"))).num_rows == 2
