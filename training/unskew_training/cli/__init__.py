"""The commands of the [train] extra. They only parse, call the library and print."""
