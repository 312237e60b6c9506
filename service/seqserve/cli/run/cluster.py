"""A run on Ray Data, which splits the rows among actors, and gives a lost node's rows to the others."""

import logging
import os
import pickle
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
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
from seqserve.errors import SeqserveError, Unavailable
from seqserve.jobs.row_task import Input, RowTask
from seqserve.store.journal import Batch

BLOCK_BATCHES = 8  # that an actor is given at a time
_NODE_ID = "ray.io/node-id"
_ACTOR_MEMORY_BYTES = 1 << 20  # Ray spreads actors evenly only if they ask for something


def run(plan: Run, source: Source, address: str, restart: bool, report: Report) -> None:
    """Into one file. This machine reads the rows and keeps the results, exactly as it does when it runs alone."""

    def work(start: int, used: set[str], keep: resume.Keep) -> None:
        directory = Path.cwd()

        def read(_: object) -> Iterator[dict[str, list[bytes]]]:
            os.chdir(directory)
            batches, first = plan.batches(start), start
            while block := list(islice(batches, BLOCK_BATCHES)):
                yield {"block": [pickle.dumps((first, block))]}
                first += sum(map(len, block))

        with session(address) as ray:
            seed = ray.data.from_items([0])
            blocks = seed.map_batches(read, batch_size=None, num_cpus=0, label_selector=_this_node(ray))
            for batch in results(mapped(ray, blocks, _BatchActor, plan.task, source, used)):
                keep(batch)

    resume.run(plan, restart, report, source.served, work)


@contextmanager
def session(address: str) -> Iterator[Any]:
    """Gives the module `ray`, with a quiet Ray Data that keeps the rows' order. Ray's errors become ours."""
    with ray_session.joined(address) as ray:
        import ray.data as data

        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        warnings.filterwarnings("ignore", module=r"ray\.")  # advice on tuning, which is not for our users
        context = data.DataContext.get_current()
        context.execution_options.preserve_order = True
        context.target_max_block_size = 1  # so that Ray does not join the blocks
        context.raise_original_map_exception = True
        context.execution_no_progress_timeout_s = -1  # long recordings take time, and models have their own limits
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


def results(dataset: Any) -> Iterator[Any]:
    """What the actors of a `mapped` dataset answer, in order."""
    for table in dataset.iter_batches(batch_size=None, batch_format="pyarrow"):
        yield from map(pickle.loads, table["result"].to_pylist())


def _this_node(ray: Any) -> dict[str, str]:
    return {_NODE_ID: ray.get_runtime_context().get_node_id()}


class Actor(ABC):
    """Holds the models. The first answer that any actor gets from a model decides its version for all."""

    def __init__(self, task: RowTask, source: Source, used: set[str], versions: Any) -> None:
        import ray

        self.task, self._source = task, source
        self._versions = rows.OneVersion(task, used, lambda *answered: ray.get(versions.agree.remote(*answered)))

    def __call__(self, table: Any) -> dict[str, list[bytes]]:
        blocks = map(pickle.loads, table["block"].to_pylist())
        return {"result": [pickle.dumps(result) for block in blocks for result in self.answer(block)]}

    @abstractmethod
    def answer(self, block: Any) -> Iterable[object]: ...

    def run(self, batches: Iterator[list[Input]], start: int) -> list[Batch]:
        answered: list[Batch] = []
        rows.run(self._models, self.task, self._versions, batches, start, answered.append)
        return answered

    @cached_property
    def _models(self) -> Models:
        """Not opened in the constructor, whose errors Ray reports as a dead actor."""
        import ray

        context = ray.get_runtime_context()
        [node] = (each["Resources"] for each in ray.nodes() if each["NodeID"] == context.get_node_id())
        has_gpu = context.get_assigned_resources().get("GPU")
        return self._source.open() if has_gpu else self._source.open(workers=max(int(node["CPU"]), 1))


class _BatchActor(Actor):
    def answer(self, block: Any) -> list[Batch]:
        start, batches = block
        return self.run(iter(batches), start)
