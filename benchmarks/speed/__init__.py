"""unskew against the other ways to run its encoder."""
