"""Small tools that know nothing of classification."""
