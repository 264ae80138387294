"""The contenders. Each takes a bundle's folder, loads, and returns a function from files to embeddings or None."""

import os

import numpy as np
from PIL import Image

from benchmarks.tables import machine
from unskew.bundle import Bundle
from unskew.support.parallel import cpu_count, ordered_map
from unskew.task import fill

TORCH_BATCH = 8


def _model_and_prompts(folder):
    manifest = Bundle.open(folder).manifest
    task = manifest.task
    return manifest.encoder.name.removeprefix("hf:"), [fill(task.template, task.wording(each)) for each in task.labels]


def unskew(folder, runtime="auto"):
    from unskew.predictor import Predictor

    predictor = Predictor(Bundle.open(folder), "cpu", runtime=runtime)
    return lambda files: [answer.embedding for answer in predictor.predict_each(files, lambda file: file)]


def pipeline(folder):
    import transformers

    name, prompts = _model_and_prompts(folder)
    classify = transformers.pipeline("zero-shot-image-classification", name, device="cpu")

    def run(files):
        classify([str(file) for file in files], candidate_labels=prompts, hypothesis_template="{}")

    return run


def torch_loop(folder):
    """Batched, with the labels embedded once, and in bf16 on a processor that has it."""
    import torch
    from transformers import AutoModel, AutoProcessor

    name, prompts = _model_and_prompts(folder)
    model, processor = AutoModel.from_pretrained(name).eval(), AutoProcessor.from_pretrained(name)
    if torch.ops.mkldnn._is_mkldnn_bf16_supported() and "bf16" in machine():
        model = model.bfloat16()
    with torch.inference_mode():
        labels = model.get_text_features(**processor(text=prompts, padding="max_length", return_tensors="pt"))

    @torch.inference_mode()
    def run(files):
        embeddings = []
        for start in range(0, len(files), TORCH_BATCH):
            images = [Image.open(file).convert("RGB") for file in files[start : start + TORCH_BATCH]]
            batch = model.get_image_features(
                **processor(images=images, return_tensors="pt").to(model.dtype)
            ).pooler_output
            (batch @ labels.pooler_output.T).argmax(dim=1)
            embeddings += list(batch.float().numpy())
        return embeddings

    return run


def _import_openvino():
    os.environ |= {"OPENVINO_TELEMETRY_OPTOUT": "1", "NNCF_CI": "1"}
    import openvino

    return openvino


def _tensor(preprocessing, file):
    pixels = preprocessing.load(file).astype(np.float32)
    mean, std = (255 * np.float32(values) for values in (preprocessing.mean, preprocessing.std))
    return np.ascontiguousarray(((pixels - mean) / std).transpose(2, 0, 1)[None])


def prepare_openvino(folder, files, target):
    """NNCF's recipe for transformers, SmoothQuant included, calibrated on the very files that are timed."""
    openvino = _import_openvino()
    import nncf
    import torch
    from transformers import AutoModel

    from unskew_training.backbones.backbone import Tower

    model = AutoModel.from_pretrained(_model_and_prompts(folder)[0], attn_implementation="sdpa")
    tower = Tower(model, lambda model, pixels: model.get_image_features(pixel_values=pixels).pooler_output)
    preprocessing = Bundle.open(folder).encoder.info.preprocessing
    tensors = [_tensor(preprocessing, file) for file in files[:32]]
    converted = openvino.convert_model(tower, example_input=torch.from_numpy(tensors[0]), input=[*tensors[0].shape])
    quantised = nncf.quantize(converted, nncf.Dataset(tensors), model_type=nncf.ModelType.TRANSFORMER)
    openvino.save_model(quantised, target)


def openvino_int8(folder, model):
    """Tuned for throughput, with unskew's own decoder running beside it on every core."""
    openvino = _import_openvino()
    preprocessing = Bundle.open(folder).encoder.info.preprocessing
    queue = openvino.AsyncInferQueue(openvino.compile_model(model, "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"}))
    results = {}
    queue.set_callback(lambda request, index: results.update({index: request.get_output_tensor().data[0].copy()}))

    def run(files):
        for index, tensor in enumerate(ordered_map(lambda file: _tensor(preprocessing, file), files, cpu_count())):
            queue.start_async(tensor, index)
        queue.wait_all()
        return [results[index] for index in range(len(files))]

    return run
