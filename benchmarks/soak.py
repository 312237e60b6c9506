"""Mixed traffic through HAProxy to two replicas, while workers are killed, versions swapped and replicas restarted.

Exits 1 if an answer was lost or wrong, or if memory ended more than 10% from its level after warm-up. Needs the
programs `haproxy` and `dnsmasq`, and Linux.
"""

import argparse
import shutil
import signal
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import psutil

from benchmarks import harness
from benchmarks.balancer import HOSTS, Balancer, balance
from benchmarks.server import wait_for
from benchmarks.traffic import WAYS, Client, Question, Tally, traffic

# Shares of the run. New processes would hide a leak, so the faults are followed by a calm in which one can show, and
# memory is read before the restart as well as after it.
WARM, FAULTS_END, CALM_END = 0.15, 0.55, 0.8


class Deployment:
    """Two replicas of one store. Its odd versions are one export and its even versions the other."""

    def __init__(self, balancer: Balancer, store: Path, exports: list[Path]) -> None:
        self._balancer, self._store, self._exports = balancer, store, exports
        self._stacks = {host: ExitStack() for host in HOSTS}
        self._replicas = {}
        self._version = 0
        self._publish()

    def start(self, host: str) -> None:
        self._replicas[host] = self._stacks[host].enter_context(self._balancer.replica(host, self._store))
        self._balancer.wait_for_traffic(self._replicas[host])

    def close(self) -> None:
        for stack in self._stacks.values():
            stack.close()

    def memory(self) -> float:
        readings = []
        for _ in range(5):
            readings.append(sum(harness.pss(psutil.Process(each.process.pid)) for each in self._replicas.values()))
            time.sleep(0.5)
        return statistics.median(readings)

    def kill_worker(self, host: str, how: signal.Signals) -> None:
        replica = self._replicas[host]
        victim = replica.workers()[0]
        victim.send_signal(how)
        wait_for(lambda: replica.workers() and victim not in replica.workers(), "a new worker")

    def swap_version(self) -> None:
        """The old files stay until their version is unloaded, because a worker that restarts needs them."""
        old = str(self._version)
        self._publish()
        for replica in self._replicas.values():
            wait_for(lambda r=replica: any(event["version"] == old for event in r.events("model unloaded")), "a swap")
        shutil.rmtree(self._store / "model" / old)

    def restart(self, host: str) -> None:
        process = self._replicas[host].process
        process.terminate()
        assert process.wait(40) == 0, f"the replica exited with {process.returncode}"
        self._stacks[host].close()
        self.start(host)

    def _publish(self) -> None:
        self._version += 1
        copy = shutil.copytree(self._exports[(self._version - 1) % 2], self._store / "model" / ".copying")
        copy.rename(copy.with_name(str(self._version)))


def undisturbed(store: Path, questions: list[Question]) -> dict[Question, str]:
    """The answers of a server that is asked one thing at a time. The tests hold these equal to transformers'."""
    with harness.serving(store) as server, closing(Client(server.url, server.grpc_address)) as client:
        return {question: client.http(question)[1] for question in questions}


def disturb(deployment: Deployment, seconds: float, rounds: int) -> dict[str, float]:
    """Go through the run's events, and return the readings of memory."""
    began = time.monotonic()

    def at(share: float, event: str) -> None:
        time.sleep(max(began + share * seconds - time.monotonic(), 0))
        print(f"{time.monotonic() - began:4.0f} s  {event}", flush=True)

    at(WARM, "warm")
    memory = {"after warm-up": deployment.memory()}
    # An even number of swaps, so that the last reading is of the same export as the first.
    faults = [(HOSTS[0], signal.SIGKILL), None, (HOSTS[1], signal.SIGSEGV), None] * rounds
    for index, kill in enumerate(faults):
        share = WARM + (FAULTS_END - WARM) * index / len(faults)
        at(share, f"{kill[1].name} to a worker on {kill[0]}" if kill else "a new version")
        deployment.kill_worker(*kill) if kill else deployment.swap_version()
    at(CALM_END, "rolling restart")
    memory["before the restart"] = deployment.memory()
    for host in HOSTS:
        deployment.restart(host)
    at(1, "end")
    return memory | {"at the end": deployment.memory()}


def report(tally: Tally, memory: dict[str, float]) -> bool:
    """Print the figures, and say whether the run passed."""
    seconds = sorted(each for _, _, each in tally.right) or [0]
    drifts = {when: size / memory["after warm-up"] - 1 for when, size in memory.items()}
    rows = [[f"Right answers, {way}", f"{tally.by_way()[way]:,}"] for way in WAYS]
    rows += [["Versions that answered", str(len({version for _, version, _ in tally.right}))]]
    rows += [["Wrong answers", str(len(tally.wrong))], ["Lost answers", str(len(tally.lost))]]
    rows += [["Median, slowest answer", f"{statistics.median(seconds):.2f} s, {seconds[-1]:.2f} s"]]
    rows += [[f"PSS {when}", f"{size / 1e6:,.0f} MB ({drifts[when]:+.1%})"] for when, size in memory.items()]
    harness.show(["Measure", "Result"], rows)
    for problem in (tally.wrong + tally.lost)[:20]:
        print(problem)
    return not tally.wrong and not tally.lost and all(abs(drift) <= 0.1 for drift in drifts.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="English sentences, one a line")
    parser.add_argument("--lines", type=int, default=40, help="how many of them to use")
    parser.add_argument("--rounds", type=int, default=3, help="each kills two workers and swaps two versions")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--clients", type=int, default=16, help="divided among the four ways of asking")
    args = parser.parse_args()

    texts = harness.lines(args.source, args.lines)
    questions = [Question(harness.PREFIX + text, 4 if index % 4 == 3 else 1) for index, text in enumerate(texts)]
    # The two precisions word many answers differently, which shows up a reply that names the wrong version.
    stores = [harness.exported(harness.MODEL, precision) for precision in ("int8", "float32")]
    answers = [undisturbed(store, questions) for store in stores]
    exports = [max(store.glob("*/[0-9]*"), key=lambda folder: int(folder.name)) for store in stores]

    with (
        tempfile.TemporaryDirectory() as folder,
        balance() as balancer,
        closing(Deployment(balancer, Path(folder), exports)) as deployment,
    ):
        for host in HOSTS:
            deployment.start(host)
        with traffic(
            balancer.url, balancer.grpc_address, questions, lambda name: answers[(int(name) - 1) % 2], args.clients
        ) as tally:
            memory = disturb(deployment, 60 * args.minutes, args.rounds)
    sys.exit(0 if report(tally, memory) else 1)


if __name__ == "__main__":
    main()
