"""The kinds of folder that an export converts: a Hugging Face checkpoint, an Optimum export and CTranslate2's."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from seqserve.errors import ExportError
from seqserve.export import optimum_check
from seqserve.families import checkpoint, layouts, optimum
from seqserve.families.ctranslate2.folder import Folder
from seqserve.families.files import listing
from seqserve.families.transformer import Transformer
from seqserve.families.vocabulary import read_tokenizer
from seqserve.store.manifest import Manifest

_NO_LANGUAGES = (
    "A CTranslate2 folder does not say which languages it translates. For `translate`, declare them in the model's "
    "model.yaml, as in `languages: [{sources: [en], targets: [de]}]`."
)


class Original(Protocol):
    """Opening one and its methods raise ExportError or ModelError."""

    manifest: Manifest  # without graphs, states or probes

    def warnings(self) -> list[str]: ...

    def write_tokenizer(self, folder: Path) -> None:
        """Write the files that the manifest names."""

    def transformer(self, scratch: Path) -> Transformer:
        """It may keep temporary files under `scratch` while it reads."""


def read(folder: Path) -> Original:
    return _KINDS[layouts.identify(listing(folder))](folder)


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.manifest = checkpoint.describe(folder)

    def warnings(self) -> list[str]:
        return checkpoint.warnings(self._folder)

    def write_tokenizer(self, folder: Path) -> None:
        files = self.manifest.tokenizer
        for name in filter(None, (files.file, files.target_file, files.vocabulary, files.target_vocabulary)):
            if (self._folder / name).is_file():
                shutil.copyfile(self._folder / name, folder / name)
            else:
                (folder / name).write_text(read_tokenizer(self._folder).to_str(), encoding="utf-8")

    def transformer(self, scratch: Path) -> Transformer:
        return checkpoint.read(self._folder)


class Optimum(Checkpoint):
    def __init__(self, folder: Path) -> None:
        self._encoder, self._decoder, *_ = optimum.graph_files(folder)
        super().__init__(optimum.home_folder(folder))

    def transformer(self, scratch: Path) -> Transformer:
        from seqserve.families import graph_weights  # onnx, which a TorchScript export does not otherwise need

        model = checkpoint.read(self._folder, graph_weights.readers(self._encoder, self._decoder))
        optimum_check.compare(model, self.manifest, self._encoder, self._decoder, scratch)
        return model


class CTranslate2:
    def __init__(self, folder: Path) -> None:
        try:
            self._folder = Folder(folder)
        except (KeyError, ValueError, TypeError, AttributeError, IndexError) as error:
            cause = " ".join(str(error).split())[:300]
            raise ExportError(f"The folder's JSON files are invalid ({cause}); convert the model again.") from error
        self.manifest = self._folder.manifest

    def warnings(self) -> list[str]:
        return [] if self.manifest.languages or self.manifest.audio else [_NO_LANGUAGES]

    def write_tokenizer(self, folder: Path) -> None:
        for name, content in self._folder.tokenizer_files.items():
            (folder / name).write_bytes(content)

    def transformer(self, scratch: Path) -> Transformer:
        return self._folder.transformer()


_KINDS: dict[layouts.Layout, Callable[[Path], Original]] = {
    "checkpoint": Checkpoint,
    "optimum": Optimum,
    "ctranslate2": CTranslate2,
}
