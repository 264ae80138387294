"""All that touches BentoML."""
