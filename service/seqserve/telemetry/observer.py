"""What one request tells of itself. Behind it stand the log, the metrics and the traces."""

import random
import re
import time
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar

from seqserve.contracts.context import DEFAULT_TENANT
from seqserve.telemetry import logs, metrics, traces, usage

OVER_QUOTA = "over_quota"  # an outcome apart from `overloaded`, since more replicas are no remedy for it

_USABLE_ID = re.compile(r"[!-~][ -~]{0,199}")
_NO_HEADERS: Mapping[str, str] = {}

_current: ContextVar["Observer | None"] = ContextVar("observer", default=None)


class Observer:
    """A protocol makes one in the request's task, and every line that the task logs then carries the request's id.

    It is told no user's text.
    """

    def __init__(self, given_id: str = "", headers: Mapping[str, str] = _NO_HEADERS) -> None:
        self.id = given_id if _USABLE_ID.fullmatch(given_id) else random.randbytes(12).hex()
        self.outcome = {"code": "ok"}
        self.spent: dict[str, float] = {}  # tokens and seconds of sound, over all its calls
        self.is_finished = False
        self.trace = traces.start(headers)
        self._arrived = time.perf_counter()
        logs.request_id.set(self.id)
        _current.set(self)

    def refused(self, method: str, code: str) -> None:
        """It was turned away before it became a call."""
        metrics.UNROUTED.request(method, code)

    def finished(self, is_probe: bool, fields: dict[str, object]) -> None:
        self.is_finished = True
        fields |= self.outcome
        if self.trace:
            self.trace.finish(is_probe, {**fields, "request_id": self.id})
        fields |= self.spent
        fields["seconds"] = int((time.perf_counter() - self._arrived) * 1e6) / 1e6
        logs.log("debug" if is_probe else "info", "request", **fields)


class CallObserver:
    """The part for one call of the facade, within the current task's request if there is one."""

    def __init__(self, method: str, has_tokens: bool = False, tenant: str | None = None) -> None:
        """`has_tokens` is for a task whose answer comes token by token. With a `tenant`, it counts as its usage."""
        self._request = request = _current.get()
        self._tenant = tenant
        self._method, self._awaits_first_token = method, has_tokens
        self._began = self._submitted = time.monotonic()
        self._counted_under = self._version = metrics.UNROUTED
        self._phases = request.trace.phases() if request and request.trace else None

    def routed(self, model: str, version: str, is_cold: Callable[[str], bool]) -> None:
        """It asks for a lease."""
        if self._counted_under is metrics.UNROUTED:
            self._counted_under = metrics.of(model, version)
        if self._phases and is_cold(model):
            self._phases.enter("load", model=model)

    def leased(self, model: str, version: str, is_first: bool) -> None:
        """A call is counted under the first version that takes it."""
        self._version = metrics.of(model, version)
        if is_first:
            self._counted_under = self._version
        if self._phases:
            self._phases.enter("prepare", model=model, version=version)

    def submitted(self) -> None:
        """A lease has its first jobs."""
        self._submitted = time.monotonic()
        if self._phases:
            self._phases.enter("wait")

    def started(self, step_seconds: float) -> None:
        """A lease's first step has ended."""
        now = time.monotonic()
        self._version.queue_duration.observe(max(now - step_seconds - self._submitted, 0))
        if self._awaits_first_token:
            self._awaits_first_token = False
            self._version.time_to_first_token.observe(now - self._began)
        if self._phases:
            self._phases.enter("decode", seconds_ago=step_seconds)

    def flagged(self, flags: Iterable[str]) -> None:
        """A translation goes out with these."""
        for flag in flags:
            self._version.flagged(flag)

    def ended(self, code: str, input_tokens: int, output_tokens: int, audio_seconds: float = 0) -> None:
        if tenant := self._tenant:
            if code == "ok" or input_tokens:
                usage.of(tenant).requests += 1
                if input_tokens or audio_seconds:
                    self._spent(tenant, input_tokens, output_tokens, audio_seconds)
            elif code == OVER_QUOTA:
                usage.of(tenant).over_quota += 1
        self._counted_under.request(self._method, code, time.monotonic() - self._began)
        if self._phases:
            self._phases.end(input_tokens=input_tokens, output_tokens=output_tokens)

    def _spent(self, tenant: str, input_tokens: int, output_tokens: int, audio_seconds: float) -> None:
        account = usage.of(tenant)
        account.input_tokens += input_tokens
        account.output_tokens += output_tokens
        spent: dict[str, float] = {"input_tokens": input_tokens, "output_tokens": output_tokens}
        if audio_seconds:
            account.audio_seconds += audio_seconds
            spent["audio_seconds"] = round(audio_seconds, 3)
        if (request := self._request) and not request.is_finished:
            request.spent = {name: amount + request.spent.get(name, 0) for name, amount in spent.items()}
        elif tenant != DEFAULT_TENANT:  # work that outlives its request has no line of its own
            logs.log("info", "usage", tenant=tenant, method=self._method, **spent)
