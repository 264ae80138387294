"""The online and batch side of unskew. Internal; use the commands and the HTTP routes."""
