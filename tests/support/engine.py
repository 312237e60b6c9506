"""Drive an engine as a worker does, in this process."""

from functools import cache, partial

from seqserve.engine.dynamic.continuous import ContinuousEngine
from seqserve.engine.dynamic.decoder import GraphDecoder
from seqserve.engine.dynamic.paged_kv_cache import NativeDecoder
from seqserve.runtimes import native, open_graph
from seqserve.runtimes.options import RuntimeOptions
from seqserve.store.manifest import Manifest


def new_decoder(folder, form=0, torch_tensors=False):
    """`form` is a place in the manifest's graphs, or "native" for the first on the fastest native operators."""
    manifest = Manifest.read(folder)
    if form == "native":
        return NativeDecoder(folder, manifest, manifest.graphs[0], RuntimeOptions(native=native.paths()[0]))
    opener = partial(open_graph, options=RuntimeOptions(manifest.runtime, torch_tensors=torch_tensors))
    return GraphDecoder(folder, manifest, manifest.graphs[form], opener)


decoder = cache(new_decoder)


def engine(folder, form=0, state_bytes=1 << 30, **options):
    return ContinuousEngine(decoder(folder, form, **options), Manifest.read(folder).generation, state_bytes)


def reports(engine, jobs=(), apart=0):
    """Add the jobs `apart` steps from each other, and step until all are answered."""
    for job in jobs:
        engine.add(job)
        for _ in range(apart):
            yield engine.step()
    while engine.busy:
        yield engine.step()


def answers(engine, jobs=(), apart=0):
    """By job id."""
    found = [answer for report in reports(engine, jobs, apart) for answer in report.answers]
    by_id = {answer.id: answer for answer in found}
    assert len(by_id) == len(found), "a job was answered twice"
    return by_id
