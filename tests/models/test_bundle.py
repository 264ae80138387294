"""A damaged or partial bundle is refused in one line, before it answers anything."""

import json
import shutil

import pytest
from safetensors.numpy import load_file, save_file

from rig import tiny
from unskew import Classifier, UnskewError
from unskew.manifest import content_id
from unskew.support.files import sha256_of


@pytest.fixture
def bundle(tiny_bundle, tmp_path):
    return shutil.copytree(tiny_bundle, tmp_path / "copy")


def reissue(bundle, change):
    """Rewrite the manifest as a writer of this very bundle would have."""
    manifest = json.loads((bundle / "manifest.json").read_text())
    change(manifest)
    manifest["hashes"] = {name: sha256_of(bundle / name) for name in manifest["hashes"]}
    (bundle / "manifest.json").write_text(json.dumps(manifest | {"id": content_id(manifest)}))


def test_any_file_that_is_cut_short_or_missing_is_named(bundle):
    files = [file for file in bundle.rglob("*") if file.is_file() and file.stat().st_size]
    assert len(files) >= 10
    for file in files:
        content = file.read_bytes()
        file.write_bytes(content[:-1])
        with pytest.raises(UnskewError, match=rf"{file.relative_to(bundle)}: (its hash differs|damaged).*\Z"):
            Classifier.load(bundle)
        file.unlink()
        with pytest.raises(UnskewError, match=f"{file.relative_to(bundle)}: missing|has no manifest.json"):
            Classifier.load(bundle)
        file.write_bytes(content)
    assert Classifier.load(bundle).classes == ("circle", "square_tile")


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda text: text.replace('"square_tile"', '"tile"'), "changed since the bundle was written"),
        (lambda text: text.replace('"format_version": 3', '"format_version": 99'), "newer than this release"),
        (lambda text: text.replace('"hashes"', '"other"'), "damaged: hashes"),
        (lambda text: "[]", "not a bundle's manifest"),
    ],
)
def test_an_edited_manifest_is_refused(unskew, bundle, edit, cause):
    (bundle / "manifest.json").write_text(edit((bundle / "manifest.json").read_text()))
    (line,) = unskew("classify", bundle, "any.jpg", status=1).stderr.splitlines()
    assert "manifest.json" in line
    assert cause in line


def test_a_path_that_is_no_bundle_is_refused(unskew, tmp_path):
    assert "no such folder" in unskew("classify", tmp_path / "lost", "any.jpg", status=1).stderr
    assert "make one with `unskew fit`" in unskew("classify", tmp_path, "any.jpg", status=1).stderr


def test_a_graph_that_computes_wrongly_here_is_refused(bundle):
    probe = load_file(bundle / "probe.safetensors")
    save_file(probe | {"image.int8": probe["image.int8"][::-1].copy()}, bundle / "probe.safetensors")
    reissue(bundle, lambda manifest: None)
    with pytest.raises(UnskewError, match="the int8 graph computes wrongly on this machine"):
        Classifier.load(bundle, device="cpu")


def test_an_image_graph_and_the_main_head_are_enough(unskew, bundle, tiny_table, tmp_path):
    def strip(manifest):
        manifest["heads"] = {"main": manifest["heads"]["main"]}
        manifest["encoder"]["graphs"] = {"image.int8": manifest["encoder"]["graphs"]["image.int8"]}

    reissue(bundle, strip)
    assert Classifier.load(bundle).classify(tiny.noise_image(0))[0].label in ("circle", "square_tile")
    report = unskew("evaluate", bundle, tiny_table, "--json", "--report", tmp_path / "report.html")
    assert json.loads(report.stdout)["plain"] is None
    explain = ["explain", bundle, tiny_table.parent / "0.jpg", "--out", tmp_path / "map.png"]
    assert "no 'heatmap' graph" in unskew(*explain, status=1).stderr
    assert "no 'plain' head" in unskew(*explain, "--plain", status=1).stderr
    with pytest.raises(UnskewError, match=r"int8-only bundle cannot run on CUDA.*--precision auto"):
        Classifier.load(bundle, device="cuda")
