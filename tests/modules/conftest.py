import pytest


@pytest.fixture
def export(tmp_path):
    """`export_modules` into a store at `tmp_path`, with the zoo's words and short limits unless told otherwise."""
    import torch

    from seqserve.export import export_modules
    from tests.modules.zoo import WORDS

    torch.manual_seed(0)

    def export(encoder, decoder, tokenizer=WORDS, **options):
        usual = {"name": "mine", "store": tmp_path, "max_source_tokens": 40, "max_target_tokens": 20}
        return export_modules(encoder, decoder, tokenizer, **usual | options)

    return export
