"""The numbers that a null device cannot show: with the same builds on a CPU, the engine gives transformers' tokens."""

import pytest

from seqserve.contracts.messages import GenerateJob, Search
from tests.cuda.support import FORMATS
from tests.engine.test_search import generate, sources
from tests.support import static
from tests.support.checkpoints import FAMILIES, exported
from tests.support.engine import answers

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("family", FAMILIES)
def test_the_static_engine_on_a_cpu_gives_the_tokens_of_transformers(family, format):
    jobs = [GenerateJob(n, each, Search(12, num_beams=(1, 4)[n % 2])) for n, each in enumerate(sources(family))]
    found = answers(static.engine(exported(family, format), "imitated"), jobs, apart=1)
    for job in jobs:
        expected, _ = generate(family, job.source, max_new_tokens=12, num_beams=job.search.num_beams)
        assert [each.tokens for each in found[job.id].hypotheses] == expected
