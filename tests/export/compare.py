"""An export and transformers, each given the same texts and options."""

import torch

from seqserve.contracts.messages import GenerateJob, ScoreJob, Search
from seqserve.store.manifest import Manifest
from seqserve.text.languages import RAW
from seqserve.text.tokenizers import Tokenizer
from tests.support.checkpoints import SENTENCES
from tests.support.engine import answers, engine

CAP = 24


def their_tokens(model, batch, **options):
    """Without the start token or padding."""
    rows = model.generate(**batch, **{"max_new_tokens": CAP} | options)[:, 1:].tolist()
    end = model.generation_config.eos_token_id
    return [row[: row.index(end) + 1] if end in row else row for row in rows]


def our_tokens(folder, pair=RAW, form=0, **options):
    """Each sentence joins the running batch a step after the last."""
    tokenizer, search = Tokenizer(folder, Manifest.read(folder)), Search(**{"max_new_tokens": CAP} | options)
    jobs = [
        GenerateJob(number, tokenizer.source(text, pair), search, start=pair.start, first=pair.first)
        for number, text in enumerate(SENTENCES)
    ]
    found = answers(engine(folder, form), jobs, apart=1)
    return [found[job.id].hypotheses[0].tokens for job in jobs]


def their_log_probs(model, source, target):
    settings = model.generation_config
    start = settings.bos_token_id if settings.decoder_start_token_id is None else settings.decoder_start_token_id
    inputs = [start, *target[:-1]]
    with torch.no_grad():
        logits = model(torch.tensor([source]), decoder_input_ids=torch.tensor([inputs])).logits[0]
    return logits.log_softmax(1)[range(len(target)), target].tolist()


def our_log_probs(folder, source, target, form=0):
    return answers(engine(folder, form), [ScoreJob(0, source, target)])[0].log_probs
