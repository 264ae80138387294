import gc
import os
import shutil
import tempfile
from functools import partial
from itertools import filterfalse
from math import inf
from pathlib import Path

import pytest
from click.testing import CliRunner
from filelock import FileLock
from hypothesis import settings
from playwright.sync_api import expect, sync_playwright

from rig import tiny
from unskew.cli import main
from unskew.support.cache import cache_folder
from unskew.support.files import staged
from unskew.support.parallel import cpu_count

EXAMPLES = Path(__file__).parents[1] / "examples"
# They export an encoder, start a program or a browser, or read outside data.
SLOW_FIXTURES = {
    "tiny_encoder",
    "launch",
    "postgres",
    "_prometheus_installed",
    "kubectl",
    "browser",
    "data",
    "siglip_2",
}
SLOW_MARKERS = {"real", "gpu", "ray", "slow"}
# It exports the default encoder, which takes minutes, and for which every other test of that encoder would wait.
FIRST_FILE = "test_walkthrough.py"

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")
expect.set_options(timeout=60_000)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Only the tests that need no export, server or download.")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """xdist would count the host's cores, and not a container's. Each worker may hold an encoder in its memory.

    In a whole run, one worker is often waiting for a server, a download or another's export, so there is one to spare.
    """
    return min(cpu_count() + (not config.getoption("quick")), 8)


def pytest_configure(config):
    """xdist's workers inherit the environment of the process that starts them, and so share one cache."""
    if hasattr(config, "workerinput"):
        return
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    if not (cache := os.environ.get("UNSKEW_TEST_CACHE")):
        cache = tempfile.mkdtemp(prefix="unskew-test-cache-")
        config.add_cleanup(partial(shutil.rmtree, cache, ignore_errors=True))
    patch.setenv("UNSKEW_CACHE", cache)
    if config.getoption("quick"):
        # A test that would download a model then fails, and so shows that it lacks its marker.
        patch.setenv("HF_HUB_OFFLINE", "1")
    if workers := config.getoption("numprocesses", None):
        # Each of these libraries would start a thread for every core in every worker, and its idle threads spin.
        for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
            patch.setenv(variable, str(max(cpu_count() // workers, 1)))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The libraries leave millions of objects, which the garbage collector would go through again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(50_000)
        gc.enable()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=list(filter(is_slow, items)))
        items[:] = filterfalse(is_slow, items)
    turns = {}
    for test in items:
        turns[test.path] = min(turn_of(test), turns.get(test.path, inf))
    items.sort(key=lambda test: turns[test.path])


def turn_of(test):
    """Long files start early, so that the workers end together. A file takes the earliest turn of any of its tests."""
    needs = needs_of(test)
    if test.path.name == FIRST_FILE:
        return 0
    if "real" in needs:
        # By then the export is there.
        return 2
    if needs & {"ray", "slow", "launch", "_prometheus_installed"}:
        return 1
    return 3 if needs & SLOW_FIXTURES else 4


def is_slow(test):
    return bool(needs_of(test) & (SLOW_FIXTURES | SLOW_MARKERS))


def needs_of(test):
    """The names of its fixtures and markers."""
    needs = {*test.fixturenames, *(mark.name for mark in test.iter_markers())}
    # `store` asks for the cluster only as it runs, and for one of its parameters.
    if hasattr(test, "callspec") and test.callspec.params.get("store") == "postgresql":
        needs.add("postgres")
    return needs


@pytest.fixture(scope="session")
def unskew():
    """Run the command in this process and check its exit status."""

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code in (status if isinstance(status, tuple) else (status,)), result.output
        return result

    return run


@pytest.fixture(scope="session")
def data():
    if "UNSKEW_DATA" not in os.environ:
        pytest.skip("UNSKEW_DATA does not point at the benchmark data")
    return Path(os.environ["UNSKEW_DATA"]).resolve()


@pytest.fixture(scope="module")
def browser():
    """For one module at a time, since Playwright's event loop is in the way of any other."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as opened:
        yield opened


@pytest.fixture(scope="session")
def tiny_encoder():
    """Kept in the cache, so that a run with UNSKEW_TEST_CACHE need not import torch."""
    folder = cache_folder() / "tiny-clip"
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            with staged(folder) as draft:
                tiny.save_clip(draft)
    return f"hf:{folder}"


@pytest.fixture(scope="session")
def fit_tiny(unskew, tiny_encoder, tmp_path_factory):
    """Fit a task with the tiny encoder and return the bundle's folder."""

    def fit(*flags, task=tiny.TASK):
        folder = tmp_path_factory.mktemp("fit")
        (folder / "task.yaml").write_text(task)
        unskew("fit", folder / "task.yaml", "--out", folder / "bundle", "--encoder", tiny_encoder, *flags)
        return folder / "bundle"

    return fit


@pytest.fixture(scope="session")
def tiny_bundle(fit_tiny):
    return fit_tiny()


@pytest.fixture(scope="session")
def open_bundle(unskew, tiny_encoder, tmp_path_factory):
    unskew("fit", "--out", folder := tmp_path_factory.mktemp("fit") / "open", "--encoder", tiny_encoder)
    return folder


@pytest.fixture(scope="session")
def tiny_table(tmp_path_factory):
    """A table of 48 images, 12 in each group of the tiny task."""
    folder = tmp_path_factory.mktemp("data")
    lines = ["path,label,attribute"]
    for index in range(48):
        tiny.noise_image(index).save(folder / f"{index}.jpg")
        lines.append(f"{index}.jpg,{('circle', 'square_tile')[index % 2]},{('grass', 'sand')[index // 2 % 2]}")
    (folder / "data.csv").write_text("\n".join(lines))
    return folder / "data.csv"


@pytest.fixture(scope="session")
def real_bundle(unskew, tmp_path_factory, worker_id):
    """The example task on the default encoder, fitted once for all workers. Its tests carry the `real` marker."""
    own = tmp_path_factory.getbasetemp()
    bundle = (own if worker_id == "master" else own.parent) / "real-bundle"
    with FileLock(bundle.with_suffix(".lock")):
        if not bundle.exists():
            unskew("fit", EXAMPLES / "waterbirds.yaml", "--out", bundle)
    return bundle
