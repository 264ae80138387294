"""The debiasing methods. Each is a function that returns a head."""
