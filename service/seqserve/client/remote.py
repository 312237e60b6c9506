"""A running server, over HTTP."""

import json
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import httpx
from pydantic import BaseModel

from seqserve.client.jobs import RemoteJobs
from seqserve.client.transport import Reply
from seqserve.contracts import tensors
from seqserve.contracts.glossaries import GlossaryInfo, NewGlossary
from seqserve.contracts.messages import Tensor
from seqserve.contracts.schema import ModelList, ModelRequest, PredictReply, PredictRequest
from seqserve.contracts.tenants import TenantUsage
from seqserve.errors import InvalidRequest, Unauthenticated, Unavailable, from_code
from seqserve.tasks.task import Request, Result, Task

_JSON_LENGTH = "Inference-Header-Content-Length"


class Remote:
    def __init__(self, url: str, api_key: str | None) -> None:
        self._url = url if "://" in url else f"http://{url}"
        if api_key and not (api_key.isascii() and api_key.strip().isprintable()):
            raise InvalidRequest("The API key has characters that no key can have; copy it again.")
        headers = {"Accept": "application/json"} | ({"Authorization": f"Bearer {api_key.strip()}"} if api_key else {})
        # The server ends a request that makes no progress, so reading needs no limit of its own.
        timeout, limits = httpx.Timeout(None, connect=10), httpx.Limits(max_connections=None)
        with self._explained():
            self._http = httpx.Client(base_url=self._url, headers=headers, timeout=timeout, limits=limits)

    def call(self, task: Task[Request, Result], request: Request) -> Result:
        with self._exchange("POST", task.path, **_body(request)) as response:
            return task.reply.model_validate_json(response.read())

    def stream(self, task: Task[Request, Result], request: Request) -> Generator[BaseModel, None, None]:
        with self._exchange("POST", task.path, **_body(request)) as response:
            for name, data in _events(response.iter_bytes()):
                if name == "error":
                    raise _error(data)
                if name == "result":
                    yield task.reply.model_validate_json(data)
                    return
                if kind := task.events.get(name):
                    yield kind.model_validate_json(data)
        raise Unavailable(f"The answer from {self._url} ended early; try again.")

    def predict(self, request: PredictRequest) -> PredictReply:
        """By the Open Inference Protocol, whose tensors are binary."""
        inputs = {name: tensors.from_array(array) for name, array in request.inputs.items()}
        declared = [
            {
                "name": name,
                "datatype": each.datatype,
                "shape": each.shape,
                "parameters": {"binary_data_size": len(each.data)},
            }
            for name, each in inputs.items()
        ]
        timeout = max(int(request.timeout * 1e6), 1) if request.timeout else 0
        parameters = {"binary_data_output": True, "convert": True, "timeout": timeout, "priority": request.priority}
        head = json.dumps({"inputs": declared, "parameters": parameters}).encode()
        path = f"/v2/models/{quote(request.model or self._only_tensor_model(request), safe='')}"
        path += f"/versions/{quote(request.version, safe='')}/infer" if request.version else "/infer"
        body = b"".join([head, *(each.data for each in inputs.values())])
        with self._exchange("POST", path, content=body, headers={_JSON_LENGTH: str(len(head))}) as response:
            content = response.read()
            end = int(response.headers.get(_JSON_LENGTH, len(content)))
            reply, outputs = json.loads(content[:end]), {}
            for each in reply["outputs"]:
                start, end = end, end + each["parameters"]["binary_data_size"]
                outputs[each["name"]] = Tensor(each["datatype"], each["shape"], content[start:end])
            about = {"model": reply["model_name"], "version": reply["model_version"]}
            warnings = reply.get("parameters", {}).get("warnings", "").splitlines()
            return PredictReply(**about, outputs=outputs, warnings=warnings)

    def glossaries(self, verb: str, given: NewGlossary | str | None, reply: type[Reply]) -> Reply:
        path = "/v1/glossaries" + (f"/{quote(given, safe='')}" if isinstance(given, str) else "")
        with self._exchange(
            verb, path, json=given.model_dump() if isinstance(given, NewGlossary) else None
        ) as response:
            return reply.model_validate_json(response.read())

    def assign_glossary(self, id: str, tenant: str) -> GlossaryInfo:
        with self._exchange("POST", f"/v1/glossaries/{quote(id, safe='')}/assign", json={"tenant": tenant}) as response:
            return GlossaryInfo.model_validate_json(response.read())

    def usage(self) -> TenantUsage:
        with self._exchange("GET", "/v1/usage") as response:
            return TenantUsage.model_validate_json(response.read())

    def jobs(self) -> RemoteJobs:
        return RemoteJobs(self._exchange)

    def models(self) -> ModelList:
        with self._exchange("GET", "/v1/models") as response:
            return ModelList.model_validate_json(response.read())

    def close(self) -> None:
        self._http.close()

    def _only_tensor_model(self, request: PredictRequest) -> str:
        names = [model.name for model in self.models().models if model.kind == "tensor"]
        if len(names) != 1:  # the server says why it cannot choose
            with self._exchange("POST", "/v1/predict", json={"version": request.version, "inputs": {}}):
                raise InvalidRequest("Set `model`.")
        return names[0]

    @contextmanager
    def _exchange(self, verb: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        with self._explained(), self._http.stream(verb, path, **options) as response:
            try:
                if not response.is_success:
                    raise _error(response.read())
                yield response
            except (ValueError, TypeError, KeyError):
                found = f"{response.url} gave status {response.status_code} and no seqserve reply"
                raise Unavailable(f"{found}; check the address (--url).") from None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (httpx.InvalidURL, httpx.UnsupportedProtocol) as error:
            advice = "give one such as http://127.0.0.1:8000"
            raise InvalidRequest(f"{self._url!r} is not an HTTP address ({error}); {advice}.") from None
        except httpx.HTTPError as error:
            advice = "start `seqserve serve`, or check the address (--url)"
            raise Unavailable(f"No answer from {self._url} ({error}); {advice}.") from None


def _body(request: ModelRequest) -> dict[str, Any]:
    """JSON, or a form where the request has a file."""
    fields = {name: getattr(request, name) for name in request.model_fields_set}
    if not (files := {name: (name, value) for name, value in fields.items() if isinstance(value, bytes)}):
        return {"content": json.dumps(fields, default=vars), "headers": {"Content-Type": "application/json"}}
    others = {name: value for name, value in fields.items() if name not in files and value is not None}
    return {
        "files": files,
        "data": {name: each if isinstance(each, str) else json.dumps(each) for name, each in others.items()},
    }


def _error(content: bytes) -> Exception:
    body = json.loads(content)
    if isinstance(error := from_code(body["code"], body["error"]), Unauthenticated):
        return Unauthenticated("The server needs a valid API key; give `api_key`, --api-key or SEQSERVE_API_KEY.")
    return error


def _events(chunks: Iterator[bytes]) -> Iterator[tuple[str, bytes]]:
    """Server-sent events, by name. httpx's own lines also end at U+2028, which JSON may hold as it is."""
    name, begun = "", list[bytes]()
    for chunk in chunks:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            field, _, value = b"".join([*begun, end]).partition(b":")
            begun = []
            if field == b"event":
                name = value.strip().decode()
            elif field == b"data":
                yield name, value
        begun.append(rest)
