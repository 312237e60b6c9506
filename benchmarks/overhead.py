"""The CPU time that the server's own processes spend on a one-sentence request.

Workers are not counted. They replay the model's answers at a GPU's pace (replay/), unless --real is given: a CPU model
leaves the server mostly asleep, and waking then costs more than the requests. With --baseline, another checkout runs
in the same turns.
"""

import os
import statistics
import subprocess
import sys
from contextlib import ExitStack, aclosing
from pathlib import Path

import psutil
import uvloop

from benchmarks import harness
from benchmarks.server import serve
from seqserve.bench.grpc import GrpcClient
from seqserve.bench.http import HttpClient
from seqserve.bench.load import closed_loop

WARMING = 64  # lines


def cost(server, protocol: str, route: str, requests: list[dict], clients: int = 64) -> tuple[float, float]:
    """Milliseconds for each request: in the first process and its front ends together, and in the first alone."""
    first = psutil.Process(server.process.pid)
    processes = [first, *(child for child in first.children() if "seqserve.app.frontends.process" in child.cmdline())]

    def spent() -> list[float]:
        return [sum(process.cpu_times()[:2]) for process in processes]

    async def run() -> list[float]:
        client = HttpClient(server.url) if protocol == "http" else GrpcClient(f"grpc://{server.grpc_address}")
        async with aclosing(client):
            calls = [client.prepare(route, request) for request in requests]
            before = spent()
            measured = await closed_loop(calls, clients)
            assert not measured.failures, measured.failures
            return [1000 * (now - then) / len(calls) for then, now in zip(before, spent(), strict=True)]

    each = uvloop.run(run())
    return sum(each), each[0]


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--baseline", type=Path, help="the `service` folder of another checkout")
    parser.add_argument("--store", type=Path, help="a store that both can read; by default --model is exported in int8")
    parser.add_argument("--real", action="store_true", help="let the model do its work")
    parser.add_argument("--recorded", action="store_true", help="an earlier run has recorded these lines' answers")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--step", default="1", help="milliseconds for each replayed step")
    parser.add_argument("--cases", default="http:translate,http:generate,grpc:translate")
    parser.set_defaults(lines=500)
    arguments = parser.parse_args()
    baseline = [str(arguments.baseline)] if arguments.baseline else []
    if not (store := arguments.store):
        store = harness.WORK / f"{Path(arguments.model).name}-int8-overhead{len(baseline)}"
        export = [sys.executable, "-m", "seqserve", "export", arguments.model, "--store", store, "--precision", "int8"]
        subprocess.run(export, env=os.environ | {"PYTHONPATH": "".join(baseline)}, check=True)
    recording = harness.WORK / f"{Path(arguments.model).name}-answers.jsonl"
    recording.parent.mkdir(parents=True, exist_ok=True)
    recording.touch()

    def server(path: list[str], frontends: int, workers: str = "1"):
        env = {"PYTHONPATH": os.pathsep.join(path), "SEQSERVE_FRONTENDS": str(frontends)}
        if not arguments.real:
            env |= {"REPLAY": str(recording), "REPLAY_STEP": arguments.step, "SEQSERVE_WORKERS": workers}
            env["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).with_name("replay")), *path])
        return serve(store, env=env)

    # Each run has sentences of its own, so that a server gains nothing by remembering one.
    lines = harness.lines(arguments.source, WARMING + arguments.runs * arguments.lines)
    warming, runs = lines[:WARMING], [lines[WARMING + run :: arguments.runs] for run in range(arguments.runs)]
    forms = {
        "translate": lambda line: {"text": [line], "source": "en", "target": "de"},
        "generate": lambda line: {"input": [arguments.prefix + line]},
    }
    sides = {"baseline": (baseline, 1)} if baseline else {}
    sides |= {"one process": ([], 1), "two front ends": ([], 2)}
    rows = []
    for protocol, route in (case.split(":") for case in arguments.cases.split(",")):
        for path in [] if arguments.real or arguments.recorded else [[], baseline][: 1 + len(baseline)]:
            with server(path, 1, workers="") as recorder:
                cost(recorder, protocol, route, [*map(forms[route], lines)])
        costs = {name: [] for name in sides}
        with ExitStack() as stack:
            servers = {name: stack.enter_context(server(*side)) for name, side in sides.items()}
            for sample in [warming, *runs]:
                for name, running in servers.items():
                    costs[name].append(cost(running, protocol, route, [*map(forms[route], sample)], arguments.clients))
        totals = [statistics.median(total for total, _ in each[1:]) for each in costs.values()]
        supervisor = statistics.median(first for _, first in costs["two front ends"][1:])
        rows.append([f"{route}, {protocol}", *(f"{ms:.2f}" for ms in [*totals, supervisor])])
    harness.show(["ms of CPU a request", *sides, "of which the supervisor"], rows)


if __name__ == "__main__":
    main()
