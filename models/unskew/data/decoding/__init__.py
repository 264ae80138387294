"""What the decoder must know of formats and of colour. `unskew.data.images` is its face."""
