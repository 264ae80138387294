import os

import pytest

import unskew
from tests import tiny
from tests.service.scoring.helpers import jpeg, part_times, rows_of, save_images, save_long_table, save_shard
from unskew_service.scoring.output import Output


@pytest.fixture
def photos(tmp_path):
    return save_images(tmp_path / "photos", 6)


def by_name(out):
    return {row["path"].rpartition("/")[2]: row for row in rows_of(out)}


def test_only_new_and_changed_files_are_scored(score, tiny_bundle, photos, out):
    folder = photos[0].parent
    score(folder, "--update", "--part-size", 2)
    before, times = by_name(out), part_times(out)
    (folder / "000a.jpg").write_bytes(jpeg(20))
    photos[2].write_bytes(jpeg(21))
    os.utime(photos[3], (0, 0))
    photos[5].unlink()

    summary = score(folder, "--update")

    after = by_name(out)
    assert (summary["run"]["images"], summary["inputs"], len(rows_of(out))) == (3, 7, 7)
    expected = unskew.Classifier.load(tiny_bundle).classify([jpeg(20), jpeg(21)])
    assert [after[name]["scores"] for name in ("000a.jpg", "002.jpg")] == [each.scores for each in expected]
    assert after["002.jpg"]["prediction_id"] != before.pop("002.jpg")["prediction_id"]
    assert {name: after[name] for name in before} == before
    assert [name for name in sorted(times) if part_times(out)[name] != times[name]] == ["part-0000001.parquet"]
    assert score(folder, "--update")["run"]["images"] == score(folder)["run"]["images"] == 0


def test_an_update_that_was_killed_is_finished_by_the_next_run(score, photos, out, monkeypatch):
    score(photos[0].parent, "--part-size", 2)
    before = rows_of(out)
    photos[2].write_bytes(jpeg(0))
    photos[0].with_name("new.jpg").write_bytes(jpeg(1))
    with monkeypatch.context() as patch, pytest.raises(SystemError):  # noqa: PT012

        def die(*_):
            raise SystemError

        patch.setattr(Output, "write_part", die)
        score(photos[0].parent, "--update")
    assert rows_of(out) == before

    assert score(photos[0].parent)["run"]["images"] == 2
    assert [rows_of(out)[row]["scores"] for row in (2, 6)] == [row["scores"] for row in before[:2]]


def test_a_table_may_gain_rows_and_mend_cells_but_not_change_its_columns(score, refusal, photos, tmp_path, out):
    table = save_long_table(tmp_path / "table.csv", photos, 8)
    score(table)
    ids = [row["prediction_id"] for row in rows_of(out)]
    table.write_text(save_long_table(table, photos, 10).read_text().replace(",4", ",40"))

    assert score(table, "--update")["run"]["images"] == 3

    assert [int(row["number"]) for row in rows_of(out)] == [0, 1, 2, 3, 40, 5, 6, 7, 8, 9]
    assert [row["prediction_id"] for row in rows_of(out)][:8] == ids
    table.write_text(table.read_text().replace("number", "count"))
    assert "number: string), not (path: string, count: string)" in refusal(table, "--update")


def test_shards_are_added_and_replaced_whole(score, refusal, photos, tmp_path, out):
    (folder := tmp_path / "shards").mkdir()
    save_shard(folder / "1.tar", {"a.jpg": jpeg(0), "b.jpg": jpeg(1), "c.jpg": jpeg(2)})
    score(folder)
    before = by_name(out)
    save_shard(folder / "1.tar", {"a.jpg": jpeg(0), "b.jpg": jpeg(3)})
    save_shard(folder / "0.tar", {"d.jpg": jpeg(4)})

    score(folder, "--update")

    after = by_name(out)
    assert list(after) == ["a.jpg", "b.jpg", "d.jpg"]
    assert after["a.jpg"] == before["a.jpg"]
    assert after["b.jpg"]["prediction_id"] != before["b.jpg"]["prediction_id"]
    assert "from shards, not images" in refusal(photos[0].parent, "--update")


def test_images_in_memory_are_known_by_position_and_content(tiny_bundle, out):
    images = [tiny.noise_image(seed) for seed in range(4)]
    first = unskew.score(tiny_bundle, images[:2], out=out).to_pandas()
    with pytest.raises(unskew.UnskewError, match="no longer among them"):
        unskew.score(tiny_bundle, images[:1], out=out)

    summary = unskew.score(tiny_bundle, [images[0], images[2], images[1]], out=out, update=True)

    assert summary.to_dict()["run"]["images"] == 2
    assert summary.to_pandas()["scores"][[0, 2]].tolist() == first["scores"].tolist()
