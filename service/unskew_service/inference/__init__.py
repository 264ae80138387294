"""One worker's model, and the sharing of its device among requests."""
