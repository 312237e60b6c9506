"""A model as `/v1/models` describes it."""

from msgspec.structs import asdict

from seqserve.contracts.backend import ModelSnapshot, VersionSnapshot
from seqserve.contracts.schema import LanguagePairs, ModelInfo, TensorInfo, VersionInfo
from seqserve.inference.model import GeneratingListing, Listing


def describe(model: ModelSnapshot, version: VersionSnapshot | None, listing: Listing | None) -> ModelInfo:
    """`listing` is the version's, if that takes requests."""
    if version is None:
        return ModelInfo(name=model.name, state="unloaded" if model.unloaded else "failed", error=model.error)
    info = ModelInfo(name=model.name, version=version.version, state=version.state, error=version.error)
    info.warnings, info.evaluation = list(model.warnings), version.evaluation
    info.versions = [
        VersionInfo(
            version=each.version,
            state=each.state,
            error=each.error,
            traffic=round(100 * each.traffic, 6),
            evaluation=each.evaluation,
            held_back=each.held_back,
        )
        for each in model.versions.values()
    ]
    if listing:
        info.kind = listing.kind
        _add_details(info, version)
    if isinstance(listing, GeneratingListing):
        info.runtime = listing.manifest.runtime
        info.languages = [
            LanguagePairs(sources=sources, targets=targets) for sources, targets in listing.pairs.groups()
        ]
    return info


def _add_details(info: ModelInfo, version: VersionSnapshot) -> None:
    if loaded := version.loaded:
        info.runtime, info.providers = loaded.runtime, loaded.providers
        info.optimization, info.optimization_reason = loaded.verified.optimization, loaded.verified.reason
        info.engine, info.operators = loaded.engine, loaded.operators
        info.max_batch_size = loaded.max_batch_size
        info.inputs = [TensorInfo(**asdict(spec)) for spec in loaded.inputs]
        info.outputs = [TensorInfo(**asdict(spec)) for spec in loaded.outputs]
        info.warnings += loaded.warnings
    info.warnings += version.warnings
    if info.error:
        info.warnings.append(f"It serves as it was before its files changed. {info.error}")
