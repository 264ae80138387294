import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from ruamel.yaml import YAML

from rig.absent import without
from tests.service.calls import KEY, PHOTO
from unskew import Classifier, UnskewError
from unskew_service.bento import package

ROOT = Path(__file__).parents[3]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
SERVING = set(PROJECT["dependencies"] + EXTRAS["serve"] + EXTRAS["postgres"] + EXTRAS["cpu"])
# Makes the interpreter behave as in an image: the project is not installed, and neither is torch.
AS_IN_AN_IMAGE = f"""
import sys
sys.path[:] = [folder for folder in sys.path if not folder.startswith({str(ROOT)!r}) or "site-packages" in folder]
""" + without(["torch", "transformers", "onnx", "unskew_training"])


def run(home, program, *arguments, cwd=None):
    command = [str(Path(sys.executable).with_name(program)), *map(str, arguments)]
    environment = os.environ | {"BENTOML_HOME": str(home), "BENTOML_DO_NOT_TRACK": "true"}
    return subprocess.run(command, env=environment, cwd=cwd or home, capture_output=True, text=True, check=True).stdout


def read_yaml(path):
    return YAML(typ="safe").load(path)


def names(requirements):
    return {canonicalize_name(Requirement(line).name) for line in requirements}


def installs(bento):
    return names((bento / "env/python/requirements.txt").read_text().split())


def resources(bento):
    return read_yaml(bento / "bento.yaml")["services"][0]["config"].get("resources")


@pytest.fixture
def in_an_image(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(AS_IN_AN_IMAGE)
    return {"BENTOML_HOME": tmp_path, "PYTHONPATH": tmp_path / "site", "UNSKEW_HOST": ""}


def assert_serves(server, library, address="127.0.0.1"):
    assert server.listens_on() == {address, "127.0.0.1"}
    assert server.client.post("/v1/classify", content=PHOTO).json()["scores"] == library(PHOTO).scores
    assert server.client.post("/v1/explain?labels=cat,dog", content=PHOTO).is_success
    assert server.client.get("/ui").is_success
    assert server.client.get("/v1/groups").is_success
    (worker,) = server.workers()
    assert worker.environ()["BENTOML_DO_NOT_TRACK"] == "true"


def test_a_packaged_bento_holds_the_bundle_and_serves_it(launch, library, tiny_bundle, tmp_path, in_an_image):
    copy = shutil.copytree(tiny_bundle, tmp_path / "my bundle")
    (copy / "notes.txt").write_text("private")
    built = json.loads(run(tmp_path, "unskew", "package", copy, "--json"))
    shutil.rmtree(copy)
    bento = Path(built["path"])
    assert installs(bento) >= names(SERVING)
    assert not installs(bento) & {"torch", "onnxruntime-gpu"}
    assert not list(bento.rglob("notes.txt"))
    assert resources(bento) is None
    assert "install -d -o $BENTO_USER -g $BENTO_USER /data" in (bento / "env/docker/Dockerfile").read_text()
    with launch("bentoml", "serve", built["tag"], env=in_an_image) as server:
        assert_serves(server, library)


def test_packaged_slim_bundles_take_their_encoder_along_once(launch, fit_tiny, tmp_path, in_an_image):
    slim, other = fit_tiny("--slim"), fit_tiny("--slim", task="name: pets\nclasses: [cat, dog]")
    built = json.loads(run(tmp_path, "unskew", "package", slim, other, "--json"))
    assert len(list(Path(built["path"]).rglob("image.int8"))) == 1
    env = in_an_image | {"UNSKEW_CACHE": tmp_path / "empty", "BENTOML_CONTAINERIZED": "true", "UNSKEW_API_KEY": KEY}
    no_store = {"UNSKEW_STORE": "", "XDG_DATA_HOME": "/unskew-is-not-mounted"}
    with launch("bentoml", "serve", built["tag"], env=env | no_store, wait=False) as refused:
        assert refused.process.wait(180) == 1
        assert "would be lost with this container" in refused.log()
    with launch("bentoml", "serve", built["tag"], env=env) as server:
        assert_serves(server, lambda photo: Classifier.load(slim).classify(photo)[0], "0.0.0.0")
        scrape = server.client.get("/metrics", headers={"host": "unskew.default.svc:3000", "authorization": ""})
        assert scrape.is_success
        assert server.client.post("/v1/classify?task=pets", content=PHOTO).json()["label"] in ("cat", "dog")


def test_the_root_builds_a_bento_that_takes_its_bundle_from_the_environment(
    launch, library, tiny_bundle, tmp_path, in_an_image
):
    tag = run(tmp_path, "bentoml", "build", "--output", "tag", cwd=ROOT).strip().removeprefix("__tag__:")
    assert installs(tmp_path / "bentos" / tag.replace(":", "/")) == names(SERVING)
    with launch("bentoml", "serve", tag, env=in_an_image | {"UNSKEW_BUNDLE": tiny_bundle}) as server:
        assert_serves(server, library)


def test_a_gpu_bento_asks_for_a_gpu_and_the_cuda_runtime(tiny_bundle, tmp_path):
    run(tmp_path, "unskew", "package", tiny_bundle, "--gpu")
    run(tmp_path, "bentoml", "build", "--arg", "gpus=1", cwd=ROOT)
    packaged, built = (file.parent for file in tmp_path.glob("bentos/*/*/bento.yaml"))
    for bento in (packaged, built):
        assert resources(bento) == {"gpu": 1}
        assert "onnxruntime-gpu[cuda,cudnn]" in (bento / "env/python/requirements.txt").read_text()
        assert "onnxruntime" not in installs(bento)


def test_a_container_does_not_start_with_a_log_that_would_be_lost_with_it(monkeypatch, tmp_path, caplog):
    mounts = {Path("/")}
    monkeypatch.setattr(os.path, "ismount", mounts.__contains__)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setenv("BENTOML_CONTAINERIZED", "true")
    monkeypatch.delenv("UNSKEW_STORE", raising=False)
    with pytest.raises(UnskewError, match="would be lost with this container; set UNSKEW_STORE"):
        package.check_store_outlives_container()
    mounts.add(tmp_path)
    package.check_store_outlives_container()
    assert caplog.text == ""
    monkeypatch.setenv("UNSKEW_STORE", "sqlite:////data/log.db")
    package.check_store_outlives_container()
    assert "would be lost with this container" in caplog.text


def test_an_int8_only_bundle_is_not_packaged_for_a_gpu(unskew, fit_tiny):
    assert "--precision auto" in unskew("package", fit_tiny("--precision", "int8"), "--gpu", status=1).stderr


def test_an_installed_wheel_and_a_checkout_ask_for_the_same_packages(monkeypatch, tmp_path):
    from_checkout = package.serving_requirements(gpu=False)
    assert names(from_checkout) == names(SERVING)
    optional = [
        f"{line}{' and' if ';' in line else ';'} extra == '{extra}'"
        for extra, lines in EXTRAS.items()
        for line in lines
    ]
    (info := tmp_path / "unskew-1.dist-info").mkdir()
    (info / "METADATA").write_text("".join(f"Requires-Dist: {line}\n" for line in PROJECT["dependencies"] + optional))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(package, "_CHECKOUT_PROJECT", tmp_path / "pyproject.toml")
    assert sorted(package.serving_requirements(gpu=False)) == sorted(from_checkout)
