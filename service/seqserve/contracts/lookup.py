"""Finding a version in a snapshot, or saying why there is none."""

from collections.abc import Iterable

from seqserve.contracts.backend import ModelSnapshot, Snapshot, VersionSnapshot
from seqserve.errors import NotFound, Unavailable

_MOST_LISTED = 20


def locate(snapshot: Snapshot, name: str, version: str | None) -> tuple[ModelSnapshot, VersionSnapshot | None]:
    """A model, with the stated or the default version in whatever state. Raises NotFound."""
    if (model := snapshot.models.get(name)) is None:
        raise NotFound(f"There is no model {name[:130]!r}; the store has {listed(sorted(snapshot.models))}.")
    if version and version not in model.versions:
        raise NotFound(f"The model {name!r} has no version {version[:20]!r}; it has {listed(model.versions)}.")
    return model, model.versions.get(version or model.default or "")


def find(snapshot: Snapshot, name: str, version: str | None) -> VersionSnapshot:
    """A version that takes requests. Raises NotFound or Unavailable."""
    model, found = locate(snapshot, name, version)
    if found and found.serves:
        return found
    what = f"Version {version} of {name!r}" if version else f"The model {name!r}"
    if found and found.state == "loading":
        raise Unavailable(f"{what} is loading; try again in a moment.")
    if not model.unloaded and (error := found.error if found else model.error):
        raise Unavailable(f"{what} failed to load: {error}")
    fix = "load it with an admin key" if model.unloaded else "list it under `versions` in model.yaml"
    raise NotFound(f"{what} is not loaded; {fix}.")


def listed(names: Iterable[str]) -> str:
    names = list(names)
    return (", ".join(names[:_MOST_LISTED]) or "none") + (" and more" if len(names) > _MOST_LISTED else "")
