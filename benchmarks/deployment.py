"""Two replicas of one store behind HAProxy, and what the soak does to them."""

import hashlib
import os
import secrets
import shutil
import signal
import statistics
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from benchmarks.balancer import HOSTS, ROOT, Balancer
from benchmarks.server import Server, wait_for

MAIN = "main"  # an eager model, whose odd versions are one export and whose even versions the other
FLEET = [f"fleet-{number}" for number in range(8)]  # copies of the first export, on demand; they do not all fit
LOGS = ROOT / "build" / "soak"  # of each replica in the last run
_VICTIM = "victim"
_FLAGS = ("--frontends", "2", "--load", "on_demand", "--memory", "2GiB")

GREEDY = "greedy"  # the tenant that asks for more than its quota
QUOTA = 20  # its requests a minute, at each replica
TENANTS = {  # their terms
    "shop": "weight: 2, requests_per_minute: 100000, tokens_per_minute: 10000000",
    "docs": "weight: 1",
    GREEDY: f"requests_per_minute: {QUOTA}",
}
HEAVY = "heavy"  # sends the heavy requests, whose floods would crowd out other clients of their own tenant and address
KEYS = {name: secrets.token_hex(16) for name in (*TENANTS, HEAVY)}


class Deployment:
    def __init__(self, balancer: Balancer, store: Path, exports: list[Path]) -> None:
        self._balancer, self._store, self._exports = balancer, store, exports
        self._stacks = {host: ExitStack() for host in HOSTS}
        self._replicas: dict[str, Server] = {}
        self._version = 0
        self.evictions = 0
        shutil.rmtree(LOGS, ignore_errors=True)
        LOGS.mkdir(parents=True)
        for name in (*FLEET, _VICTIM):
            shutil.copytree(exports[0], store / name / "1")
        self._publish()
        self._share({1: 100})
        self._tenants = store / ".tenants.yaml"
        self._write_tenants()

    def start(self, host: str) -> None:
        replica = self._balancer.replica(host, self._store, *_FLAGS, "--tenants", str(self._tenants))
        self._replicas[host] = self._stacks[host].enter_context(replica)
        self._replicas[host].http.headers["authorization"] = f"Bearer {KEYS[HEAVY]}"
        self._balancer.wait_for_traffic(self._replicas[host])

    def close(self) -> None:
        for host in list(self._replicas):
            self._keep_log(host)
        for stack in self._stacks.values():
            stack.close()

    def memory(self) -> float:
        """Of the processes that stay, which the fleet's workers do not."""
        readings = []
        for _ in range(5):
            readings.append(0)
            for replica in self._replicas.values():
                server, passing = psutil.Process(replica.process.pid), {*replica.workers()} - {*self._workers(replica)}
                for process in {server, *server.children()} - passing:
                    with suppress(psutil.Error):
                        readings[-1] += process.memory_full_info().pss
            time.sleep(0.5)
        return statistics.median(readings)

    def kill_worker(self, host: str, how: signal.Signals, model: str = MAIN) -> None:
        """`model` may be the beginning of a name."""
        with suppress(psutil.NoSuchProcess):
            wait_for(lambda: self._workers(self._replicas[host], model), "a worker")[0].send_signal(how)

    def swap_version(self) -> None:
        """By way of a canary. The old files stay until their version is unloaded, since a restart needs them."""
        old = self._version
        self._publish()
        self._share({old: 70, old + 1: 30})
        self._wait_for("model ready", old + 1)
        time.sleep(3)
        self._share({old + 1: 100})
        self._wait_for("model unloaded", old)
        shutil.rmtree(self._store / MAIN / str(old))

    def take_folder_away(self) -> None:
        away = (self._store / MAIN).rename(self._store / ".away")
        time.sleep(3)
        away.rename(self._store / MAIN)

    def add_looping_link(self) -> None:
        """For a while only: a replica that starts beside it never meets `--require all`."""
        (link := self._store / "loop").symlink_to("loop")
        time.sleep(5)
        link.unlink()

    def change_permissions(self) -> None:
        """To what they are, as `chmod -R a+r` mostly does."""
        for path in self._store.rglob("*"):
            path.chmod(path.stat().st_mode)

    def rewrite_tenants(self) -> None:
        """First into a bad file, and then into a good one in which each tenant has a new second key."""
        self._tenants.write_text("shop: {keys: [")
        time.sleep(2)
        self._write_tenants()

    def overwrite_weights(self) -> None:
        """Of a model that no other client asks. Its answer must stay the same, or be an error."""
        replica, body = self._replicas[HOSTS[0]], {"model": _VICTIM, "text": "The house is wonderful.", "target": "de"}

        def ask() -> list[dict] | None:
            return replica.http.post("/v1/translate", json=body).json().get("translations")

        right = wait_for(ask, "the victim")
        weights = max((self._store / _VICTIM / "1").iterdir(), key=lambda path: path.stat().st_size)
        with weights.open("r+b") as file:
            file.write(os.urandom(weights.stat().st_size))
        assert ask() in (right, None), "overwritten weights gave another answer"
        shutil.copy(self._exports[0] / weights.name, weights)

    def restart(self, host: str) -> None:
        for event in self._replicas[host].events("model failed")[:10]:
            print(event["model"], event["reason"])
        assert not any(key in self._replicas[host].log for key in KEYS.values()), "a key is in the log"
        self.evictions += len(self._replicas[host].events("model evicted"))
        process = self._replicas[host].process
        process.terminate()
        assert process.wait(40) == 0, f"the replica exited with {process.returncode}"
        self._keep_log(host)
        self._stacks[host].close()
        self.start(host)

    def _keep_log(self, host: str) -> None:
        with (LOGS / f"{host}.log").open("a") as file:
            file.write(self._replicas.pop(host).log)

    def _workers(self, replica: Server, model: str = MAIN) -> list[psutil.Process]:
        found = []
        for worker in replica.workers():
            with suppress(OSError):
                if f"{self._store.resolve()}/{model}" in Path(f"/proc/{worker.pid}/maps").read_text():
                    found.append(worker)
        return found

    def _wait_for(self, message: str, version: int) -> None:
        def has_happened(replica: Server) -> bool:
            return any((each["model"], each["version"]) == (MAIN, str(version)) for each in replica.events(message))

        wait_for(lambda: all(map(has_happened, self._replicas.values())), message)

    def _write_tenants(self) -> None:
        hashed = {name: hashlib.sha256(key.encode()).hexdigest() for name, key in KEYS.items()}
        keys = {name: f"sha256:{hashed[name]}, spare-{secrets.token_hex(16)}" for name in KEYS}
        lines = (f"{name}: {{keys: [{keys[name]}], {TENANTS.get(name, '')}}}\n" for name in KEYS)
        self._tenants.write_text("".join(lines))

    def _share(self, traffic: dict[int, int]) -> None:
        (self._store / MAIN / "model.yaml").write_text(f"load: eager\ntraffic: {traffic}\n")

    def _publish(self) -> None:
        self._version += 1
        copy = shutil.copytree(self._exports[(self._version - 1) % 2], self._store / MAIN / ".copying")
        copy.rename(copy.with_name(str(self._version)))
