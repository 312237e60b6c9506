"""A run on Ray Data, which splits the rows among actors, and gives a lost node's rows to the others."""

import logging
import os
import pickle
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from seqserve.cli.run import ray_session, resume
from seqserve.cli.run.plan import Run, Source
from seqserve.cli.run.report import Report
from seqserve.client import rows
from seqserve.client.models import Models
from seqserve.contracts.schema import ModelInfo
from seqserve.errors import SeqserveError, Unavailable
from seqserve.jobs.row_task import RowTask
from seqserve.store.journal import Batch

BLOCK_BATCHES = 8  # that an actor is given at a time
_NODE_ID = "ray.io/node-id"
_ACTOR_MEMORY_BYTES = 1 << 20  # Ray spreads actors evenly only if they ask for something


def run(plan: Run, source: Source, address: str, restart: bool, report: Report) -> None:
    """Into one file. This machine reads the rows and keeps the results, exactly as it does when it runs alone."""

    def served() -> list[ModelInfo]:
        with source.open() as models:
            return models.models().models

    def work(start: int, used: set[str], keep: resume.Keep) -> None:
        directory = Path.cwd()

        def read(_: object) -> Iterator[dict[str, list[bytes]]]:
            os.chdir(directory)
            batches, first = plan.batches(start), start
            while block := list(islice(batches, BLOCK_BATCHES)):
                yield {"block": [pickle.dumps((first, block))]}
                first += sum(map(len, block))

        with session(address) as ray:
            ray.data.DataContext.get_current().target_max_block_size = 1  # so that Ray does not join the blocks
            seed = ray.data.from_items([0])
            blocks = seed.map_batches(read, batch_size=None, num_cpus=0, label_selector=_this_node(ray))
            answered = mapped(ray, blocks, _BlockActor, plan.task, source, used)
            for table in answered.iter_batches(batch_size=None, batch_format="pyarrow"):
                for batch in table["batch"].to_pylist():
                    keep(pickle.loads(batch))

    resume.run(plan, restart, report, served, work)


@contextmanager
def session(address: str) -> Iterator[Any]:
    """Gives the module `ray`, with a quiet Ray Data that keeps the rows' order. Ray's errors become ours."""
    with ray_session.joined(address) as ray:
        import ray.data as data

        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        warnings.filterwarnings("ignore", module=r"ray\.")  # advice on tuning, which is not for our users
        context = data.DataContext.get_current()
        context.execution_options.preserve_order = True
        context.raise_original_map_exception = True
        context.execution_no_progress_timeout_s = (
            -1
        )  # long recordings take their time, and models have their own limits
        context.print_on_execution_start = context.enable_progress_bars = False
        context.issue_detectors_config.detectors = []  # they ask the dashboard, and wait where there is none
        try:
            yield ray
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", error), SeqserveError):
                raise cause from None
            raise Unavailable(f"Ray could not finish: {' '.join(str(cause).split())[:500]}") from None


def mapped(
    ray: Any, dataset: Any, actor: type["Actor"], task: RowTask, source: Source, used: set[str], *more: Any
) -> Any:
    """The dataset through an `actor` for each GPU, or else for each node that has a CPU.

    Ray restarts a lost actor, and its rows wait for that. So an actor reserves no CPU, and always finds room.
    """

    class Versions:  # not at the top of the module, which Ray would then import for it
        def __init__(self) -> None:
            self._first: dict[str, str] = {}

        def agree(self, name: str, version: str) -> str:
            return self._first.setdefault(name, version)

    nodes = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    gpus = int(sum(node.get("GPU", 0) for node in nodes.values())) if source.store else 0
    idle = [id for id, node in nodes.items() if not node.get("CPU")]  # such as a head node
    if not (count := gpus or len(nodes) - len(idle)):
        raise Unavailable("The Ray cluster has no node with a CPU.")
    versions = ray.remote(Versions).options(num_cpus=0, label_selector=_this_node(ray)).remote()
    return dataset.map_batches(
        actor,
        batch_size=None,
        batch_format="pyarrow",
        fn_constructor_args=[task, source, used, versions, *more],
        compute=ray.data.ActorPoolStrategy(size=count),
        num_cpus=0,
        num_gpus=1 if gpus else 0,
        memory=_ACTOR_MEMORY_BYTES,
        label_selector={_NODE_ID: f"!in({','.join(idle)})"} if idle and not gpus else None,
    )


def _this_node(ray: Any) -> dict[str, str]:
    return {_NODE_ID: ray.get_runtime_context().get_node_id()}


class Actor:
    """Holds the models. The first answer that any actor gets from a model decides its version for all."""

    def __init__(self, task: RowTask, source: Source, used: set[str], versions: Any) -> None:
        import ray

        self.task, self._source = task, source
        self.versions = rows.OneVersion(task, used, lambda *answered: ray.get(versions.agree.remote(*answered)))

    @cached_property
    def models(self) -> Models:
        """Not opened in the constructor, whose errors Ray reports as a dead actor."""
        import ray

        context = ray.get_runtime_context()
        [node] = (each["Resources"] for each in ray.nodes() if each["NodeID"] == context.get_node_id())
        has_gpu = context.get_assigned_resources().get("GPU")
        return self._source.open() if has_gpu else self._source.open(workers=max(int(node["CPU"]), 1))


class _BlockActor(Actor):
    def __call__(self, table: Any) -> dict[str, list[bytes]]:
        answered: list[Batch] = []
        for start, batches in map(pickle.loads, table["block"].to_pylist()):
            rows.run(self.models, self.task, self.versions, iter(batches), start, answered.append)
        return {"batch": list(map(pickle.dumps, answered))}
