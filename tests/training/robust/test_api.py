"""`unskew.train`, and images that cannot be read."""

import json

import pandas as pd
import pytest
from PIL import Image

import unskew as package
from unskew.errors import ArgumentError


def test_python_gives_what_the_command_prints(unskew, tiny_bundle, biased, tmp_path, capfd):
    data, val, start = biased / "train.csv", biased / "val.csv", package.Classifier.load(tiny_bundle)
    capfd.readouterr()
    trained = package.train(start, data, val=val, epochs=2, weight_decay=[0.1, 0.01], adjustment=0)
    assert capfd.readouterr() == ("", "")
    flags = ["--epochs=2", "--weight-decay=0.1", "--weight-decay=0.01", "--adjustment=0", "--json"]
    printed = unskew("train", tiny_bundle, data, "--val", val, "--out", tmp_path / "command", *flags).stdout
    assert json.loads(printed) == trained.report.to_dict()
    assert len(trained.report.settings["tried"]) == 2
    assert list(trained.report.to_pandas()["count"]) == [10] * 4
    trained.save(tmp_path / "python")
    assert package.Classifier.load(tmp_path / "python").model == json.loads(printed)["model"]


def test_broken_images_are_listed_and_change_nothing_else(unskew, tiny_bundle, biased, tmp_path):
    for name in ("train", "val"):
        rows = [f"{biased}/{row}" for row in (biased / f"{name}.csv").read_text().splitlines()[1:]]
        (tmp_path / f"{name}.csv").write_text("\n".join(["path,label,attribute", f"{name}.png,circle,sand", *rows]))
    flags = ["--val", tmp_path / "val.csv", "--out", tmp_path / "model", "--epochs=1", "--json"]
    report = json.loads(unskew("train", tiny_bundle, tmp_path / "train.csv", *flags, status=1).stdout)
    assert [each["path"] for each in report["unreadable"]] == [str(tmp_path / "train.png"), str(tmp_path / "val.png")]
    clean = package.train(tiny_bundle, biased / "train.csv", val=biased / "val.csv", epochs=1)
    assert report["groups"] == clean.report.to_dict()["groups"]
    assert package.Classifier.load(tmp_path / "model").model == clean.model


@pytest.mark.parametrize(
    "arguments", [{"method": "magic"}, {"adjustment": 0, "method": "erm"}, {"weight_decay": [1, -1]}], ids=str
)
def test_a_bad_argument_is_named(arguments):
    with pytest.raises(ArgumentError, match=f"^{next(iter(arguments))}: "):
        package.train("bundle", "data", val="val", **arguments)


def test_frames_of_pictures_train_the_same_head(tiny_bundle, biased):
    def held(name):
        frame = pd.read_csv(biased / name).rename(columns={"label": "shape"})
        frame["image"] = [Image.open(biased / path).convert("RGB") for path in frame.pop("path")]
        return frame

    trained = package.train(tiny_bundle, held("train.csv"), val=held("val.csv"), columns={"label": "shape"}, epochs=1)
    assert trained.model == package.train(tiny_bundle, biased / "train.csv", val=biased / "val.csv", epochs=1).model
