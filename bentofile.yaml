# `bentoml build` makes a bento of the service alone, which takes its bundle from UNSKEW_BUNDLE when it runs.
# `unskew package BUNDLE` makes one that holds a bundle.
service: "serve:Unskew"
name: unskew
description: Debiased zero-shot image classification. Set UNSKEW_BUNDLE; a running service has /docs.
args:
  # `bentoml build --arg gpus=1` asks for that many GPUs (the service's `resources.gpu`), and installs the GPU runtime.
  gpus: 0
  cpu_runtime: "onnxruntime>=1.32"
  # It brings CUDA 13 and cuDNN 9 as wheels, so the host needs only a driver. `docker.cuda_version` stops at CUDA 12.
  gpu_runtime: "onnxruntime-gpu[cuda,cudnn]>=1.32"
include:
  - /serve.py
  - /models/unskew/
  - /service/unskew_service/
python:
  # Locking needs the network, and writes the builder's package index into the bento.
  lock_packages: false
  # pyproject.toml's dependencies with the [serve] and [postgres] extras. A test keeps the two lists the same.
  packages:
    - "alembic>=1.14"
    - "annotated-types>=0.7"
    - "bentoml>=1.4.40,<1.5"
    - "braceexpand>=0.1.7"
    - "charset-normalizer>=3.4"
    - "click>=8.2"
    - "fastapi>=0.115"
    - "filelock>=3.16"
    - "fsspec>=2025.3"
    - "ftfy>=6.3"
    - "httpx>=0.28"
    - "jinja2>=3.1"
    - "joblib>=1.4"
    - "numpy>=2.0"
    - "pillow-heif>=1.0"
    - "pillow>=12.0"
    - "platformdirs>=4.2"
    - "prometheus-client>=0.21"
    - "psycopg[binary]>=3.2"
    - "pyarrow>=18"
    - "pydantic-settings>=2.6"
    - "pydantic>=2.9"
    - "python-multipart>=0.0.20"
    - "ruamel.yaml>=0.18"
    - "safetensors>=0.5"
    - "scipy>=1.13"
    - "sqlalchemy>=2.0.36"
    - "tabulate>=0.9"
    - "tokenizers>=0.22"
    - "tqdm>=4.66"
