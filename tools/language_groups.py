"""Write service/seqserve/text/language_groups.json: the languages behind the group names of OPUS-MT's models.

pip download --no-deps transformers==4.30.2
python tools/language_groups.py transformers-4.30.2-py3-none-any.whl

The source is the two converters with which Hugging Face named those models and wrote their cards (Apache-2.0).
Today's wheels leave the converters out. They are parsed, and never run.
"""

import argparse
import ast
import json
import zipfile
from collections.abc import Iterable
from pathlib import Path

from babel import localedata

from seqserve.text import language_groups
from seqserve.text.languages import is_language, parse

_FOLDER = "transformers/models/marian"
_MISTAKES = {"NORWAY": "nog"}  # Nogai, a Turkic language


def assignments(wheel: Path, module: str) -> dict[str, ast.expr]:
    """The expressions that a module's top level assigns, by name."""
    with zipfile.ZipFile(wheel) as archive:
        body = ast.parse(archive.read(f"{_FOLDER}/{module}.py")).body
    return {ast.unparse(node.targets[0]): node.value for node in body if isinstance(node, ast.Assign)}


def groups(wheel: Path) -> dict[str, Iterable[str]]:
    """OPUS-MT's names in capitals, and the Tatoeba Challenge's language families."""
    opus = assignments(wheel, "convert_marian_to_pytorch")
    named = ast.unparse(opus["GROUPS"]).replace("ROM_GROUP", ast.unparse(opus["ROM_GROUP"]))
    found = {name: codes.split("+") for codes, name in ast.literal_eval(named)}
    tatoeba = ast.literal_eval(assignments(wheel, "convert_marian_tatoeba_to_pytorch")["GROUP_MEMBERS"])
    found |= {code: sorted(codes) for code, (name, codes) in tatoeba.items() if "languages" in name or "family" in name}
    found["tai"] = found["taw"] = sorted(tatoeba["taw"][1])  # ISO 639-5's code for the family, and the models' own
    return {name: [code for code in codes if code != _MISTAKES.get(name)] for name, codes in found.items()}


def tags(codes: Iterable[str]) -> list[str]:
    """In BCP 47, without regions. A second script counts only if CLDR has it: the others are transliterations."""
    found = []
    for code in map(parse, filter(is_language, codes)):
        found.append(code.language)
        if code.script != parse(code.language).script and localedata.exists(f"{code.language}_{code.script}"):
            found.append(f"{code.language}-{code.script}")
    return list(dict.fromkeys(found))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("wheel", type=Path)
    table = {name: " ".join(tags(codes)) for name, codes in groups(parser.parse_args().wheel).items()}
    language_groups.TABLE.write_text(json.dumps(table, indent=2) + "\n")


if __name__ == "__main__":
    main()
