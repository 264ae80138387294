import json

import pytest


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def score(unskew, tiny_bundle, out):
    """Score into `out` and return the summary."""
    return lambda *arguments, status=0: json.loads(
        unskew("score", tiny_bundle, "--out", out, "--json", *arguments, status=status).stdout
    )


@pytest.fixture
def refusal(unskew, tiny_bundle, out):
    """Expect the command to stop with a message, and return that."""

    def run(*arguments, status=1, bundle=tiny_bundle):
        result = unskew("score", bundle, "--out", out, *arguments, status=status)
        assert not result.stdout
        return result.stderr.splitlines()[-1]

    return run
