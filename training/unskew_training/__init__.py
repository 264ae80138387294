"""The offline side of unskew: everything that makes or examines a bundle. Internal; use the commands."""
