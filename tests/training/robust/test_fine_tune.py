import json
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
import torch

from unskew import train
from unskew.bundle import Bundle
from unskew_training.robust.loop import LabelledFeed, Trainable
from unskew_training.robust.search import FOR_A_NETWORK, Checkpoint, GridSearch, Journal


@pytest.fixture(scope="module")
def arguments(tiny_bundle, biased, tiny_network):
    def build(out, *flags, data=biased / "train.csv"):
        sizes = ["--image-size=64", "--epochs=8", "--batch-size=16", "--weight-decay=0.01", "--learning-rate=0.003"]
        paths = [tiny_bundle, data, "--val", biased / "val.csv", "--out", out]
        return [str(each) for each in ["train", *paths, "--backbone", tiny_network, *sizes, *flags]]

    return build


@pytest.fixture(scope="module")
def killed(arguments, tmp_path_factory):
    """The checkpoint of a real process that was killed once it had written one."""
    folder = tmp_path_factory.mktemp("killed")
    checkpoint = folder / "model.checkpoint"
    command = [sys.executable, "-c", "from unskew.cli import main; main()", *arguments(folder / "model")]
    with subprocess.Popen(command) as process:
        while not checkpoint.exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert checkpoint.exists()
    assert not (folder / "model").exists()
    return checkpoint


@pytest.fixture(scope="module")
def resumed(unskew, arguments, killed, tmp_path_factory):
    model = tmp_path_factory.mktemp("resumed") / "model"
    shutil.copy(killed, model.parent)
    return model, unskew(*arguments(model))


def test_a_killed_run_goes_on_and_leaves_only_its_bundle(resumed):
    model, result = resumed
    assert "Resuming" in result.stderr
    assert "epoch 1 of 8:" not in result.stderr
    assert list(model.parent.iterdir()) == [model]


def test_the_exported_network_gives_the_answers_that_it_was_chosen_for(unskew, resumed, biased):
    model, _ = resumed
    manifest = Bundle.open(model).manifest
    measured = json.loads(unskew("evaluate", model, biased / "val.csv", "--json").stdout)
    assert measured["worst_group"]["accuracy"] == manifest.settings["chosen"]["worst_group"] >= 0.9
    assert measured["groups"] == manifest.evaluation["groups"]
    assert measured["plain"] is None
    assert manifest.encoder.name == "timm:tiny-resnet"
    assert set(manifest.encoder.graphs) == {"image.fp32", "image.fp16", "heatmap"}
    assert manifest.encoder.graphs["image.fp32"].cosine >= 0.9999


def test_a_network_explains_itself(unskew, resumed, biased, tmp_path):
    result = unskew("explain", resumed[0], biased / "val-0.png", "--out", tmp_path / "map.png", "--json")
    explanation = json.loads(result.stdout)
    assert explanation["label"] == "circle"
    assert np.ptp(explanation["heatmap"]) == 1


def test_what_needs_a_text_side_says_so(unskew, resumed, biased, tmp_path):
    model, _ = resumed
    plain = unskew("explain", model, biased / "val-0.png", "--out", tmp_path / "map.png", "--plain", status=1)
    assert "'plain' head" in plain.stderr
    again = ["train", model, biased / "train.csv", "--val", biased / "val.csv", "--out", tmp_path / "again"]
    assert "no text graph" in unskew(*again, "--groups", "task", status=1).stderr


def test_a_head_can_be_trained_on_a_fine_tuned_network(unskew, resumed, biased, tmp_path):
    paths = [resumed[0], biased / "train.csv", "--val", biased / "val.csv", "--out", tmp_path / "again"]
    assert json.loads(unskew("train", *paths, "--epochs", 3, "--json").stdout)["worst_group"]["accuracy"] >= 0.9


def test_a_checkpoint_of_other_settings_or_data_is_refused_and_kept(unskew, arguments, killed, biased, tmp_path):
    checkpoint = shutil.copy(killed, tmp_path)
    other_images = (biased / "train.csv").read_text().replace("train-0.png", "val-0.png")
    (biased / "other.csv").write_text(other_images)
    for changed in (
        arguments(tmp_path / "model", "--seed", 1),
        arguments(tmp_path / "model", data=biased / "other.csv"),
    ):
        assert "other data or settings" in unskew(*changed, status=1).stderr
    assert (tmp_path / checkpoint).read_bytes() == killed.read_bytes()


def test_a_checkpoint_of_the_first_format_goes_on_with_the_images_that_it_began_with(
    tiny_bundle, biased, tiny_network, tmp_path, monkeypatch, caplog
):
    def run():
        sizes = {"image_size": 64, "epochs": 1, "weight_decay": 0.01, "out": tmp_path / "model"}
        train(tiny_bundle, biased / "val.csv", val=biased / "val.csv", backbone=tiny_network, **sizes)

    monkeypatch.setattr("unskew_training.robust.models.Network.embed", _kill)
    first = Checkpoint(Journal(version=1), tmp_path / "model.checkpoint")
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "beside", lambda _: first)
        with pytest.raises(_KilledError):
            run()
    with pytest.raises(_KilledError):
        run()
    assert "Resuming" in caplog.text


def test_a_damaged_checkpoint_is_named(unskew, arguments, killed, tmp_path):
    (tmp_path / killed.name).write_bytes(killed.read_bytes()[:1000])
    assert "model.checkpoint: not a checkpoint" in unskew(*arguments(tmp_path / "model"), status=1).stderr


def test_a_class_with_only_broken_images_stops_the_run_before_it_trains(unskew, arguments, biased, tmp_path):
    (tmp_path / "half.png").write_bytes((biased / "train-0.png").read_bytes()[:200])
    (tmp_path / "data.csv").write_text(f"path,label\n{biased}/train-0.png,circle\nhalf.png,square\n")
    stderr = unskew(*arguments(tmp_path / "model", "--method", "erm", data=tmp_path / "data.csv"), status=1).stderr
    assert "half.png" in stderr
    assert "no readable images of 'square_tile'" in stderr
    assert "Fine-tuning" not in stderr


def test_cuda_is_refused_where_torch_has_none(unskew, arguments, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "CUDA is not available" in unskew(*arguments(tmp_path / "model", "--device", "cuda"), status=1).stderr


class _KilledError(Exception):
    pass


def _kill(*_):
    raise _KilledError


class _Fragile(Checkpoint):
    def save(self):
        super().save()
        raise _KilledError


@pytest.mark.parametrize(("method", "optimizer"), [("jtt", "sgd"), ("groupdro", "adamw")])
def test_a_kill_after_every_epoch_changes_nothing(method, optimizer, tmp_path):
    torch.manual_seed(0)
    inputs, groups = torch.randn(60, 4), np.arange(60) % 4
    layers = [torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout(), torch.nn.Linear(8, 2)]
    trainable = Trainable(torch.nn.Sequential(*layers), optimizer, learning_rate=0.1, batch_size=16)
    examples = LabelledFeed(lambda batches: (inputs[rows] for rows in batches), groups // 2)
    grid = FOR_A_NETWORK.overridden({"jtt_epochs": (1, 2)}).grid(method)

    def search(checkpoint):
        return GridSearch(trainable, examples, groups, examples, groups, grid, 3, seed=0, checkpoint=checkpoint).run()

    whole = Checkpoint()
    expected, kills = search(whole), 0
    while True:
        broken = _Fragile.beside(tmp_path / "model")
        broken.claim("same")
        try:
            outcome = search(broken)
            break
        except _KilledError:
            kills += 1
    assert kills == sum(whole.journal.epochs.values())
    assert broken.journal.scores == whole.journal.scores
    torch.testing.assert_close(broken.current, whole.current, rtol=0, atol=0)
    torch.testing.assert_close(outcome.model.state_dict(), expected.model.state_dict(), rtol=0, atol=0)


def test_python_fine_tunes_in_silence_and_without_a_broken_image(tiny_bundle, biased, tiny_network, tmp_path, capfd):
    (tmp_path / "half.png").write_bytes((biased / "train-0.png").read_bytes()[:200])
    rows = [f"{biased}/{row}" for row in (biased / "train.csv").read_text().splitlines()[1::3]]
    (tmp_path / "data.csv").write_text("\n".join(["path,label,attribute", "half.png,circle,sand", *rows]))
    capfd.readouterr()
    sizes = {"image_size": 64, "epochs": 1, "weight_decay": 0.01}
    trained = train(tiny_bundle, tmp_path / "data.csv", val=biased / "val.csv", backbone=tiny_network, **sizes)
    assert [each.path for each in trained.report.unreadable] == [str(tmp_path / "half.png")]
    assert trained.report.settings["images"] == {"train": 40, "val": 40}
    assert trained.classify(biased / "val-0.png")[0].label in trained.classes
    assert capfd.readouterr() == ("", "")
