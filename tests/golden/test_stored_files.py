"""What users stored with a release is still taken up. `test_answers.py` covers its bundles and its log."""

import json

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from tests.golden.replay import ANY, RELEASES, breaks, each_stored, run_steps, stored

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


def moved(table, column, old, new):
    paths = pc.replace_substring(table[column], old, new)
    return table.set_column(table.column_names.index(column), column, paths)


def relocate_scores(folder, made_in):
    """Scoring output names its inputs by absolute path. Change that prefix, and nothing else, to the copy's folder."""
    for part in folder.glob("scores/*.parquet"):
        pq.write_table(moved(pq.read_table(part), "path", made_in, str(folder)), part)
    for file in folder.glob("scores/_job/plans/*/*.arrow"):
        plan = moved(pa.ipc.open_file(file.read_bytes()).read_all(), "location", made_in, str(folder))
        with pa.ipc.new_file(file, plan.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
            writer.write_table(plan)


@each_release
@pytest.mark.parametrize("missing", [None, "part-0000000.parquet", "part-0000001.parquet", "part-*.parquet"])
def test_score_does_only_what_the_stored_output_lacks(unskew, copy_of, release, missing):
    folder, job = copy_of(release), stored(release, "scoring")
    relocate_scores(folder, job["folder"])
    released, lacking = pq.read_table(folder / "scores"), 0
    for part in list(folder.glob(f"scores/{missing}")) if missing else []:
        lacking += pq.read_metadata(part).num_rows
        part.unlink()
    assert bool(lacking) == bool(missing)

    ((summary,),) = run_steps(unskew, folder, [job])

    assert breaks(job["summary"] | {"run": {"images": lacking, "seconds": ANY}}, summary) == []
    scored = pq.read_table(folder / "scores")
    assert scored.select(released.column_names).schema.types == released.schema.types
    assert scored["error"].is_null().to_pylist() == released["error"].is_null().to_pylist()
    # Errors are wording. With no part left, a new job starts, and gives new ids.
    free = ["error", "prediction_id"] if lacking == len(released) else ["error"]
    assert breaks(released.drop_columns(free).to_pylist(), scored.to_pylist()) == []


@pytest.fixture
def fit(unskew, tiny_encoder, tmp_path):
    """Fit a task file, and return the new bundle's manifest."""

    def run(task, *flags):
        unskew("fit", task, "--out", tmp_path / "bundle", "--encoder", tiny_encoder, "--precision", "fp32", *flags)
        return json.loads((tmp_path / "bundle/manifest.json").read_text())

    return run


@pytest.mark.parametrize(("release", "file", "task"), each_stored("tasks"))
def test_a_stored_task_file_fits_and_is_read_whole(fit, copy_of, release, file, task):
    # A task file that states no version is read as one of the newest.
    assert breaks(task | {"version": ANY}, fit(copy_of(release) / file)["task"]) == []


@each_release
def test_fit_takes_keywords_from_a_stored_audit(fit, copy_of, release):
    folder = copy_of(release)
    audited = json.loads((folder / "audit.json").read_text())["keywords"]
    taken = fit(folder / "shapes.yaml", "--keywords", folder / "audit.json")["keywords"]
    assert any(taken.values())
    for label, keywords in taken.items():
        assert set(keywords) <= {each["keyword"] for each in audited[label]}
