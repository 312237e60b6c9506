"""`model.yaml`: how to run a model. The operator writes it; `docs/configure-a-model.md` describes it."""

from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, ValidationError

from seqserve.contracts import charsets
from seqserve.contracts.options import DecodingOptions
from seqserve.contracts.tensors import DTYPES
from seqserve.errors import ModelError
from seqserve.store import pbtxt
from seqserve.store.forecasters import ForecastConfig
from seqserve.store.manifest import File

FILE_NAME = "model.yaml"
TRITON_FILE_NAME = "config.pbtxt"

Level = Literal["all", "extended", "basic", "disabled"]
LEVELS: tuple[Level, ...] = get_args(Level)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _datatype(name: str) -> str:
    if name.upper() not in DTYPES:
        raise ValueError(f"it should be one of {', '.join(DTYPES)}")
    return name.upper()


def _shared(shares: dict[int, float]) -> dict[int, float]:
    if shares and not any(shares.values()):
        raise ValueError("at least one version needs a share above 0")
    return shares


Share = Annotated[float, Field(ge=0), BeforeValidator(lambda share: str(share).removesuffix("%").strip())]
Shares = Annotated[dict[Annotated[int, Field(ge=0)], Share], AfterValidator(_shared)]
Provider = Annotated[str, AfterValidator(lambda name: name.lower().removesuffix("executionprovider"))]
Shape = list[Annotated[int, Field(ge=-1)]]
# YAML reads Norwegian's code, `no`, as false.
Language = Annotated[str, BeforeValidator(lambda code: "no" if code is False else code)]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Pairs(_Part):
    sources: Annotated[list[Language], BeforeValidator(_listed)] = Field(min_length=1)
    targets: Annotated[list[Language], BeforeValidator(_listed)] = Field(min_length=1)
    prefix: str = ""  # put before the text, for pairs that the manifest does not know


class TensorConfig(_Part):
    name: str
    datatype: Annotated[str, AfterValidator(_datatype)]
    shape: Shape
    optional: bool = False
    reshape: Shape | None = None  # the graph's own shape, where clients see another


class Padding(_Part):
    """Requests of unequal lengths share a batch once these inputs are padded and these outputs cut back."""

    inputs: dict[str, int | float | str] = Field(min_length=1)  # each with the value to pad it with
    outputs: list[str] = []  # those that are as long as the first of `inputs`
    axis: int = Field(1, ge=1)


class Summarize(_Part):
    prefix: str | None = None  # put before the text, instead of the checkpoint's


class Gate(_Part):
    """For a model that has examples."""

    max_drop: float = Field(2, ge=0)  # the points that a new version may lose


class ModelConfig(_Part):
    providers: Annotated[list[Provider], BeforeValidator(_listed)] = Field(["auto"], min_length=1)
    provider_options: dict[Provider, dict[str, str | bool | int | float]] = {}
    devices: Annotated[list[Annotated[int, Field(ge=0)]], BeforeValidator(_listed)] = []  # none is every GPU
    workers: int | None = Field(None, ge=1, le=1024)
    threads: int | None = Field(None, ge=1, le=1024)
    optimization: Literal["auto", Level] = "auto"
    engine: Literal["auto", "static", "dynamic"] = "auto"
    operators: Literal["auto", "stock", "native-avx512", "native-avx2", "native-portable"] = "auto"
    disabled_optimizers: Annotated[list[str], BeforeValidator(_listed)] = []
    arena: bool = True
    memory: ByteSize | None = Field(None, gt=0)  # for each worker's decoding state
    gpu_memory: ByteSize | None = Field(None, gt=0)  # for each worker's runtime
    probes: File | None = None  # an .npz file of sample inputs, beside model.yaml
    probe_timeout: float = Field(20, gt=0, le=3600)

    versions: Literal["latest", "all"] | Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1)] = "latest"
    num_versions: int = Field(1, ge=1)  # how many `latest` means
    traffic: Shares = {}  # by version, of the requests that name none
    gate: Gate = Gate()
    load: Literal["eager", "on_demand"] | None = None  # by default as `--load` says
    priority: int = 0

    defaults: DecodingOptions = DecodingOptions()
    languages: list[Pairs] | None = None
    summarize: Summarize | None = None

    inputs: list[TensorConfig] = []
    outputs: list[TensorConfig] = []
    max_batch_size: int | None = Field(None, ge=0)  # where stated, also the most rows in a request; 0 never batches
    padding: Padding | None = None
    forecast: ForecastConfig | None = None


def read(folder: Path) -> tuple[ModelConfig, list[str]]:
    """A model folder's settings and warnings about them. model.yaml wins over config.pbtxt. Raises ModelError."""
    settings: dict[str, Any] = {}
    warnings: list[str] = []
    if (text := _text(folder / TRITON_FILE_NAME, warnings)) is not None:
        try:
            settings, ignored = pbtxt.translate(text)
        except ValueError as error:
            raise ModelError(f"{TRITON_FILE_NAME} cannot be read: {error}.") from error
        _validate(TRITON_FILE_NAME, settings)
        if ignored:
            warnings.append(f"These keys of {TRITON_FILE_NAME} are ignored: {', '.join(ignored)}.")
    if (folder / "model.yml").exists():
        warnings.append(f"model.yml is ignored; name it {FILE_NAME}.")
    try:
        stated = yaml.safe_load(_text(folder / FILE_NAME, warnings) or "")
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ModelError(f"{FILE_NAME} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(stated, dict | None):
        raise ModelError(f"{FILE_NAME} must hold `key: value` lines, such as `workers: 2`.")
    return _validate(FILE_NAME, settings | (stated or {})), warnings


def _text(path: Path, warnings: list[str]) -> str | None:
    try:
        decoded = charsets.decode(path.read_bytes(), assume_1252=True)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise ModelError(f"{path.name} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise ModelError(f"{path.name} is not valid {error.encoding}; save it as UTF-8.") from error
    if decoded.is_assumed:
        warnings.append(f"{path.name} is not UTF-8, so it was read as Windows-1252; save it as UTF-8.")
    return decoded.text


def _validate(file: str, settings: dict[str, Any]) -> ModelConfig:
    try:
        return ModelConfig.model_validate(settings)
    except ValidationError as error:
        # A misspelt key is the cause of the missing one.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    path = [str(part) for part in fault["loc"] if "[" not in str(part)]  # without the names of a union's members
    if fault["type"] == "extra_forbidden":
        known = next(_parts(ModelConfig.model_fields[path[0]].annotation)) if len(path) > 1 else ModelConfig
        [nearest] = get_close_matches(path[-1].lower(), list(known.model_fields), n=1, cutoff=0)
        raise ModelError(f"{file} has the unknown key {'.'.join(path)!r}; the nearest known one is {nearest!r}.")
    advice = " or a list of version numbers" if path == ["versions"] else ""
    raise ModelError(f"{file} is invalid at {'.'.join(path)}: {fault['msg'].removeprefix('Value error, ')}{advice}.")


def _parts(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _parts(argument)
