"""What to tell a user who has brought the files of another toolkit. Nothing in them is unpickled."""

import zipfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from shlex import quote

_MAX_SEARCHED_BYTES = 32 << 20  # of a checkpoint's pickle, in which the keys come first
_THEN = "--output_dir converted`, from the package ctranslate2. Then copy its SentencePiece model there, and run"
_THEN += " `seqserve export converted`."


def advice(path: Path) -> str | None:
    """If the file or folder is a checkpoint of Marian, fairseq or OpenNMT, a message that names its converter."""
    with suppress(OSError):
        return next(filter(None, map(_of_file, sorted(path.iterdir()) if path.is_dir() else [path])), None)
    return None


def advice_in_store(version: Path, names: Collection[str]) -> str | None:
    """Likewise for a version's folder, whose files have these paths. Clients see it, so it hides where the store is."""
    model, number = version.parent.name, version.name
    packages = sorted(name for name in names if name.endswith(".argosmodel"))
    if (
        packages
        or "model/model.bin" in names
        or ("model.bin" in names and any("vocabulary." in name for name in names))
    ):
        source = quote("/".join(["STORE", model, number, *packages[:1]]))
        command = f"seqserve export {source} --store STORE --name {model} --precision int8"
        return f"Version {number} is in CTranslate2's format, which must be imported; run `{command}`."
    found = next(filter(None, (advice(version / name) for name in sorted(names))), None)
    return found and found.replace(str(version), f"STORE/{model}/{number}")


def _of_file(path: Path) -> str | None:
    model = f"--model_path {quote(str(path))}"
    if path.suffix in (".npz", ".bin") and b"special:model.yml" in _contents(path):
        if path.with_name("decoder.yml").is_file():
            return _convert(path, "an OPUS-MT model for Marian", "opus-mt", f"--model_dir {quote(str(path.parent))}")
        binary = " (first make an .npz of it with marian-conv)" * (path.suffix == ".bin")
        return _convert(path, f"a Marian checkpoint{binary}", "marian", f"{model} --vocab_paths SOURCE.yml TARGET.yml")
    if path.suffix == ".index" and path.name.startswith("ckpt-"):
        options = f"--config CONFIG.yml --model_path {quote(str(path.with_suffix('')))}"
        return _convert(path, "an OpenNMT-tf checkpoint", "opennmt-tf", options)
    if path.suffix in (".pt", ".pth"):
        keys = _contents(path)
        if b"optimizer_history" in keys or b"fairseq" in keys:
            return _convert(path, "a fairseq checkpoint", "fairseq", f"{model} --data_dir DICTIONARIES")
        if all(key in keys for key in (b"generator", b"vocab", b"embeddings.make_embedding")):
            return _convert(path, "an OpenNMT-py checkpoint", "opennmt-py", model)
    return None


def _convert(path: Path, kind: str, converter: str, options: str) -> str:
    return f"{path.name} is {kind}. Convert it with `ct2-{converter}-converter {options} {_THEN}"


def _contents(path: Path) -> bytes:
    """Enough to hold the names of what was saved; nothing for TorchScript, which may come from any toolkit."""
    if not path.is_file():
        return b""
    with suppress(zipfile.BadZipFile, NotImplementedError, RuntimeError, EOFError), zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if any(name.endswith("/constants.pkl") for name in names):
            return b""
        if not (pickles := [name for name in names if name.endswith("/data.pkl")]):
            return "\n".join(names).encode()
        with archive.open(pickles[0]) as file:
            return file.read(_MAX_SEARCHED_BYTES)
    with path.open("rb") as whole:
        return whole.read(_MAX_SEARCHED_BYTES)
