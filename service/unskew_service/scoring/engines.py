"""The two engines, which have a job's parts scored: on this machine, or on a Ray cluster.

An engine's `score` returns the steps of the work. When they have all been taken, the parts are written.
"""

import logging
import os
import secrets
import site
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import as_completed
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from joblib.externals import loky
from tqdm import tqdm

from unskew.bundle import Bundle
from unskew.classifier import Classifier, Model, predictor_of
from unskew.errors import UnskewError, first_line
from unskew.predictor import Predictor
from unskew.runtime.registry import asked_runtime, default_runtime
from unskew.runtime.session_server import KEY_VARIABLE
from unskew.support.notices import notice, progress
from unskew.support.parallel import feeders_for
from unskew_service.scoring.folder import ScoreFolder, ScoringJob
from unskew_service.scoring.inputs import Held
from unskew_service.scoring.scorer import PartScorer, WorkDone

# A smaller job is over before the processes have started. Shards weigh by their bytes, so nearly all are past it.
_LEAST_WEIGHT_FOR_PROCESSES = 10_000
# In a scoring process, its assignment.
_taken: list["Assignment"] = []


@dataclass
class Assignment:
    """What another process needs in order to score parts of a job.

    With `shares_gpu`, the processes on one GPU fill the batches of one session.
    """

    bundle: Path
    device: str
    cores: int
    location: str
    owner: str | None
    job: ScoringJob
    held: Held
    shares_gpu: bool
    runtime: str = field(default_factory=asked_runtime)
    secret: str = field(default_factory=secrets.token_hex, repr=False)

    def score(self, parts: Sequence[int]) -> WorkDone:
        steps = list(self._scorer.score(parts))
        return WorkDone(sum(step.images for step in steps), sum(step.weight for step in steps))

    @cached_property
    def _scorer(self) -> PartScorer:
        folder = ScoreFolder(self.location, self.owner)
        if folder.read_job() != self.job:
            raise UnskewError(f"{self.location} does not hold this job; --out must be on storage that all nodes share")
        bundle = Bundle.open(self.bundle)
        if bundle.id != self.job.model:
            raise UnskewError(f"{self.bundle} is the model {bundle.id}, not {self.job.model}; copy the bundle again")
        if self.shares_gpu:
            os.environ[KEY_VARIABLE] = self.secret
        return PartScorer(Predictor(bundle, self.device, self.cores, runtime=self.runtime), folder, self.job, self.held)


class LocalEngine:
    """This machine's cores or GPU."""

    def __init__(self, model: Model, bundle: Bundle, device: str, workers: int | None) -> None:
        if isinstance(model, Classifier) and workers is None:
            self._predictor = predictor_of(model, device)
        else:
            device = model.device if isinstance(model, Classifier) and device == "auto" else device
            self._predictor = Predictor(bundle, device, workers)
            notice(self._predictor.describe())

    def score(self, folder: ScoreFolder, job: ScoringJob, parts: Sequence[int], held: Held) -> Iterator[WorkDone]:
        encoder = self._predictor.image_encoder
        processes = min(feeders_for(encoder.cores), len(parts)) if encoder.device == "cuda" else 1
        # Images in memory would have to be copied to each process.
        if processes == 1 or held or sum(job.weights[part] for part in parts) < _LEAST_WEIGHT_FOR_PROCESSES:
            return PartScorer(self._predictor, folder, job, held).score(parts)
        bundle, cores = self._predictor.bundle.folder, encoder.cores // processes
        notice(f"{processes} processes read and decode for the GPU.")
        assignment = Assignment(bundle, "cuda", cores, folder.location, folder.owner, job, held, shares_gpu=True)
        return _in_processes(assignment, parts, processes)


def _in_processes(assignment: Assignment, parts: Sequence[int], processes: int) -> Iterator[WorkDone]:
    # Unlike the standard library's, these processes do not import the caller's script or notebook again.
    pool = loky.ProcessPoolExecutor(processes, initializer=_take, initargs=(assignment,))
    try:
        for future in as_completed([pool.submit(_score, part) for part in parts]):
            yield future.result()
    except loky.BrokenProcessPool as error:
        raise UnskewError("a scoring process was killed; running the job again does what is missing") from error
    finally:
        pool.shutdown(kill_workers=True)


def _take(assignment: Assignment) -> None:
    _taken.append(assignment)


def _score(part: int) -> WorkDone:
    return _taken[0].score([part])


class RayEngine:
    """Ray Data hands part numbers to a pool of actors, each of which runs the local engine's scorer.

    Without an `address` it starts a cluster of its own, which listens on loopback only.
    """

    def __init__(self, bundle: Bundle, device: str, workers: int | None, address: str | None) -> None:
        self._bundle, self._device, self._workers = bundle, device, workers
        self._address = None if address == "local" else address
        if not self._address:
            # Ray reads this when it is imported.
            os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        import ray.data  # noqa: F401  So that a missing extra shows before the inputs are listed.

    def score(self, folder: ScoreFolder, job: ScoringJob, parts: Sequence[int], held: Held) -> Iterator[WorkDone]:
        import ray

        nodes: Counter[str] = Counter()
        with _joined(self._address) if self._address else _own_cluster():
            try:
                for batch in self._dataset(folder, job, parts, held).iter_batches(batch_size=1, prefetch_batches=0):
                    result = {name: column[0] for name, column in batch.items()}
                    if result["failure"]:
                        raise UnskewError(f"on the Ray node {result['node']}: {result['failure']}")
                    nodes[result["node"]] += int(result["images"])
                    yield WorkDone(int(result["images"]), int(result["weight"]))
            except ray.exceptions.RayError as error:
                cause = first_line(getattr(error, "cause", None) or error)
                raise UnskewError(f"the Ray job failed: {cause}; running it again does what is missing") from error
        for node, images in nodes.most_common():
            notice(f"Node {node} scored {images:,} images.")

    def _dataset(self, folder: ScoreFolder, job: ScoringJob, parts: Sequence[int], held: Held) -> Any:
        import ray.data

        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        # An actor has one task at a time, so it never looks busier than this, and the pool could otherwise not grow.
        context.autoscaling_config.actor_pool_util_upscaling_threshold = 1.0
        logging.getLogger("ray.data").setLevel(logging.ERROR)

        resources = ray.cluster_resources()
        cpus, gpus = int(resources.get("CPU", 0)), int(resources.get("GPU", 0))
        device = self._chosen_device(gpus)
        # A GPU needs several cores to decode for it, and more than one process can use.
        gpu_cores = _cores_per_gpu(ray.nodes()) if device == "cuda" else 1
        feeders = feeders_for(gpu_cores)
        slots = gpus * feeders if device == "cuda" else cpus
        if not slots and not (self._address and self._workers):
            advice = "; pass --workers to wait for an autoscaler" if self._address else ""
            raise UnskewError(f"the Ray cluster has no {'GPU' if device == 'cuda' else 'CPU'}{advice}")
        actors = min(self._workers or slots, len(parts))
        cores = gpu_cores // feeders
        assignment = Assignment(
            self._bundle.folder, device, cores, folder.location, folder.owner, job, held, shares_gpu=feeders > 1
        )
        notice(f"Running on {device} at {self._bundle.encoder.precision_on(device)}, in up to {actors} Ray actor(s).")
        # Items are blocks from the start. A read task would wait for ever for a CPU once the actors hold them all.
        return ray.data.from_items([{"part": part} for part in parts], override_num_blocks=len(parts)).map_batches(
            PartActor,
            fn_constructor_args=(assignment,),
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(
                min_size=1, initial_size=min(actors, slots or 1), max_size=actors, max_tasks_in_flight_per_actor=1
            ),
            num_cpus=cores,
            num_gpus=1 / feeders if device == "cuda" else 0,
        )

    def _chosen_device(self, gpus: int) -> str:
        if self._device != "auto":
            return self._device
        # A driver that joins a cluster may well lack the runtime that the nodes have.
        usable = (
            gpus
            and self._bundle.encoder.precision_on("cuda")
            and (self._address or default_runtime().cuda_is_installed())
        )
        return "cuda" if usable else "cpu"


class PartActor:
    """Ray runs a part again when its actor dies. That is safe: a part has one name, and appears whole or not at all."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[Any]]:
        import ray

        step, failure = WorkDone(0, 0), ""
        try:
            step = self._assignment.score(batch["part"].tolist())
        except (UnskewError, OSError) as error:  # Raised, it would reach the user inside pages of Ray's tracebacks.
            failure = str(error)
        return {
            "node": [f"{ray.get_runtime_context().get_node_id()[:8]} ({ray.util.get_node_ip_address()})"],
            "images": [step.images],
            "weight": [step.weight],
            "failure": [failure],
        }


def _cores_per_gpu(nodes: list[dict[str, Any]]) -> int:
    """The share that fits on every node with GPUs."""
    resources = [node["Resources"] for node in nodes if node["Alive"] and node["Resources"].get("GPU")]
    return max(min((int(each.get("CPU", 0) // each["GPU"]) for each in resources), default=1), 1)


@contextmanager
def _joined(address: str, **options: Any) -> Iterator[None]:
    import ray

    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise UnskewError(f"cannot use Ray at {address!r}: {first_line(error)}") from error
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _own_cluster() -> Iterator[None]:
    """Start Ray in a private home that holds a cluster file. Without one, Ray asks cloud metadata addresses where it
    runs, even with usage statistics off.
    """
    home = str(Path.home())
    # What would otherwise be looked for in the home: `pip install --user`'s packages, and Ray's token.
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    with TemporaryDirectory(prefix="unskew-ray-") as private:
        Path(private, "ray_bootstrap_config.yaml").write_text("{}\n")
        os.environ["HOME"] = private
        try:
            # The actors get the real home back, for the settings of remote file systems.
            with _joined("local", include_dashboard=False, runtime_env={"env_vars": {"HOME": home}}):
                os.environ["HOME"] = home
                yield
        finally:
            os.environ["HOME"] = home


@dataclass(frozen=True)
class RunTotals:
    """What this run added to the output. `seconds` leaves out listing the inputs."""

    images: int
    seconds: float


def score_parts(
    engine: LocalEngine | RayEngine, folder: ScoreFolder, job: ScoringJob, parts: Sequence[int], held: Held
) -> RunTotals:
    """Take all of the engine's steps. How many images shards hold is estimated from the bytes read so far."""
    if not parts:
        return RunTotals(0, 0.0)
    started, weight = time.perf_counter(), sum(job.weights[part] for part in parts)
    steps, images, done = engine.score(folder, job, parts, held), 0, 0
    bar: tqdm[None] = progress(None, "Scoring", weight if job.kind == "images" else None)
    with bar:
        for step in steps:
            images, done = images + step.images, done + step.weight
            bar.total = max(images, round(images * weight / max(done, 1)))
            bar.update(step.images)
        bar.total = images
    seconds = time.perf_counter() - started
    if missing := len(job.weights) - len(folder.finished()):
        raise UnskewError(f"{folder.location}: {missing} part(s) are missing after the run; run it again")
    return RunTotals(images, seconds)
