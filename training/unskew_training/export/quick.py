"""Adding each graph's quick form to an export.

It lies beside the graph and leaves its digest alone, so embeddings that were logged or cached for it stay usable.
"""

from importlib.util import find_spec
from pathlib import Path

import onnx
from safetensors.numpy import load_file

from unskew.errors import UnskewError
from unskew.runtime.encoders import GRAPH_FILE, PREVIEW, QUICK_FILE, TOKENIZER_FILE, Encoder
from unskew.runtime.tokenizing import SentenceTokenizer
from unskew.support.arrays import Array
from unskew.support.notices import notice
from unskew.support.public import RuntimeName
from unskew.task import DEFAULT_TEMPLATE, fill
from unskew_training import knowledge
from unskew_training.export.checks import REFERENCE_FILE, cosines, run_each
from unskew_training.export.fp16 import to_fused_fp16
from unskew_training.export.graphs import save_variant
from unskew_training.export.int8 import quantise
from unskew_training.export.samples import SENTENCES
from unskew_training.export.static import with_fixed_scales

# The least mean cosine between a quick form and its graph. Two int8 forms each have an error of their own.
_LEAST_COSINES = {"image.int8": 0.995, PREVIEW: 0.995, "image.fp16": 0.9995, "text": 0.999}
# The probe is among the images, and a bundle must pass with it on either runtime.
_LEAST_OF_ANY = 0.993
# Left where a form fell short, so that it is not made again.
_REFUSED_FILE = "quick.refused"


def add_quick_forms(encoder: Encoder) -> None:
    names = [name for name in _LEAST_COSINES if name in encoder.info.graphs]
    for name in names:
        graph = encoder.graph(name)
        is_settled = graph.with_name(QUICK_FILE).exists() or graph.with_name(_REFUSED_FILE).exists()
        # A form is checked on the runtime that it is for.
        on: RuntimeName = "openvino" if name in ("image.int8", PREVIEW) else "onnxruntime"
        if not is_settled and find_spec(on) and (name != "text" or "image.int8" in names):
            notice(f"Making the quick form of the {name} graph.")
            model, feeds = _text_form(encoder) if name == "text" else _image_form(encoder, name)
            _keep_if_faithful(model, graph, feeds, on)


def _image_form(encoder: Encoder, name: str) -> tuple[onnx.ModelProto, dict[str, Array]]:
    reference, fp32 = load_file(encoder.folder / REFERENCE_FILE), encoder.folder / "graphs/image.fp32" / GRAPH_FILE
    if name == "image.fp16":
        return to_fused_fp16(fp32, reference["calibration"][:2]), {"pixels": reference["pixels"][:3]}
    return with_fixed_scales(encoder.graph(name), reference["calibration"]), {"pixels": reference["pixels"]}


def _text_form(encoder: Encoder) -> tuple[onnx.ModelProto, dict[str, Array]]:
    assert encoder.info.tokenizing is not None
    tokenizer = SentenceTokenizer(encoder.folder / TOKENIZER_FILE, encoder.info.tokenizing)
    prompts = [fill(DEFAULT_TEMPLATE, concept) for concept in knowledge.concepts()[::20]]
    tokens = tokenizer([sentence for sentence in [*SENTENCES, *prompts] if tokenizer.fits(sentence)])
    return quantise(encoder.graph("text"), tokens[::2]), {"tokens": tokens[1::2]}


def _keep_if_faithful(model: onnx.ModelProto, graph: Path, feeds: dict[str, Array], on: RuntimeName) -> None:
    draft = graph.with_name(f"{QUICK_FILE}.partial")
    save_variant(model, draft)
    try:
        agreement = cosines(run_each(draft, feeds, on=on), run_each(graph, feeds))
        is_faithful = agreement.mean() >= _LEAST_COSINES[graph.parent.name] and agreement.min() >= _LEAST_OF_ANY
    except UnskewError:
        is_faithful = False
    if is_faithful:
        draft.replace(graph.with_name(QUICK_FILE))
    else:
        notice(f"The quick form of the {graph.parent.name} graph strays too far from it, and is left out.")
        draft.unlink()
        graph.with_name(_REFUSED_FILE).touch()
