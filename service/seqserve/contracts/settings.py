"""The server's settings. Each is an environment variable, `SEQSERVE_` and its name, and a flag of `seqserve serve`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ByteSize, Field, FilePath, ValidationError, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from seqserve.contracts import addresses
from seqserve.errors import InvalidRequest

MAX_VALUES = 1 << 21


def _split(value: Any) -> Any:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


def _store(value: Any) -> Any:
    try:
        return str(addresses.locate(value)) if isinstance(value, str | os.PathLike) else value
    except InvalidRequest as error:
        raise ValueError(str(error).removesuffix(".")) from None


Store = Annotated[str, BeforeValidator(_store)]  # `addresses.locate` tells a folder from a bucket
CommaSeparated = Annotated[list[str], NoDecode, BeforeValidator(_split)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SEQSERVE_", env_ignore_empty=True, allow_inf_nan=False)

    store: Store = Field("model_store", description="The folder of models, or a bucket: s3://, gs:// or az://.")
    mirror_dir: Path | None = Field(None, description="Where a bucket is mirrored; by default in --data-dir.")
    max_mirror_bytes: ByteSize = Field(ByteSize(50 << 30), gt=0, description="Disk space for a bucket's versions.")
    model: CommaSeparated = Field([], description="[NAME=]SOURCE to export first if the store lacks it. Repeatable.")
    cache_dir: Path | None = Field(None, description="Where --model keeps downloads; by default the hub's cache.")
    data_dir: Path | None = Field(
        None, description="The folder of glossaries, jobs and documents; by default ~/.local/share/seqserve."
    )
    document_lifetime: float = Field(
        3600, gt=0, le=1e9, description="Seconds for which a DeepL or LibreTranslate document waits to be fetched."
    )
    job_lifetime: float = Field(86400, gt=0, le=1e9, description="Seconds for which a finished job is kept.")
    poll_interval: float = Field(2, ge=0, description="Seconds between looks at the store; 0 looks only at start-up.")
    grace_period: float = Field(10, ge=0, description="Seconds that a model serves on while its folder is away.")
    require: CommaSeparated = Field(["any"], description="The models that readiness needs: any, all, or names.")

    host: str = Field("127.0.0.1", description="The address to listen on; 0.0.0.0 for every interface.")
    http_port: int = Field(8000, ge=0, le=65535, description="0 takes any free port.")
    grpc_port: int = Field(8001, ge=0, le=65535, description="0 takes any free port.")
    tls_cert: FilePath | None = Field(None, description="A PEM certificate chain; both listeners then use TLS.")
    tls_key: FilePath | None = Field(None, description="The certificate's PEM private key.")
    cors_origins: CommaSeparated = Field([], description="Origins that browsers may call from, or *.")
    allowed_hosts: CommaSeparated = Field([], description="More names that a keyless server on loopback answers to.")
    tenants: Path | None = Field(None, description="A YAML file of tenants' keys and quotas; read again on a change.")
    api_keys: CommaSeparated = Field([], repr=False)  # keys are not flags, which any user of the machine can read
    admin_keys: CommaSeparated = Field([], repr=False)

    workers: int | None = Field(None, ge=1, description="Workers to divide among the models; by default the CPU quota.")
    frontends: int | None = Field(
        None, ge=1, le=64, description="Processes that parse, tokenise and reply; by default 1, or more for a GPU."
    )
    memory: ByteSize | None = Field(None, gt=0, description="The whole server's budget, such as 4GiB; by default all.")

    load: Literal["eager", "on_demand"] = Field("eager", description="eager, or on_demand: at a model's first request.")
    idle_unload: float | None = Field(
        None, gt=0, description="Seconds after which an unused on-demand model leaves; by default only to make room."
    )
    result_cache: ByteSize = Field(ByteSize(0), ge=0, description="Memory for repeatable results, such as 256MiB.")

    max_text_bytes: ByteSize = Field(ByteSize(8 << 20), gt=0, description="The largest text body, decompressed.")
    max_tensor_bytes: ByteSize = Field(ByteSize(64 << 20), gt=0, description="The largest tensor body, decompressed.")
    max_file_bytes: ByteSize = Field(ByteSize(32 << 20), gt=0, description="The largest upload of a file to translate.")
    max_audio_bytes: ByteSize = Field(ByteSize(120 << 20), gt=0, description="The largest upload to transcribe.")
    max_audio_seconds: float = Field(4 * 3600, gt=0, description="The longest recording.")
    max_stored_bytes: ByteSize = Field(ByteSize(1 << 30), gt=0, description="Disk space for all jobs and documents.")
    max_job_bytes: ByteSize = Field(ByteSize(128 << 20), gt=0, description="The largest upload to /v1/jobs.")
    max_held_bytes: ByteSize = Field(ByteSize(1 << 30), gt=0, description="Bodies in memory before a 429.")
    max_connections: int = Field(
        8192, ge=2, description="Connections to each port of a front end, which takes half as many requests at once."
    )
    max_texts: int = Field(4096, ge=1, description="Texts in a request.")
    max_characters: int = Field(1_000_000, ge=1, description="Characters in a request.")
    max_file_units: int = Field(50_000, ge=1, description="Paragraphs, messages or cells to translate in a file.")
    max_file_characters: int = Field(2_000_000, ge=1, description="Characters to translate in a file.")
    max_glossary_terms: int = Field(50_000, ge=1, description="Terms in a glossary.")
    max_json_depth: int = Field(32, ge=1, description="How deep JSON may nest.")
    max_values: int = Field(MAX_VALUES, ge=1, description="Numbers in JSON or gRPC; a string, list or object is four.")
    max_beams: int = Field(16, ge=1, description="Beams, or returned sequences, for an input.")
    max_queue: int = Field(
        1024,
        ge=1,
        description="Segments that may wait for a model before a 429. Unset, it rises to twice the workers' rows.",
    )

    stall_timeout: float = Field(60, gt=0, description="Seconds without progress that fail a request with no timeout.")
    slow_reader_timeout: float = Field(30, gt=0, description="Seconds that a stream's reader may block it.")
    hang_timeout: float = Field(30, gt=0, description="Seconds in one step after which a worker is replaced.")
    load_timeout: float = Field(180, gt=0, description="Seconds for a worker to load and verify a model.")
    drain_delay: float | None = Field(
        None, ge=0, description="Seconds from SIGTERM until the listeners close; by default 5, or 0 on loopback."
    )
    drain_timeout: float = Field(25, ge=0, description="Seconds that running requests then have to finish.")

    log_level: Literal["debug", "info", "warning", "error"] = Field("info", description="info logs every request.")

    @model_validator(mode="before")
    @classmethod
    def _ignore_service_links(cls, values: dict[str, Any]) -> dict[str, Any]:
        """For a Service named seqserve-http, Kubernetes sets SEQSERVE_HTTP_PORT=tcp://..."""
        return {name: value for name, value in values.items() if not str(value).startswith("tcp://")}

    @model_validator(mode="after")
    def _tls_is_whole(self) -> Self:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise ValueError("TLS needs both --tls-cert and --tls-key")
        return self

    @property
    def data_folder(self) -> Path:
        """It may not exist yet: whatever first stores something makes it."""
        home = os.environ.get("XDG_DATA_HOME") or Path(os.environ.get("HOME", "/"), ".local", "share")
        return self.data_dir or Path(home, "seqserve")

    @property
    def pause_before_drain(self) -> float:
        """No balancer stands in front of a loopback address, so there is none to wait for."""
        if self.drain_delay is not None:
            return self.drain_delay
        return 0 if self.is_loopback else 5

    @property
    def is_loopback(self) -> bool:
        return addresses.is_loopback(self.host)

    @property
    def needs_api_key(self) -> bool:
        return bool(self.api_keys or self.tenants)


def read_settings(stated: Mapping[str, Any]) -> Settings:
    """What is stated wins over the environment. Raises InvalidRequest."""
    try:
        return Settings(**{name: value for name, value in stated.items() if value not in (None, [])})
    except ValidationError as error:
        fault = error.errors()[0]
        place = [f"--{str(name).replace('_', '-')} (SEQSERVE_{str(name).upper()})" for name in fault["loc"][:1]]
        raise InvalidRequest(": ".join([*place, fault["msg"].removeprefix("Value error, ")]) + ".") from None
