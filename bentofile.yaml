# `bentoml build` makes a bento of the service alone, which takes its bundle from UNSKEW_BUNDLE when it runs.
# `unskew package BUNDLE` makes one that holds a bundle. Both install the dependencies that pyproject.toml lists.
service: "serve:Unskew"
name: unskew
description: Debiased zero-shot image classification. Set UNSKEW_BUNDLE; a running service has /docs.
args:
  # `bentoml build --arg gpus=1` asks for that many GPUs (the service's `resources.gpu`), and installs the GPU runtime.
  gpus: 0
include:
  - /serve.py
  - /models/unskew/
  - /service/unskew_service/
