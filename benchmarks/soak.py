"""Mixed traffic through HAProxy to two replicas, each with two front ends and more models than fit its memory.

Meanwhile heavy requests come, workers are killed, versions swapped by way of a canary, the store's folders disturbed
and the replicas restarted. Exits 1 if an ordinary request was lost or answered wrongly, or if memory grew more than 10%
from its level after warm-up. Needs the programs `haproxy` and `dnsmasq`, and Linux.
"""

import argparse
import itertools
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks import harness, heavy
from benchmarks.balancer import HOSTS, Balancer, balance
from benchmarks.deployment import FLEET, MAIN, Deployment
from benchmarks.traffic import WAYS, Client, Question, Tally, traffic
from seqserve.export import versions

# Shares of the run. New processes would hide a leak, so the faults are followed by a calm in which one can show, and
# memory is read before the restart as well as after it.
WARM, FAULTS_END, CALM_END = 0.15, 0.55, 0.8
_heavy_turn = threading.Lock()


def undisturbed(store: Path, questions: list[Question]) -> dict[Question, str]:
    """The answers of a server that is asked one thing at a time. The tests hold these equal to transformers'."""
    with harness.serving(store) as server, closing(Client(server.url, server.grpc_address)) as client:
        return {question: client.http(replace(question, model=None))[1] for question in questions}


def settled_memory(deployment: Deployment) -> float:
    """Between two heavy requests, since one alone may take more than the growth that is looked for."""
    with _heavy_turn:
        time.sleep(3)  # a server gives memory back 2 s after a large body
        return deployment.memory()


def disturb(deployment: Deployment, seconds: float, rounds: int) -> dict[str, float]:
    """Go through the run's events, and return the readings of memory."""
    began = time.monotonic()

    def at(share: float, event: str) -> None:
        time.sleep(max(began + share * seconds - time.monotonic(), 0))
        print(f"{time.monotonic() - began:4.0f} s  {event}", flush=True)

    at(WARM, "warm")
    memory = {"after warm-up": settled_memory(deployment)}
    # An even number of swaps, so that the last reading is of the same export as the first.
    faults = [
        ("SIGKILL to a worker", partial(deployment.kill_worker, HOSTS[0], signal.SIGKILL)),
        ("a looping link in the store", deployment.add_looping_link),
        ("a new version", deployment.swap_version),
        ("a model's folder is away", deployment.take_folder_away),
        ("SIGSEGV to a worker", partial(deployment.kill_worker, HOSTS[1], signal.SIGSEGV)),
        ("SIGKILL to a worker of the fleet", partial(deployment.kill_worker, HOSTS[1], signal.SIGKILL, "fleet-")),
        ("weights are overwritten", deployment.overwrite_weights),
        ("a new version", deployment.swap_version),
    ] * rounds
    for index, (event, cause) in enumerate(faults):
        at(WARM + (FAULTS_END - WARM) * index / len(faults), event)
        cause()
    at(CALM_END, "rolling restart")
    memory["before the restart"] = settled_memory(deployment)
    for host in HOSTS:
        deployment.restart(host)
    at(1, "end")
    return memory | {"at the end": settled_memory(deployment)}


@contextmanager
def heavy_requests(balancer: Balancer, requests: dict[str, heavy.Send]) -> Iterator[list[object]]:
    """One after another, until the block ends. It gets the growing list of their outcomes."""
    outcomes, stop = [], threading.Event()

    def keep_sending() -> None:
        for send in itertools.cycle(requests.values()):
            if stop.wait(0.5):
                return
            with _heavy_turn:
                outcomes.append(send(balancer.url, balancer.grpc_address))

    with ThreadPoolExecutor(1) as thread:
        sending = thread.submit(keep_sending)
        try:
            yield outcomes
        finally:
            stop.set()
        sending.result()


def report(tally: Tally, memory: dict[str, float], counts: dict[str, int]) -> bool:
    """Print the figures, and say whether the run passed."""
    seconds = sorted(each for _, _, each in tally.right) or [0]
    drifts = {when: size / memory["after warm-up"] - 1 for when, size in memory.items()}
    rows = [[f"Right answers, {way}", f"{tally.by_way()[way]:,}"] for way in WAYS]
    rows += [["Versions that answered", str(len({version for _, version, _ in tally.right}))]]
    rows += [[name, str(count)] for name, count in counts.items()]
    rows += [["Wrong answers", str(len(tally.wrong))], ["Lost answers", str(len(tally.lost))]]
    rows += [["Median, slowest answer", f"{statistics.median(seconds):.2f} s, {seconds[-1]:.2f} s"]]
    rows += [[f"PSS {when}", f"{size / 1e6:,.0f} MB ({drifts[when]:+.1%})"] for when, size in memory.items()]
    harness.show(["Measure", "Result"], rows)
    for problem in (tally.wrong + tally.lost)[:20]:
        print(problem)
    return not tally.wrong and not tally.lost and all(drift <= 0.1 for drift in drifts.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="English sentences, one a line")
    parser.add_argument("--lines", type=int, default=40, help="how many of them to use")
    parser.add_argument("--rounds", type=int, default=3, help="of faults")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--clients", type=int, default=16, help="divided among the four ways of asking")
    args = parser.parse_args()

    texts = harness.lines(args.source, args.lines)
    questions = [Question(harness.PREFIX + text, 4 if index % 4 == 3 else 1, MAIN) for index, text in enumerate(texts)]
    questions += [Question(harness.PREFIX + text, 1, name) for name, text in zip(FLEET, texts, strict=False)]
    # The two precisions word many answers differently, which shows up a reply that names the wrong version.
    stores = [harness.exported(harness.MODEL, precision) for precision in ("int8", "float32")]
    answers = [undisturbed(store, questions) for store in stores]
    exports = [versions.latest(*store.iterdir()) for store in stores]
    requests = heavy.requests(MAIN)

    with (
        tempfile.TemporaryDirectory() as folder,
        balance() as balancer,
        closing(Deployment(balancer, Path(folder), exports)) as deployment,
    ):
        for host in HOSTS:
            deployment.start(host)
        where = balancer.url, balancer.grpc_address
        with (
            traffic(*where, questions, lambda name: answers[(int(name) - 1) % 2], args.clients) as tally,
            heavy_requests(balancer, requests) as outcomes,
        ):
            memory = disturb(deployment, 60 * args.minutes, args.rounds)
    sys.exit(0 if report(tally, memory, {"Heavy requests": len(outcomes), "Evictions": deployment.evictions}) else 1)


if __name__ == "__main__":
    main()
