"""A task's row of the table: each interface and its like among the peer's, in turns."""

import statistics
from collections.abc import Callable, Collection
from contextlib import ExitStack, closing
from functools import cache, partial
from operator import attrgetter

import grpc
import httpx

import seqserve
from benchmarks import harness
from benchmarks.peers import processes
from benchmarks.peers.processes import Script, Settings
from benchmarks.tasks import interfaces
from benchmarks.tasks.cases import Case, Fields, Predict
from benchmarks.tasks.inputs import Inputs
from benchmarks.tasks.interfaces import Timed

INTERFACES = ["HTTP", "gRPC", "Python", "Job", "Command"]
Side = Callable[[Fields], Timed]

_MIN_TURN_S, _MAX_REPEATS = 0.3, 50  # a quick request is repeated within its turn
_NO_SIZE_LIMIT = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]


class Comparison:
    """Servers and peers start when they are first needed, and last until `stack` closes."""

    def __init__(self, case: Case, inputs: Inputs, stack: ExitStack) -> None:
        self._case, self._inputs, self._enter = case, inputs, stack.enter_context
        self._store = case.store()
        self._ours = cache(self._start)
        self._server = cache(lambda: self._enter(harness.serving(self._store)))

    def cells(self, size: int, names: Collection[str], runs: int) -> dict[str, tuple[float, float]]:
        """The median seconds of seqserve and of the peer, by interface. Every answer is compared with the peer's."""
        case, fields, settings = self._case, self._case.fields(self._inputs, size), self.peer_settings(size)
        warm_up = case.fields(self._inputs, case.sizes[0])
        with closing(Script(case.task, settings)) as script, ExitStack() as stack:
            script.ask(warm_up)
            peers = self._peers(script, settings, stack)
            expected: list = []  # the answers of the first side, which is a peer
            likes = {name: name if name in peers else "library" for name in names}
            sides = {f"peer {like}": peers[like] for like in likes.values()} | {
                name: self._ours(name) for name in names
            }
            for name, side in sides.items():
                if not name.endswith("Command"):
                    side(warm_up)

            def turn(side: Side) -> float:
                times = []
                while sum(times) < _MIN_TURN_S and len(times) < _MAX_REPEATS:
                    seconds, answers = side(fields)
                    times.append(seconds)
                expected[:] = expected or answers
                assert len(answers) == len(expected), f"{len(answers)} answers beside {len(expected)}"
                case.require_alike(answers, expected)
                return statistics.median(times)

            seconds = harness.alternate(runs, {name: partial(turn, side) for name, side in sides.items()})
        return {name: (seconds[name], seconds[f"peer {like}"]) for name, like in likes.items()}

    def peer_settings(self, size: int) -> Settings:
        case, files = self._case, self._case.peer_files(self._store)

        def seconds(settings: Settings) -> float:
            with closing(Script(case.task, files | settings)) as script:
                script.ask(case.fields(self._inputs, case.sizes[0]))
                fields = case.fields(self._inputs, size)
                return min(script.ask(fields).seconds for _ in range(1 if is_large else 3))

        is_large = size > case.sizes[0]
        name = f"{case.shares_settings_with or case.task}-{size}"
        return files | processes.best_settings(name, case.peer_choices(is_large), seconds)

    def _start(self, name: str) -> Side:
        case, enter = self._case, self._enter
        match name:
            case "HTTP":
                return partial(interfaces.http, case, self._server().http)
            case "gRPC":
                channel = grpc.insecure_channel(self._server().grpc_address, _NO_SIZE_LIMIT)
                return partial(interfaces.rpc, case, enter(channel))
            case "Python":
                return partial(interfaces.python, case, enter(seqserve.open(self._store)))
            case "Job":
                return partial(interfaces.job, case, self._inputs, enter(seqserve.connect(self._server().url)))
        return partial(interfaces.command, case, self._inputs, self._store)

    def _peers(self, script: Script, settings: Settings, stack: ExitStack) -> dict[str, Side]:
        """By the interface that each is like. The others are compared with the library, loaded and in process."""
        case = self._case

        def warm(seconds: Callable[[processes.Answer], float], fields: Fields) -> Timed:
            return seconds(answer := script.ask(fields)), case.peer_answers(answer.answers)

        def cold(fields: Fields) -> Timed:
            def run() -> list:
                with closing(Script(case.task, settings)) as new:
                    return new.ask(fields).answers

            seconds, answers = harness.timed(run)
            return seconds, case.peer_answers(answers)

        peers = {"library": partial(warm, attrgetter("seconds")), "Command": cold}
        if isinstance(case, Predict):  # whose model takes less time than any way of reaching it
            web, rpc = (
                stack.enter_context(processes.server("tensor_servers", kind, settings["model"], 1, 1))
                for kind in ("fastapi", "grpc")
            )
            client = stack.enter_context(httpx.Client(base_url=f"http://{web}", trust_env=False))
            peers["HTTP"] = partial(interfaces.http, case, client)
            peers["gRPC"] = partial(
                interfaces.rpc, case, stack.enter_context(grpc.insecure_channel(rpc, _NO_SIZE_LIMIT))
            )
            peers["Job"] = partial(warm, attrgetter("file_seconds"))
        return peers
