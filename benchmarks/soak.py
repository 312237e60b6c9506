"""Mixed traffic through HAProxy to two replicas, each with two front ends and more models than fit its memory.

Three tenants send it, one of them over its quota. Meanwhile heavy requests come, workers are killed, versions swapped
by way of a canary, the store's folders and the tenants file disturbed, and the replicas restarted. Exits 1 if an
ordinary request was lost or answered wrongly, if the quota did not hold, or if memory grew more than 10% from its level
after warm-up. Needs the programs `haproxy` and `dnsmasq`, and Linux. The replicas' logs are left in build/soak.
"""

import argparse
import itertools
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks import harness, heavy, senders
from benchmarks.balancer import HOSTS, Balancer, balance
from benchmarks.deployment import FLEET, GREEDY, HEAVY, KEYS, MAIN, QUOTA, TENANTS, Deployment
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
        print(time.strftime("%X"), event, flush=True)

    at(WARM, "warm")
    memory = {"after warm-up": settled_memory(deployment)}
    # An even number of swaps, so that the last reading is of the same export as the first.
    faults = [
        ("SIGKILL to a worker", partial(deployment.kill_worker, HOSTS[0], signal.SIGKILL)),
        ("a looping link in the store", deployment.add_looping_link),
        ("a new version", deployment.swap_version),
        ("chmod of the store", deployment.change_permissions),
        ("a model's folder is away", deployment.take_folder_away),
        ("SIGSEGV to a worker", partial(deployment.kill_worker, HOSTS[1], signal.SIGSEGV)),
        ("SIGKILL to a worker of the fleet", partial(deployment.kill_worker, HOSTS[1], signal.SIGKILL, "fleet-")),
        ("a bad tenants file, then new keys", deployment.rewrite_tenants),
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


def report_tenants(tallies: dict[str, Tally], minutes: float) -> bool:
    """Print each tenant's figures, and say whether each got what it was due."""
    rows = []
    for name, tally in tallies.items():
        seconds = sorted(each for _, _, each in tally.right) or [0]
        counts = (tally.right, tally.wrong, tally.lost, tally.over_quota)
        times = f"{statistics.median(seconds):.2f} s, {seconds[-1]:.2f} s"
        rows.append([name, *(f"{len(each):,}" for each in counts), times])
    harness.show(["Tenant", "Right", "Wrong", "Lost", "Refused for its quota", "Median, slowest answer"], rows)

    allowed = int(len(HOSTS) * QUOTA * (minutes + 2))  # a minute's worth at each of a replica's two starts
    print(f"The quota of {GREEDY} allowed {allowed:,} requests.")
    problems = [f"{name}: {each}" for name, tally in tallies.items() for each in (tally.wrong + tally.lost)[:10]]
    problems += [f"{name} got no answer" for name, tally in tallies.items() if not tally.right]
    problems += [f"{name} was refused for a quota" for name in tallies.keys() - {GREEDY} if tallies[name].over_quota]
    if not tallies[GREEDY].over_quota or len(tallies[GREEDY].right) > allowed:
        problems.append(f"{GREEDY} was not held to its quota")
    for problem in problems:
        print(problem)
    return not problems


def report(tallies: dict[str, Tally], memory: dict[str, float], counts: dict[str, int]) -> bool:
    """Print the figures of the whole run, and say whether memory held."""
    every = Tally([each for tally in tallies.values() for each in tally.right])
    drifts = {when: size / memory["after warm-up"] - 1 for when, size in memory.items()}
    rows = [[f"Right answers, {way}", f"{every.by_way()[way]:,}"] for way in WAYS]
    rows += [["Versions that answered", str(len({version for _, version, _ in every.right}))]]
    rows += [[name, str(count)] for name, count in counts.items()]
    rows += [[f"PSS {when}", f"{size / 1e6:,.0f} MB ({drifts[when]:+.1%})"] for when, size in memory.items()]
    harness.show(["Measure", "Result"], rows)
    return all(drift <= 0.1 for drift in drifts.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="English sentences, one a line")
    parser.add_argument("--lines", type=int, default=40, help="how many of them to use")
    parser.add_argument("--rounds", type=int, default=3, help="of faults")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--clients", type=int, default=16, help="of the two tenants within their quotas, together")
    args = parser.parse_args()

    texts = harness.lines(args.source, args.lines)
    questions = [Question(harness.PREFIX + text, 4 if index % 4 == 3 else 1, MAIN) for index, text in enumerate(texts)]
    questions += [Question(harness.PREFIX + text, 1, name) for name, text in zip(FLEET, texts, strict=False)]
    # The two precisions word many answers differently, which shows up a reply that names the wrong version.
    stores = [harness.exported(harness.MODEL, precision) for precision in ("int8", "float32")]
    answers = [undisturbed(store, questions) for store in stores]
    exports = [versions.latest(*store.iterdir()) for store in stores]
    requests = heavy.requests(MAIN)
    senders.HEADERS["authorization"] = f"Bearer {KEYS[HEAVY]}"
    clients = dict.fromkeys(TENANTS, max(args.clients // 2, 1)) | {GREEDY: len(WAYS)}

    def answers_of(version: str) -> dict[Question, str]:
        return answers[(int(version) - 1) % 2]

    with (
        tempfile.TemporaryDirectory() as folder,
        balance() as balancer,
        closing(Deployment(balancer, Path(folder), exports)) as deployment,
    ):
        for host in HOSTS:
            deployment.start(host)
        where = balancer.url, balancer.grpc_address
        began = time.monotonic()
        with ExitStack() as sending:
            tallies = {
                name: sending.enter_context(traffic(*where, questions, answers_of, clients[name], KEYS[name]))
                for name in TENANTS
            }
            outcomes = sending.enter_context(heavy_requests(balancer, requests))
            memory = disturb(deployment, 60 * args.minutes, args.rounds)
        minutes = (time.monotonic() - began) / 60
    counts = {"Heavy requests": len(outcomes), "Evictions": deployment.evictions}
    print("Outcomes of the heavy requests:", dict(Counter(map(str, outcomes))))
    sys.exit(0 if all([report(tallies, memory, counts), report_tenants(tallies, minutes)]) else 1)


if __name__ == "__main__":
    main()
