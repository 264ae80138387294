"""Writing a bundle: an encoder's graphs, with heads on them, as one folder that appears whole or not at all."""

import json
import shutil
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import TensorProto, helper
from safetensors.numpy import save_file

from unskew.bundle import Bundle, save_heads
from unskew.errors import UnskewError
from unskew.head import Head
from unskew.manifest import FORMAT_VERSION, MANIFEST_FILE, OWN_FILES, PROBE_FILE, Provenance, content_id
from unskew.output import MAIN
from unskew.runtime.encoders import GRAPH_FILE, PREVIEW, TOKENIZER_FILE, Encoder
from unskew.support.arrays import Array
from unskew.support.cache import Cache
from unskew.support.files import sha256_of, staged
from unskew.version import __version__
from unskew_training.export.checks import probe_image, run_each
from unskew_training.export.graphs import OPSET, WEIGHTS_FILE, Nodes, floats, keep_only, set_nodes

_HEAD_PREFIX = "head/"


def write_bundle(
    out: Path, encoder: Encoder, heads: Mapping[str, Head], provenance: Provenance, *, slim: bool = False
) -> Bundle:
    """A slim bundle lists the hashes of the full one, to have its id, but neither reads nor runs the weights."""
    if slim and encoder.folder == out.resolve():
        raise UnskewError(f"{out}: a slim bundle cannot replace the one that lends its encoder; choose another --out")
    cache, pixels = Cache("bundle"), encoder.info.preprocessing.load(probe_image())[None]
    probe = {name: _probe_embedding(encoder, name, pixels, cache) for name in encoder.info.graphs if _is_image(name)}
    if main := heads.get(MAIN):
        _check_baking(main, np.stack(list(probe.values())))
    hashes = {}
    with staged(out) as folder:
        folder.mkdir()
        for name, content in _encoder_files(encoder, main):
            hashes[name] = _file_hash(content, cache) if isinstance(content, Path) else sha256(content).hexdigest()
            if not slim:
                (file := folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(content, file) if isinstance(content, Path) else file.write_bytes(content)
        save_file({"pixels": pixels} | probe, folder / PROBE_FILE)
        head_infos = save_heads(folder, heads)
        hashes |= {name: sha256_of(folder / name) for name in OWN_FILES}
        for name in OWN_FILES if slim else hashes:
            # safetensors writes for the owner alone, and a container often runs as another user.
            (folder / name).chmod(0o644)
        manifest = {
            "format_version": FORMAT_VERSION,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "unskew_version": __version__,
            **provenance.model_dump(mode="json"),
            "encoder": encoder.info.model_dump(mode="json"),
            "heads": {name: info.model_dump(mode="json") for name, info in head_infos.items()},
            "hashes": dict(sorted(hashes.items())),
        } | ({"slim": True} if slim else {})
        (folder / MANIFEST_FILE).write_text(json.dumps({"id": content_id(manifest)} | manifest, indent=1))
    return Bundle.open(out, [encoder])


def _is_image(graph: str) -> bool:
    return graph.startswith("image.") or graph == PREVIEW


def _encoder_files(encoder: Encoder, head: Head | None) -> Iterator[tuple[str, Path | bytes]]:
    """Each file's name in the bundle, with the file to copy, or with the content of a graph that has the head on."""
    for name in encoder.info.graphs:
        graph = encoder.graph(name)
        variant = encoder.int8_text if name == "text" else encoder.variant(name)
        for file in filter(None, (graph, variant)):
            yield f"graphs/{name}/{file.name}", _baked(file, head) if _is_image(name) else file
        if (weights := graph.with_name(WEIGHTS_FILE)).exists():
            yield f"graphs/{name}/{WEIGHTS_FILE}", weights
    if "text" in encoder.info.graphs:
        yield TOKENIZER_FILE, encoder.folder / TOKENIZER_FILE


def _file_hash(file: Path, cache: Cache) -> str:
    """Remembered until the file changes."""
    status = file.stat()
    key = cache.key(repr((file.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
    if (digest := cache.get(key)) is None:
        cache.put(key, digest := sha256_of(file).encode())
    return digest.decode()


def _probe_embedding(encoder: Encoder, name: str, pixels: Array, cache: Cache) -> Array:
    key = cache.key(encoder.info.graphs[name].digest.encode() + pixels.tobytes())
    if (embedding := cache.get(key)) is None:
        cache.put(key, embedding := run_each(encoder.graph(name), {"pixels": pixels}).tobytes())
    return np.frombuffer(embedding, np.float32)


def _baked(file: Path, head: Head | None) -> bytes:
    model = onnx.load(file, load_external_data=False)
    _bake(model.graph, head)
    return model.SerializeToString()


def _check_baking(head: Head, embeddings: Array) -> None:
    """Run the head's nodes as a graph of their own."""
    source = helper.make_tensor_value_info("embedding", TensorProto.FLOAT, [None, embeddings.shape[1]])
    _bake(graph := helper.make_graph([], "head", [source], []), head)
    with TemporaryDirectory() as folder:
        model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])
        onnx.save(model, file := Path(folder, GRAPH_FILE))
        logits = run_each(file, {"embedding": embeddings}, "logits")
    if not np.allclose(logits, head.logits(embeddings), rtol=1e-2, atol=5e-2):
        raise UnskewError("the head that is baked onto the image graphs does not give the fitted head's answers")


def _bake(graph: onnx.GraphProto, head: Head | None) -> None:
    """Add the head's formula in fp32, in place of any that the graph has, so that any ONNX runtime gives `logits`."""
    set_nodes(graph, [node for node in graph.node if not node.name.startswith(_HEAD_PREFIX)])
    keep_only(graph.output, lambda output: output.name != "logits")
    if head is None:
        return
    tail = Nodes(graph, _HEAD_PREFIX)
    moved = "embedding" if head.image_matrix is None else tail.add("MatMul", "embedding", floats(head.image_matrix.T))
    if head.normalise:
        moved = tail.add("Div", moved, tail.add("Max", tail.add("ReduceL2", moved, np.array([1])), floats(1e-12)))
    similarities = tail.add("MatMul", moved, floats(head.scale * head.bank.T))

    # Banks differ in size, so they are laid out as (classes, largest bank), with the spare places masked.
    places = np.arange(head.sizes.max())
    is_real = places < head.sizes[:, None]
    banks = tail.add("Gather", similarities, head.starts[:, None] + places * is_real, axis=1)
    masked = tail.add("Add", banks, floats(np.where(is_real, 0, -1e4)))
    # Spelled out, so that no provider exponentiates before subtracting the maximum: exp(89) overflows.
    bank_axis = np.array([2])
    peaks = tail.add("ReduceMax", masked, bank_axis)
    sums = tail.add("ReduceSum", tail.add("Exp", tail.add("Sub", masked, peaks)), bank_axis)
    pooled = tail.add("Squeeze", tail.add("Add", peaks, tail.add("Log", sums)), bank_axis)

    shift = floats(head.offsets - np.log(head.sizes) / head.temperature)
    tail.add("Add", tail.add("Div", pooled, floats(head.temperature)), shift, output="logits")
    graph.node.extend(tail.nodes)
    graph.output.append(helper.make_tensor_value_info("logits", TensorProto.FLOAT, [None, len(head.labels)]))
