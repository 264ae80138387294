"""The commands of the [serve] extra. They only parse, call the library and print."""
