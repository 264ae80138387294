"""The setting of the ViG-Bias paper: an ImageNet ResNet, fine-tuned on skewed data with no care for its groups."""

import timm
import torch
from PIL import Image

from unskew.data.datasets import load_dataset
from unskew.support.notices import progress

# The paper's is a ResNet-50 trained for 50 to 300 epochs, which two cores cannot do.
ARCHITECTURE = "resnet18.a1_in1k"
STEPS, BATCH = 150, 32


def fine_tuned(train, folder):
    """MODEL for `unskew audit`. The weights stay in `folder`, and are trained only if they are not there."""
    file = folder / f"{train.parent.name}-{ARCHITECTURE}.pt"
    if not file.exists():
        torch.save(_trained(load_dataset(train, None)).state_dict(), file)
    return f"timm:{ARCHITECTURE}/{file}"


def _trained(dataset):
    torch.manual_seed(0)
    classes = sorted(set(dataset.labels))
    network = timm.create_model(ARCHITECTURE, pretrained=True, num_classes=len(classes))
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    for early in (network.conv1, network.bn1, network.layer1, network.layer2):
        early.requires_grad_(False)
    network.to(memory_format=torch.channels_last).train()
    optimiser = torch.optim.AdamW([each for each in network.parameters() if each.requires_grad])
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, total_steps=STEPS)
    rows = list(torch.utils.data.RandomSampler(dataset.examples, num_samples=STEPS * BATCH))
    for step in progress(range(STEPS), "Fine-tuning", unit="step"):
        batch = [dataset.examples[row] for row in rows[step * BATCH : (step + 1) * BATCH]]
        pixels = torch.stack([prepare(Image.open(each.image).convert("RGB")) for each in batch])
        targets = torch.tensor([classes.index(each.label) for each in batch])
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(pixels), targets).backward()
        optimiser.step()
        schedule.step()
    return network
