"""All that speaks HTTP, the page included."""
