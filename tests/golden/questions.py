"""What `make` asks a release. The questions are stored beside the answers, so edits here reach later releases only.

`any` names the fields, at any depth, whose values are not held. Nothing is asked that `fit` or `audit` must compute
anew, nor a comparison in which one group is traded for another, since those methods may improve.
"""

import re
from pathlib import Path

from tests.golden.replay import DAYS

IMAGES = [*(f"images/{index:02}.png" for index in range(6)), "images/photo.jpg"]
IDS = [f"p{index:02}" for index in range(32)]
SCORE = "score bundles/projected inputs.csv --out scores --embeddings --part-size 16 --device cpu --json"

_STORE = "--store sqlite:///log.db"
_GROUPS = f"log groups {_STORE} --days {DAYS} --json"
_ON_CPU = "--device cpu --json"
# The mix is that of the last day, whenever that is.
_MIX = ["mix"]


def _step(command, status=0, **more):
    return {"command": command.split(), "status": status, **more}


# Each list of steps starts on a fresh copy of the stored files.
COMMANDS = {
    "classify": [_step(f"classify bundles/scenes {' '.join(IMAGES)} {_ON_CPU}")],
    "classify, with a bad image": [
        _step(f"classify bundles/projected images/broken.png {' '.join(IMAGES)} {_ON_CPU}", 1, any=["error"])
    ],
    # int8 rounds differently from one processor to the next. These images are far from a tie.
    "classify, at the default precision": [
        _step(f"classify bundles/default {' '.join(IMAGES[:6])} {_ON_CPU}", tolerance=0.1)
    ],
    "classify, with a slim bundle and an error bound": [
        _step(f"classify bundles/bounded {' '.join(IMAGES)} images/30.png images/31.png {_ON_CPU}")
    ],
    "classify, with no bundle or no image": [_step("classify nowhere images/00.png", 1), _step("classify nowhere", 2)],
    "evaluate": [
        _step(f"evaluate bundles/projected data.csv --weights weights.csv {_ON_CPU}"),
        _step(f"evaluate bundles/scenes data.csv {_ON_CPU}"),
        _step(f"evaluate bundles/bounded data.csv --group-by class {_ON_CPU}"),
        _step(f"evaluate bundles/projected todo.csv {_ON_CPU}"),
    ],
    "explain": [
        _step(f"explain bundles/projected images/00.png --out a.png {_ON_CPU}"),
        _step(f"explain bundles/scenes images/01.png --out b.png --plain --target circle {_ON_CPU}"),
    ],
    "compare": [
        _step(f"compare bundles/projected bundles/projected data.csv --min-group-size 8 {_ON_CPU}"),
        _step(f"compare bundles/projected bundles/projected data.csv {_ON_CPU}", 3),
        _step(f"compare bundles/projected bundles/scenes data.csv --min-group-size 8 --strict {_ON_CPU}", 1),
    ],
    "the log's rows": [_step(f"log show {' '.join(IDS)} other-labels outsider {_STORE}", tolerance=0)],
    "a shared log's rows": [_step(f"log show {' '.join(IDS[:12])} --store sqlite:///shared.db", tolerance=0)],
    "the log's groups": [_step(_GROUPS, any=_MIX)],
    "the log's embeddings": [
        _step("compare bundles/projected bundles/scenes sqlite:///log.db --min-group-size 2 --strict --json", 1)
    ],
    "the log takes feedback": [
        _step(f"feedback feedback.csv {_STORE} --json", 1, any=["error", "place"]),
        _step(f"log show p00 p31 {_STORE}", any=["labelled_at"]),
        _step(_GROUPS, any=_MIX),
    ],
    "the log forgets": [
        _step(f"log delete p00 {_STORE}"),
        _step(f"log show p00 {_STORE}", 1),
        _step(_GROUPS, any=_MIX),
        _step(f"log prune --days 0 --include-labelled {_STORE}"),
        _step(f"log show p01 {_STORE}", 1),
    ],
}

_ZERO_SHOT = {"inputs": "@images/03.png", "parameters": {"candidate_labels": ["circle", "square"]}}
_EMBED_IMAGES = {"input": ["@images/00.png", "@images/01.png"], "modality": "image"}

# These go in order to one server, which starts on the stored log.
REQUESTS = {
    "groups, as stored": {"route": "GET /v1/groups", "any": _MIX},
    "classify a raw body": {"route": "POST /v1/classify?id=n1&plain=true&attribute=grass", "raw": "images/00.png"},
    "classify an upload": {"route": "POST /v1/classify", "upload": "images/01.png", "form": {"id": "n2"}},
    "classify JSON": {"route": "POST /v1/classify", "json": {"image": "@images/photo.jpg"}, "any": ["id"]},
    "classify a list": {
        "route": "POST /v1/classify/batch",
        "json": {"images": ["@images/04.png", "@images/broken.png"], "id": ["b1", "b2"]},
    },
    "classify an unknown task": {"route": "POST /v1/classify?task=nothing", "raw": "images/00.png"},
    "classify other labels": {"route": "POST /v1/classify?id=n3&labels=kite,ball,tent", "raw": "images/02.png"},
    "classify a stored id again": {"route": "POST /v1/classify?id=p00", "raw": "images/00.png"},
    "classify a stored id with another image": {"route": "POST /v1/classify?id=p00", "raw": "images/01.png"},
    "classify a bad image": {"route": "POST /v1/classify", "raw": "images/broken.png"},
    "explain": {"route": "POST /v1/explain?id=n4&target=square", "raw": "images/01.png"},
    "explain as a picture": {
        "route": "POST /v1/explain?id=n5",
        "raw": "images/02.png",
        "headers": {"Accept": "image/png"},
    },
    "model": {"route": "GET /v1/model", "any": ["cores_per_worker"]},
    "Hugging Face": {"route": "POST /", "json": _ZERO_SHOT, "any": ["id"]},
    "Hugging Face, other labels": {
        "route": "POST /",
        "json": _ZERO_SHOT | {"parameters": {"candidate_labels": ["kite", "ball"], "hypothesis_template": "one {}"}},
        "any": ["id"],
    },
    "Hugging Face's health": {"route": "GET /health"},
    "Hugging Face's info": {"route": "GET /info", "any": ["version"]},
    "embed text": {"route": "POST /v1/embeddings", "json": {"model": "raw", "input": "a ring"}},
    "embed text, projected, in base64": {
        "route": "POST /v1/embeddings",
        "json": {"model": "projected", "input": ["a ring"], "encoding_format": "base64"},
    },
    "embed images": {"route": "POST /v1/embeddings", "json": {"model": "raw", **_EMBED_IMAGES}},
    "embed images, projected": {"route": "POST /v1/embeddings", "json": {"model": "projected", **_EMBED_IMAGES}},
    "embedding models": {"route": "GET /v1/models"},
    "an embedding model": {"route": "GET /v1/models/raw"},
    "feedback on a new prediction": {"route": "POST /v1/feedback", "json": {"id": "n1", "label": "circle"}},
    "feedback on an unknown id": {"route": "POST /v1/feedback", "json": {"id": "nobody", "label": "circle"}},
    "feedback on stored predictions": {
        "route": "POST /v1/feedback",
        "json": [
            {"id": "p31", "label": "square_tile", "attribute": "sand"},
            {"id": "p00", "label": "circle"},
            {"id": "p01", "label": "circle"},
            {"id": "p02", "label": "triangle"},
            {"id": "p03", "none_of_these": True},
            {"id": "p04", "withdraw": True},
        ],
    },
    "groups, with the new traffic": {"route": f"GET /v1/groups?days={DAYS}", "any": _MIX},
    "metric names": {"route": "GET /metrics"},
    **{path: {"route": f"GET {path}"} for path in ("/livez", "/readyz", "/ui", "/docs")},
}

# The pages whose examples are run, with the classes that those speak of.
PROGRAMS = {
    **{
        page: {"language": "python", "classes": ["helmet", "no helmet"]} for page in ("README.md", "docs/any-labels.md")
    },
    "docs/walkthrough.md": {"language": "sh", "classes": ["dog", "cat"]},
    **{
        f"docs/{page}.md": {"language": "python", "classes": ["glass", "metal"]}
        for page in ("python", "audit", "training", "scoring")
    },
}


def programs():
    """The examples of today's manual, as they stand there."""

    def code(page, language):
        return "".join(
            re.findall(rf"```{language}\n(.*?)```", (Path(__file__).parents[2] / page).read_text(), re.DOTALL)
        )

    return {page: program | {"code": code(page, program["language"])} for page, program in PROGRAMS.items()}
