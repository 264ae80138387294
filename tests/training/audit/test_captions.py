import subprocess
import sys

import pytest
import torch
import transformers
from PIL import Image

from unskew.errors import UnskewError
from unskew_training.audit.captions import Captioner

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "meadow", "circle", "dune"]
TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
VISION = {**TOWER, "image_size": 32, "patch_size": 16}
TEXT = {**TOWER, "vocab_size": len(WORDS), "bos_token_id": 2, "sep_token_id": 3, "pad_token_id": 0}


@pytest.fixture(scope="module", params=["blip", "encoder-decoder"])
def captioner(request, tmp_path_factory):
    """A tiny captioner of each common layout, which can only say meadow."""
    folder = tmp_path_factory.mktemp("captioner")
    tokenizer = transformers.BertTokenizer(vocab={word: index for index, word in enumerate(WORDS)})
    torch.manual_seed(0)
    if request.param == "blip":
        model = transformers.BlipForConditionalGeneration(
            transformers.BlipConfig(text_config=TEXT, vision_config=VISION)
        )
        pixels = transformers.BlipImageProcessor(size={"height": 32, "width": 32})
        parts, decoder = [transformers.BlipProcessor(pixels, tokenizer)], model.text_decoder
    else:
        towers = transformers.ViTConfig(**VISION), transformers.BertConfig(**TEXT)
        config = transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(*towers)
        model = transformers.VisionEncoderDecoderModel(config)
        parts, decoder = [transformers.ViTImageProcessor(size={"height": 32, "width": 32}), tokenizer], model.decoder
    for bias in (decoder.cls.predictions.bias, decoder.cls.predictions.decoder.bias):
        bias.data[WORDS.index("meadow")] = 100
    for part in [model, *parts]:
        part.save_pretrained(folder)
    return folder


def test_only_some_errors_are_captioned_and_only_once(audit, biased_bundle, planted, captioner, monkeypatch):
    flags = ["--captions", "--captioner", captioner, "--max-captions", 3, "--method", "b2t"]
    found, _ = audit(biased_bundle(), planted / "data.csv", *flags)
    assert (found["settings"]["captioned"], found["settings"]["captioner"]) == (6, captioner.name)
    assert "meadow meadow" in " ".join(each["keyword"] for each in found["keywords"]["circle"])
    monkeypatch.delattr(Captioner, "_generate")
    assert audit(biased_bundle(), planted / "data.csv", *flags)[0] == found


def test_a_model_that_cannot_caption_is_refused(tiny_encoder):
    with pytest.raises(UnskewError, match="cannot load it as a captioner"):
        Captioner(tiny_encoder, "cpu")([Image.new("RGB", (8, 8))], 1)


@pytest.mark.real
def test_the_default_captioner_describes_the_image_without_repeating_the_request():
    (caption,) = Captioner("HuggingFaceTB/SmolVLM-256M-Instruct", "cpu")([Image.new("RGB", (90, 60), "red")], 1)
    assert "red" in caption.lower()
    assert "Describe" not in caption


def test_a_captioners_own_code_is_neither_run_nor_offered(tmp_path, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda _: "y")
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}')
    with pytest.raises(UnskewError, match="needs code of its own"):
        Captioner(str(tmp_path), "cpu")([Image.new("RGB", (8, 8))], 1)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("captioner", ["blip"], indirect=True)
def test_a_fresh_program_that_audits_prints_nothing(biased_bundle, planted, captioner, tmp_path, monkeypatch, capfd):
    """In a process of its own, since pytest takes in logs and warnings that would otherwise be printed."""
    bundle = biased_bundle()
    monkeypatch.setenv("UNSKEW_CACHE", str(tmp_path))
    script = (
        "import sys, unskew; found = unskew.audit(*sys.argv[1:3], captioner=sys.argv[3], max_captions=2);"
        "assert found.to_dict()['settings']['captioned'] == 4"
    )
    capfd.readouterr()
    subprocess.run([sys.executable, "-c", script, bundle, planted / "data.csv", captioner], check=True)
    assert capfd.readouterr() == ("", "")
