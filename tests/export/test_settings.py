"""What a checkpoint states, and seqserve cannot honour, is named or refused."""

import json
import re
import shutil

import pytest
from transformers import GenerationConfig

from seqserve.errors import ExportError
from seqserve.export import export_checkpoint
from seqserve.families import checkpoint as checkpoints
from tests.support import whisper
from tests.support.checkpoints import FAMILIES, checkpoint


def edited(tmp_path, family, file, **changes):
    folder = shutil.copytree(checkpoint(family), tmp_path / "copy")
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | changes))
    return folder


def test_each_generation_setting_that_is_dropped_is_named_even_a_new_one(tmp_path):
    dropped = {"stop_strings": ["."], "watermarking_config": {"bias": 2}, "guidance_scale": 1.5, "next_years": True}
    harmless = GenerationConfig._get_default_generation_params() | {"use_cache": False, "token_healing": False}
    warnings = checkpoints.warnings(edited(tmp_path, "t5", "generation_config.json", **harmless | dropped))
    assert {re.search(r"sets (\w+)", each)[1] for each in warnings} == set(dropped)


def test_checkpoints_as_transformers_saves_them_have_no_warning():
    assert not any(map(checkpoints.warnings, [*map(checkpoint, FAMILIES), whisper.checkpoint()]))


@pytest.mark.parametrize("family", ["m2m100", "mbart50", "nllb"])
def test_language_tokens_without_embeddings_are_refused(tmp_path, family):
    size = min(checkpoints.describe(checkpoint(family)).language_tokens.ids.values())
    with pytest.raises(ExportError, match="none for the tokens of the languages"):
        export_checkpoint(edited(tmp_path, family, "config.json", vocab_size=size), tmp_path / "store")
