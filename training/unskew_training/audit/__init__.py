"""Finding and naming the biases of a classifier from class labels alone."""
