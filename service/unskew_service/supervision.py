"""What outlives a worker: the model repository, and the folder that it lies in.

A bundle enters the repository once it has passed its preflight, a run on the device. With `--watch` so does one that
replaces it, and the workers follow.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock
from platformdirs import user_state_path
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from pydantic import BaseModel, TypeAdapter

from unskew.bundle import Bundle
from unskew.errors import UnskewError, first_line
from unskew.runtime.encoders import Encoder
from unskew.shared_encoder import encoders_in, is_encoder_of
from unskew.support.cache import cache_folder
from unskew.support.files import write_text
from unskew.support.names import fold
from unskew.support.notices import notice, shown_on_stderr, warn
from unskew.support.parallel import python_calling
from unskew.version import __version__
from unskew_service.settings import MonitorSettings, ServiceSettings, from_environment

if TYPE_CHECKING:
    from unskew.predictor import Predictor

# How the supervisor tells its children where the two folders are.
STATE_VARIABLE = "UNSKEW_STATE_FOLDER"
REPOSITORY_VARIABLE = "UNSKEW_REPOSITORY_FOLDER"
_INDEX_FILE = "served.json"

# The verdict is read from the output, since BentoML's supervisor reaps every child and so takes its exit status.
_PASSED, _FAILED = "passed:", "failed:"

# A bundle is tried once its files have stayed as they are for this long.
_SETTLE_SECONDS = 0.5
# Reading the index is cheap, so all workers switch at nearly the same time.
_FOLLOW_SECONDS = 0.1
# A failed load is costly, and its cause seldom passes at once.
_RETRY_SECONDS = 10

Fingerprint = list[tuple[object, ...]]


@contextmanager
def state_folder() -> Iterator[Path]:
    """A running service's own folder: a new one, or the one that an enclosing block has made.

    It is not in the temp folder, which others clean and fill. Those of killed services are cleared away.
    """
    if STATE_VARIABLE in os.environ:
        yield Path(os.environ[STATE_VARIABLE])
        return
    parent = _state_parent()
    for lock in parent.glob("*.lock"):
        with suppress(OSError), FileLock(lock, timeout=0):
            _remove_state(lock.with_suffix(""))
    folder = parent / uuid.uuid4().hex[:12]
    with FileLock(folder.with_suffix(".lock")):
        folder.mkdir()
        os.environ[STATE_VARIABLE] = str(folder)
        try:
            yield folder
        finally:
            del os.environ[STATE_VARIABLE]
            _remove_state(folder)


def _state_parent() -> Path:
    """A container may have no home that it can write to."""
    usual = user_state_path("unskew") / "serving"
    with suppress(OSError):
        usual.mkdir(mode=0o700, parents=True, exist_ok=True)
    return usual if os.access(usual, os.W_OK) else Path(tempfile.mkdtemp(prefix="unskew-serving-"))


def _remove_state(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.with_suffix(".lock").unlink(missing_ok=True)


class RepositoryEntry(BaseModel, frozen=True):
    """One served task. `model` and `encoder` name folders in the repository. The rest is the record of `--watch`."""

    task: str
    model: str
    encoder: str
    swaps: int = 0
    refusals: int = 0
    is_refusing: bool = False


_Index = TypeAdapter(list[RepositoryEntry])


@dataclass(frozen=True)
class ModelRepository:
    """Private copies of the served bundles, which no change to an original can reach.

    Each encoder lies here once: later bundles on it are kept slim.
    """

    folder: Path

    def entries(self) -> list[RepositoryEntry]:
        return _Index.validate_json((self.folder / _INDEX_FILE).read_bytes())

    def publish(self, entries: list[RepositoryEntry]) -> None:
        write_text(self.folder / _INDEX_FILE, _Index.dump_json(entries).decode())

    def encoders(self) -> list[Encoder]:
        return list(encoders_in(self.folder))

    def open(self, entries: Sequence[RepositoryEntry], opened: Sequence[Bundle] = ()) -> list[Bundle]:
        """Those that are `opened` already are not read again, and neither are their encoders."""
        bundles = {bundle.id: bundle for bundle in opened}
        for entry in entries:
            if entry.model not in bundles:
                at_hand = [each for each in self.encoders() if each.folder.name == entry.encoder]
                bundles[entry.model] = Bundle.open(self.folder / entry.model, at_hand)
        return [bundles[entry.model] for entry in entries]

    def fill(self, bundles: Sequence[Bundle]) -> None:
        """Fill an empty repository. The first bundle's task is the default."""
        _refuse_twins(bundles)
        # Those with more graphs first, so that the others can share them.
        order = sorted(bundles, key=lambda each: (each.manifest.slim, -len(each.encoder.info.graphs)))
        entries = {bundle.id: self.add(bundle) for bundle in order}
        self.publish([entries[bundle.id] for bundle in bundles])

    def add(self, bundle: Bundle) -> RepositoryEntry:
        """Copy a bundle, and check the copy, since the original may have changed meanwhile."""
        out, stored = self.folder / bundle.id, self.encoders()
        # A slim bundle may have been opened on another export of its weights.
        as_opened = bundle.manifest.model_copy(update={"encoder": bundle.encoder.info})
        is_shared = any(is_encoder_of(each, as_opened) for each in stored)
        if bundle.manifest.slim and not is_shared:
            bundle.encoder.export_to(self.folder / f"encoder-{bundle.id}")
        if not out.exists():
            bundle.copy_to(out, slim=is_shared)
        copy = Bundle.open(out, [each for each in self.encoders() if is_encoder_of(each, as_opened)])
        if copy.id != bundle.id:
            raise UnskewError(f"{bundle.folder}: it changed while it was being read")
        return RepositoryEntry(task=copy.task.name, model=copy.id, encoder=copy.encoder.folder.name)

    def keep_only(self, entries: Sequence[RepositoryEntry]) -> None:
        kept = {name for entry in entries for name in (entry.model, entry.encoder)}
        for folder in self.folder.iterdir():
            if folder.is_dir() and folder.name not in kept:
                shutil.rmtree(folder)


def default_open_bundle() -> Path:
    """It is made once, in the cache. The `fit` command makes it, so that the service never imports torch."""
    folder = cache_folder() / f"open-{__version__}"
    with FileLock(f"{folder}.lock"):
        with suppress(UnskewError):
            return Bundle.open(folder).folder
        notice("Making the default open bundle; later runs take it from the cache.")
        command = [*python_calling("unskew.cli:main"), "fit", "--out", str(folder), "--slim", "--force"]
        if subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode:
            raise UnskewError("the default open bundle could not be made; mend the cause above, or name a BUNDLE")
    return folder


def open_together(paths: Sequence[Path]) -> list[Bundle]:
    """A slim bundle may borrow from any full one among them, wherever that lies."""
    bundles: dict[Path, Bundle] = {}
    for path in sorted(paths, key=lambda path: not (path / "graphs").is_dir()):
        at_hand = [each.encoder for each in bundles.values() if not each.manifest.slim]
        bundles[path] = Bundle.open(path, at_hand)
    return [bundles[path] for path in paths]


def _refuse_twins(bundles: Sequence[Bundle]) -> None:
    seen: dict[str, Bundle] = {}
    for bundle in bundles:
        if twin := seen.get(fold(bundle.task.name)):
            raise UnskewError(
                f"{twin.folder} and {bundle.folder} are both of the task {bundle.task.name!r}; "
                "give each task file a `name` of its own, and fit again"
            )
        seen[fold(bundle.task.name)] = bundle


def run_preflight(index: int | None = None) -> None:
    """Of all that is to be served, or of the bundle that now lies at the path of entry `index`. Raises if it fails.

    It runs in a child process, so that the supervisor is left holding neither a model nor a CUDA context, and a
    graph that crashes the runtime takes nothing else along.
    """
    child = subprocess.run(
        [*python_calling(f"{__name__}:preflight_main"), json.dumps(index)], stdout=subprocess.PIPE, check=False
    )
    output = os.fsdecode(child.stdout)
    if not output.endswith(_PASSED):
        raise UnskewError(output.partition(_FAILED)[2] or f"loading the bundle failed with status {child.returncode}")


def preflight_main() -> None:
    index = json.loads(sys.argv[1])
    try:
        settings, repository = from_environment(ServiceSettings), ModelRepository(Path(os.environ[REPOSITORY_VARIABLE]))
        with shown_on_stderr():
            _try_everything(settings, repository) if index is None else _try_replacement(settings, repository, index)
        verdict = _PASSED
    except (UnskewError, OSError, ModuleNotFoundError) as error:
        missing = '; install the extras, as in pip install ".[cpu,serve]"' if isinstance(error, ImportError) else ""
        verdict = _FAILED + first_line(error) + missing
    sys.stdout.flush()
    sys.stdout.buffer.write(os.fsencode(verdict))


def _try_everything(settings: ServiceSettings, repository: ModelRepository) -> None:
    from unskew_service.inference.runner import load_predictor
    from unskew_service.monitoring.monitor import prepare_store

    # A packaged bento brings its repository along.
    bundles = open_together(settings.bundle) if settings.bundle else repository.open(repository.entries())
    predictors: list[Predictor] = []
    for bundle in bundles:
        predictors.append(load_predictor(bundle, settings, peers=predictors))
    stores = [prepare_store(from_environment(MonitorSettings), bundle) for bundle in bundles]
    if settings.bundle:
        repository.fill(bundles)
    for predictor in predictors:
        notice(f"Serving {predictor.bundle.task.name}, model {predictor.bundle.id}. {predictor.describe()}")
    for store in dict.fromkeys(stores):
        notice(store)
    address = _address(settings)
    notice(f"Try it in a browser at {address}/ui; the routes are described at {address}/docs")
    if settings.api_key is None:
        notice("No API key is asked for; UNSKEW_API_KEY sets one.")


def _try_replacement(settings: ServiceSettings, repository: ModelRepository, index: int) -> None:
    from unskew_service.inference.runner import load_predictor

    entries, path = repository.entries(), settings.bundle[index]
    was, bundle = entries[index], Bundle.open(path, repository.encoders())
    if bundle.task.name != was.task:
        raise UnskewError(f"{path}: its task is named {bundle.task.name!r}, not {was.task!r}; restart to change tasks")
    if bundle.id != was.model:
        load_predictor(bundle, settings)
        entries[index] = repository.add(bundle).model_copy(update={"swaps": was.swaps + 1, "refusals": was.refusals})
        notice(f"Serving {was.task}, model {bundle.id}, in place of {was.model}.")
    else:
        entries[index] = was.model_copy(update={"is_refusing": False})
    repository.publish(entries)


def _address(settings: ServiceSettings) -> str:
    """Empty where `bentoml serve` chooses the address, which it then prints itself."""
    if not (settings.host and settings.port):
        return ""
    host = "localhost" if settings.host in ("0.0.0.0", "::") else settings.host
    return f"http://[{host}]:{settings.port}" if ":" in host else f"http://{host}:{settings.port}"


def fingerprint(path: Path) -> Fingerprint:
    """Changes with any file in the folder, and when a link to it is switched."""
    marks: Fingerprint = []
    with suppress(OSError):
        for file in sorted(path.resolve().rglob("*")):
            status = file.stat()
            marks.append((file, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return marks


def watch_sources(paths: Sequence[Path], tried: list[Fingerprint], repository: ModelRepository) -> None:
    """For the supervisor. `tried` holds each path's fingerprint from before it was copied.

    It polls, since events reach neither across a network disk nor through a link that is switched.
    """
    seen = list(tried)
    while True:
        time.sleep(_SETTLE_SECONDS)
        for index, path in enumerate(paths):
            before, seen[index] = seen[index], fingerprint(path)
            if seen[index] == before != tried[index]:
                tried[index] = before
                try:
                    _take_up(repository, index)
                except OSError as error:
                    warn(f"{path}: cannot take it up: {first_line(error)}")


def _take_up(repository: ModelRepository, index: int) -> None:
    entries = repository.entries()
    try:
        run_preflight(index)
    except UnskewError as error:
        entry = entries[index]
        warn(f"The replacement for {entry.task} is refused, and model {entry.model} goes on: {error}")
        entries[index] = entry.model_copy(update={"refusals": entry.refusals + 1, "is_refusing": True})
        repository.publish(entries)
    # What was served until now stays for the requests that are still under way.
    repository.keep_only([*entries, *repository.entries()])


def follow_repository(
    repository: ModelRepository, bundles: list[Bundle], serve: Callable[[list[Bundle]], None]
) -> None:
    """For a worker, which serves `bundles` so far."""
    while True:
        time.sleep(_FOLLOW_SECONDS)
        try:
            entries = repository.entries()
            if [entry.model for entry in entries] != [bundle.id for bundle in bundles]:
                serve(opened := repository.open(entries, bundles))
                bundles = opened
        except Exception as error:  # Such as too little memory for two encoders. The old models go on.
            warn(f"This worker cannot take up the new bundle, and will try again: {first_line(error)}")
            time.sleep(_RETRY_SECONDS)


class _Replacements(Collector):
    def __init__(self, entries: Sequence[RepositoryEntry]) -> None:
        self._entries = entries

    def collect(self) -> Iterator[Metric]:
        swaps = CounterMetricFamily("unskew_bundle_swaps", "Replaced bundles that were taken up.", labels=["task"])
        refusals = CounterMetricFamily("unskew_bundle_refusals", "Replaced bundles that were refused.", labels=["task"])
        refused = GaugeMetricFamily(
            "unskew_bundle_refused", "1 while the path holds a refused bundle.", labels=["task"]
        )
        for entry in self._entries:
            swaps.add_metric([entry.task], entry.swaps)
            refusals.add_metric([entry.task], entry.refusals)
            refused.add_metric([entry.task], entry.is_refusing)
        yield from (swaps, refusals, refused)


def replacement_metrics(repository: ModelRepository) -> str:
    """The text to add to a scrape."""
    with suppress(OSError):
        return generate_latest(_Replacements(repository.entries())).decode()
    return ""
