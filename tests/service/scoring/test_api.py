import json

import numpy as np
import pytest

import unskew as package
from tests.service.scoring.helpers import rows_of, save_images
from unskew.errors import ArgumentError


def test_python_and_the_command_give_the_same_figures_and_rows(score, tiny_bundle, tiny_table, out, capsys):
    printed = score(tiny_table, "--embeddings")
    summary = package.score(package.Classifier.load(tiny_bundle), tiny_table, embeddings=True)
    particular = {"out": None, "run": None}
    assert json.loads(json.dumps(summary.to_dict())) | particular == printed | particular
    frame, rows = summary.to_pandas(), rows_of(out)
    assert frame["scores"].tolist() == [row["scores"] for row in rows]
    np.testing.assert_array_equal(np.stack(frame["embedding"]), [row["embedding"] for row in rows])
    assert "48 scored" in summary._repr_html_()
    assert capsys.readouterr() == ("", "")


def test_a_bad_image_fails_alone_and_a_second_call_resumes(tiny_bundle, tmp_path, out):
    images = save_images(tmp_path / "photos", 3)
    images[1].write_bytes(b"no picture")
    first, second = (package.score(tiny_bundle, images, out=out) for _ in range(2))
    assert [each.path for each in first.unreadable] == [str(images[1])]
    assert [each.to_dict()["run"]["images"] for each in (first, second)] == [3, 0]


@pytest.mark.parametrize("argument", [{"workers": 0}, {"engine": "spark"}, {"ray_address": "auto"}, {"out": ""}])
def test_a_bad_argument_is_named(tiny_bundle, tiny_table, argument):
    with pytest.raises(ArgumentError, match=f"^{next(iter(argument))}: "):
        package.score(tiny_bundle, tiny_table, **argument)
