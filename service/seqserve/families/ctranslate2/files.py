"""Which files of a CTranslate2 folder or an Argos package an import reads."""

import re
from collections.abc import Collection
from pathlib import PurePosixPath

from seqserve.families.ctranslate2.binary import FILE_NAME
from seqserve.families.files import FILES

ARGOS_SUFFIX = ".argosmodel"
ARGOS_METADATA = "metadata.json"
ARGOS_MODEL = f"model/{FILE_NAME}"
SENTENCEPIECE = re.compile(r"[^/]+\.(spm|model)")

_VOCABULARY = re.compile(r"((shared|source|target)_)?vocabulary\.(json|txt)")


def is_among(names: Collection[str]) -> bool:
    """`names` are paths within a folder."""
    return FILE_NAME in names or ARGOS_MODEL in names


def needed(names: Collection[str]) -> list[str]:
    """The weights come last."""
    weights = FILE_NAME if FILE_NAME in names else ARGOS_MODEL
    places = {PurePosixPath(), PurePosixPath(weights).parent}
    return [
        *(
            str(path)
            for path in map(PurePosixPath, sorted(names))
            if path.parent in places
            and (
                path.name in (*FILES, ARGOS_METADATA)
                or any(each.fullmatch(path.name) for each in (SENTENCEPIECE, _VOCABULARY))
            )
        ),
        weights,
    ]
