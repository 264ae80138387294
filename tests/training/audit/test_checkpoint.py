import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torchvision import models

import unskew
from rig import tiny
from unskew.head import Head
from unskew_training.audit.networks import grad_cam_heatmaps, load_checkpoint


@pytest.fixture(scope="module")
def checkpoint(planted, tmp_path_factory):
    """A seeded ResNet that answers by the background, saved as a distributed trainer saves it."""
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", num_classes=2).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    batch = torch.stack([transform(Image.open(planted / f"{number}.png")) for number in (1, 2)])
    with torch.no_grad():
        centres = network.forward_head(network.forward_features(batch), pre_logits=True)
        network.fc.load_state_dict({"weight": centres, "bias": -(centres**2).sum(dim=1) / 2})
    file = tmp_path_factory.mktemp("checkpoint") / "model.pth"
    torch.save(
        {"epoch": 3, "state_dict": {f"module.{name}": each for name, each in network.state_dict().items()}}, file
    )
    return file


def test_a_timm_checkpoint_is_audited_with_grad_cam(audit, checkpoint, planted):
    found, _ = audit(f"timm:test_resnet/{checkpoint}", planted / "groups.csv", "--method", "b2t", "--sample", 40)
    assert (found["model"], found["settings"]["cam"]) == ("timm:test_resnet/model.pth", "gradcam")
    assert found["accuracy"] == pytest.approx(2 / 3)
    assert found["precision_at_10"]["mean"] == {"b2t": 1}


def test_classes_gives_the_order_of_the_outputs(audit, checkpoint, planted, tmp_path):
    (tmp_path / "two.csv").write_text(f"path,label\n{planted}/1.png,circle\n{planted}/2.png,square_tile")
    model = f"timm:test_resnet/{checkpoint}"
    assert audit(model, tmp_path / "two.csv")[0]["accuracy"] == 1
    assert audit(model, tmp_path / "two.csv", "--classes", "square_tile, circle")[0]["accuracy"] == 0


@pytest.mark.parametrize(
    ("library", "architecture"), [("torchvision", "resnet18"), ("torchvision", "densenet121"), ("timm", "test_vit")]
)
def test_a_network_gets_its_librarys_pixels_and_gives_heatmaps(library, architecture, tmp_path):
    torch.manual_seed(0)
    network = (timm.create_model if library == "timm" else models.get_model)(architecture, num_classes=2).eval()
    save_file(network.state_dict(), tmp_path / "model.safetensors")
    backbone = load_checkpoint(library, architecture, tmp_path / "model.safetensors", 2)
    image, preprocessing = tiny.noise_image(0, (427, 301)), backbone.preprocessing
    pixels, reference = preprocessing.load(image), backbone.reference_pixels(image)
    assert (
        np.abs((pixels / 255 - preprocessing.mean) / preprocessing.std - reference.permute(1, 2, 0).numpy()).max()
        < 1e-4
    )
    assert torch.equal(backbone.image(reference[None]), network(reference[None]))
    heatmap_source = grad_cam_heatmaps(backbone, architecture, Head.from_banks("ab", np.eye(2), 1.0), "hirescam", "cpu")
    assert np.abs(heatmap_source.compute(pixels, 0) - heatmap_source.compute(pixels, 1)).max() == pytest.approx(
        1, abs=0.1
    )


def test_a_checkpoint_that_does_not_fit_is_refused(refusal, checkpoint, planted, tmp_path):
    data = planted / "data.csv"
    assert "timm:ARCH/" in refusal(checkpoint, data)
    assert "a file of its weights" in refusal("timm:resnet50", data)
    assert "no architecture 'nothing'" in refusal(f"torchvision:nothing/{checkpoint}", data)
    assert "with 3 classes" in refusal(f"timm:test_resnet/{checkpoint}", data, "--classes", "circle,square_tile,star")
    torch.save(torch.nn.Linear(1, 1), tmp_path / "pickled.pt")
    assert "save model.state_dict()" in refusal(f"timm:test_resnet/{tmp_path}/pickled.pt", data)


def test_a_checkpoint_is_audited_without_a_broken_image_and_says_how_it_prepares_the_rest(
    checkpoint, planted, tiny_encoder, tmp_path, caplog
):
    rows = ["path,label", "lost.png,square_tile", f"{planted}/1.png,circle", f"{planted}/2.png,square_tile"]
    (tmp_path / "data.csv").write_text("\n".join(rows))
    found = unskew.audit(f"timm:test_resnet/{checkpoint}", tmp_path / "data.csv", captions=False, encoder=tiny_encoder)
    assert (found.to_dict()["accuracy"], [each.path for each in found.unreadable]) == (1, [str(tmp_path / "lost.png")])
    assert "Preparing images as timm does for test_resnet: 160 pixels" in caplog.text
