"""Defaults that both a command's `--help` and its work need. Imports nothing."""

ENCODER = "hf:google/siglip-base-patch16-224"
LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
CAPTIONER = "HuggingFaceTB/SmolVLM-256M-Instruct"
MAX_SCENES = 1000
