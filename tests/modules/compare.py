"""An exported version in the real engine, against its modules run by hand on one source at a time."""

import inspect

import pytest
import torch

from seqserve.contracts.messages import GenerateJob, Search
from seqserve.engine import probes
from seqserve.engine.dynamic.continuous import ContinuousEngine
from seqserve.store.manifest import Manifest
from tests.modules.zoo import END, SIZE, START
from tests.support.engine import new_decoder

FORMATS = ["onnx", "torchscript"]


@torch.no_grad()
def eager(encoder, decoder, source, steps, forced=None, token_shape=(1,)):
    """The greedy tokens, or else the forced ones, and their log-probabilities."""
    tokens, lengths = torch.tensor([source]), torch.tensor([len(source)])
    memory = encoder(*(tokens, lengths)[: len(inspect.signature(encoder.forward).parameters)])
    recurrent = isinstance(memory, tuple)
    if recurrent:
        memory, state = memory
    target, log_probs = [START], []
    while len(log_probs) < steps and target[-1] != END:
        if recurrent:
            logits, state, *_ = decoder(torch.full(token_shape, target[-1]), state, memory, lengths)
        else:
            logits = decoder(torch.tensor([target]), memory, lengths)[:, -1]
        target.append(forced[len(log_probs)] if forced else int(logits.argmax()))
        log_probs.append(float(logits.flatten().log_softmax(0)[target[-1]]))
    return target[1:], log_probs


def assert_equal_to_eager(version, encoder, decoder, token_shape=(1,), form=0):
    """Alone, and in a batch that sources of all lengths, greedy and with beams, join and leave as it runs."""
    manifest = Manifest.read(version)
    graphs = new_decoder(version, form)
    assert probes.check(graphs, manifest) is None
    engine = ContinuousEngine(graphs, manifest.generation, state_bytes=2**28)
    random = torch.Generator().manual_seed(1)
    jobs = []
    for number, length in enumerate([4, 19, 1, 35, 9, 2, 14]):
        source = torch.randint(END, SIZE, [length], generator=random).tolist()
        search = Search(max_new_tokens=3 + number, num_beams=3 if number % 3 == 2 else 1)
        jobs.append(GenerateJob(number, source, search, scores=True))

    for arrivals in ([jobs[:1]], [jobs[:4], [], jobs[4:6], jobs[6:]]):
        answers, expected = [], sum(map(len, arrivals))
        while arrivals or engine.busy:
            for job in arrivals.pop(0) if arrivals else []:
                engine.add(job)
            answers += engine.step().answers
        assert len(answers) == expected
        for answer in answers:
            job, (found,) = jobs[answer.id], answer.hypotheses
            forced = found.tokens if job.search.num_beams > 1 else None
            tokens, log_probs = eager(
                encoder.eval(), decoder.eval(), job.source, job.search.max_new_tokens, forced, token_shape
            )
            assert found.tokens == tokens
            assert found.score == pytest.approx(sum(log_probs) / len(tokens), abs=2e-5)
