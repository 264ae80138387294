"""Running an encoder's graphs: from pixels and sentences to embeddings."""
