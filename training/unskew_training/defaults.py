"""Defaults that several commands share. It imports nothing, so `--help` can show them."""

ENCODER = "hf:google/siglip-base-patch16-224"
LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
CAPTIONER = "HuggingFaceTB/SmolVLM-256M-Instruct"
MAX_SCENES = 1000
# In radians. docs/results.md has what it costs and saves.
FAST_MARGIN = 0.03
# Enough to choose wording by, and under a minute of embedding on a small CPU.
MOST_DRAFTING_IMAGES = 300
