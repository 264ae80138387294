import json

import pytest
from PIL import Image

from unskew.runtime.encoders import ImageEncoder
from unskew_training.audit import mixtures, networks, significance
from unskew_training.audit.vig import HeatmapSource, Masking
from unskew_training.backbones.source import resolve


@pytest.fixture(scope="module")
def audited(audit, biased_bundle, planted):
    return audit(biased_bundle(), planted / "groups.csv", "--vig", encoder=None)


def test_every_method_finds_the_planted_groups(audited):
    found, _ = audited
    assert (found["format_version"], found["settings"]["vig"], found["settings"]["cam"]) == (1, True, "served")
    assert found["classes"]["circle"] == {"status": "audited", "count": 48, "errors": 16, "accuracy": 1 - 16 / 48}
    assert found["precision_at_10"]["mean"] == {"b2t": 1, "domino": 1, "facts": 1}
    assert [(each["label"], each["attribute"]) for each in found["precision_at_10"]["groups"]] == [
        ("circle", "sand"),
        ("square_tile", "grass"),
    ]
    confirmed = {(each["method"], each["label"]) for each in found["slices"] if each["beats_control"]}
    assert len(confirmed) == 6


def test_lists_are_strongest_first_and_figures_match_the_paths(audited):
    found, _ = audited
    for keywords in found["keywords"].values():
        assert [each["score"] for each in keywords] == sorted((each["score"] for each in keywords), reverse=True)
        assert keywords[0]["count"] >= 10
        assert keywords[0]["accuracy"] == 0
    for each in found["slices"]:
        numbers = [int(path.rpartition("/")[2].removesuffix(".png")) for path in each["paths"]]
        assert len(set(numbers)) == each["count"] >= 10
        assert {number % 2 for number in numbers} == {int(each["label"] == "circle")}
        assert each["accuracy"] == pytest.approx(sum(number % 3 > 0 for number in numbers) / len(numbers))
        assert each["low"] <= each["accuracy"] <= each["high"]
        assert each["gap"] == pytest.approx(2 / 3 - each["accuracy"])


def test_a_second_run_is_cached_and_true_groups_change_no_finding(audited, audit, biased_bundle, planted, monkeypatch):
    runs, run = [], ImageEncoder.run
    monkeypatch.setattr(ImageEncoder, "run", lambda *given, **more: runs.append(1) or run(*given, **more))
    again, _ = audit(biased_bundle(), planted / "data.csv", "--vig", encoder=None)
    assert len(runs) == 1, "only the bundle's own check of its graph"
    assert again["precision_at_10"] is None
    assert (again["keywords"], again["slices"]) == (audited[0]["keywords"], audited[0]["slices"])


@pytest.mark.parametrize(
    ("flags", "maskings"),
    [
        ([], set()),
        (["--vig"], {Masking(0.7, True)}),
        (["--vig", "--cam-class", "wrong"], {Masking(0.7, True)}),
        (["--vig", "--tau", "0.4", "--tau-kind", "absolute", "--cam-class", "true"], {Masking(0.4, False)}),
        (["--vig", "--cam", "Grad-CAM"], {Masking(0.7, True)}),
        (["--no-vig", "--cam", "gradcam"], set()),
    ],
)
def test_vig_masks_the_sample_as_asked(audit, biased_bundle, planted, monkeypatch, flags, maskings):
    used, apply = [], Masking.apply
    monkeypatch.setattr(Masking, "apply", lambda self, *given: used.append(self) or apply(self, *given))
    found, _ = audit(biased_bundle(), planted / "data.csv", "--method", "b2t", "--sample", 20, *flags)
    assert (set(used), len(used)) == (maskings, 20 * len(maskings))
    assert found["settings"]["cam"] == ("gradcam" if "--cam" in flags else "served")
    assert {each["method"] for each in found["slices"]} == {"b2t"}


def test_plain_audits_the_other_head_and_classes_with_nothing_to_compare_say_so(
    unskew, biased_bundle, planted, tmp_path
):
    command = ["audit", biased_bundle(), planted / "data.csv", "--out", tmp_path, "--no-captions", "--plain"]
    printed = unskew(*command).stdout
    assert "circle: no errors" in printed
    assert "square_tile: every answer is wrong" in printed
    found = json.loads(unskew(*command, "--json").stdout)
    assert found == json.loads((tmp_path / "audit.json").read_text())
    assert (found["keywords"], found["slices"]) == ({"circle": [], "square_tile": []}, [])


def test_a_bundle_without_a_text_side_borrows_an_encoder(audit, refusal, biased_bundle, planted):
    found, _ = audit(biased_bundle(without="text"), planted / "groups.csv", "--method", "b2t", "--vig")
    assert found["settings"]["vig"]
    assert found["precision_at_10"]["mean"] == {"b2t": 1}
    flags = ["--vig", "--cam", "gradcam"]
    assert "use --cam served" in refusal(biased_bundle(without="text"), planted / "data.csv", *flags)


def test_a_bundle_without_heatmaps_is_audited_without_vig(audit, biased_bundle, planted):
    found, _ = audit(biased_bundle(without="heatmap"), planted / "data.csv", "--method", "b2t", "--vig")
    assert (found["settings"]["vig"], found["settings"]["cam"]) == (False, None)


def test_facts_takes_an_amplified_bundle(audit, biased_bundle, planted, monkeypatch):
    monkeypatch.delattr("unskew_training.audit.mixtures.amplify")
    found, _ = audit(biased_bundle(), planted / "groups.csv", "--method", "facts", "--amplified", biased_bundle())
    assert found["precision_at_10"]["mean"] == {"facts": 1}


@pytest.mark.parametrize("given", [False, True])
def test_vig_masks_for_facts_by_the_amplified_models_map(audit, biased_bundle, planted, monkeypatch, given):
    drawn, heatmaps = {}, HeatmapSource.heatmaps

    def noted(self, images, targets):
        drawn[len(images)] = self.cache.key(b"")
        return heatmaps(self, images, targets)

    monkeypatch.setattr(HeatmapSource, "heatmaps", noted)
    flags = ["--vig", "--sample", 22, "--method"]
    audit(biased_bundle(), planted / "data.csv", *flags, "domino", encoder=None)
    own = drawn.pop(22)
    audit(
        biased_bundle(), planted / "data.csv", *flags, "facts", *["--amplified", biased_bundle()] * given, encoder=None
    )
    # The bundle that is given here is the audited one again, so only the linear head has other maps.
    assert (drawn[22] == own) == given


def test_vig_and_facts_share_one_amplified_fit_and_one_backbone(
    audit, biased_bundle, planted, tiny_encoder, monkeypatch
):
    # The bundle does not record the folder that its encoder came from.
    monkeypatch.setattr("unskew_training.audit.subject.resolve", lambda _: resolve(tiny_encoder))
    fits, amplify = [], mixtures.amplify
    monkeypatch.setattr(mixtures, "amplify", lambda *given: fits.append(1) or amplify(*given))
    backbones, heatmaps = [], networks.grad_cam_heatmaps
    monkeypatch.setattr(
        networks, "grad_cam_heatmaps", lambda *given, **more: backbones.append(given[0]) or heatmaps(*given, **more)
    )
    monkeypatch.setattr(significance, "SHUFFLES", 1)
    flags = ["--vig", "--cam", "hirescam", "--sample", 20, "--method", "facts"]
    audit(biased_bundle(), planted / "data.csv", *flags, encoder=None)
    assert len(fits) == 2, "one for the true answers, and one for the shuffle"
    assert [each is backbones[0] for each in backbones] == [True, True]


def test_without_vig_only_the_reports_pictures_get_a_heatmap(audit, biased_bundle, planted, monkeypatch, tmp_path):
    bundle, drawn, remember = biased_bundle(), [], HeatmapSource.remember
    monkeypatch.setenv("UNSKEW_CACHE", str(tmp_path))
    monkeypatch.setattr(HeatmapSource, "remember", lambda *given: drawn.append(1) or remember(*given))
    # The plain head gives one answer to all, so there is no finding to show.
    found, _ = audit(bundle, planted / "data.csv", "--plain", encoder=None)
    assert len(drawn) == len({path for cause in found["causes"] for path in cause["paths"][:6]}) < 96


def test_masks_give_the_overlap_of_each_group(audit, biased_bundle, planted, tmp_path):
    Image.new("L", (80, 64), 255).save(tmp_path / "all.png")
    rows = [f"{planted}/{row},all.png" for row in (planted / "groups.csv").read_text().splitlines()[1:7]]
    (tmp_path / "data.csv").write_text("\n".join(["path,label,attribute,mask", *rows]))
    found, out = audit(biased_bundle(), tmp_path / "data.csv")
    assert [each["count"] for each in found["mask_overlap"]] == [2, 1, 1, 2]
    assert all(each["core"] > 0 == each["spurious"] for each in found["mask_overlap"])
    assert found["classes"]["circle"]["status"] == "too_few_images"
    assert "Where the model looks" in (out / "report.html").read_text()


def test_fit_takes_the_keywords(audited, fit_tiny):
    found, out = audited
    manifest = json.loads((fit_tiny("--keywords", out / "audit.json") / "manifest.json").read_text())
    for label, keywords in manifest["keywords"].items():
        assert keywords[0] == next(each["keyword"] for each in found["keywords"][label] if not each["names_class"])
    assert list(manifest["keywords"]) == list(found["keywords"])


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--method", "b2t,magic"], 2, "choose among b2t,domino,facts"),
        (["--tau", "nan"], 2, "finite"),
        (["--tau", "1.5"], 2, "less than or equal to 1"),
        (["--cam", "lime"], 2, "gradcam++"),
        (["--tau", "0.4"], 2, "'--tau': it needs --vig"),
        (["--no-vig", "--tau-kind", "absolute"], 2, "'--tau-kind': it needs --vig"),
        (["--cam", "gradcam"], 2, "'--cam': it needs --vig, or --no-vig"),
        (["--cam-class", "true"], 2, "'--cam-class': it needs --vig, or --no-vig"),
        (["--vig", "--cam", "fullgrad"], 1, "needs a convolutional network"),
        (["--classes", "a,b"], 1, "names its own classes"),
        (["--vocabulary", "nowhere.txt"], 1, "nowhere.txt"),
    ],
)
def test_bad_flags_are_refused(refusal, biased_bundle, planted, flags, status, message):
    assert message in refusal(biased_bundle(), planted / "data.csv", *flags, status=status)


@pytest.mark.real
def test_the_real_encoder_names_the_backgrounds(audit, real_bundle, data):
    flags = ["--plain", "--no-vig", "--method", "b2t"]
    found, _ = audit(real_bundle, data / "waterbirds/val-small.csv", *flags, encoder=None)
    top = {label: {each["keyword"] for each in keywords[:5]} for label, keywords in found["keywords"].items()}
    assert top["landbird"] & {"water", "ocean", "sea", "lake"}
    assert top["waterbird"] & {"forest", "woods", "jungle", "trees"}
