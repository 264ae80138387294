"""Every rung of the ladder on every task, from cached embeddings."""
