"""`generate`: the raw model, with one job for each input."""

from collections.abc import AsyncIterator

from seqserve.contracts.messages import Generated, GenerateJob, Hypothesis, Tokens
from seqserve.contracts.schema import Delta, GenerateReply, GenerateRequest, Output
from seqserve.errors import InvalidRequest
from seqserve.inference.call import Call
from seqserve.inference.decoding import Decoding
from seqserve.inference.model import GeneratingModel
from seqserve.inference.run import Run
from seqserve.tasks.generate import inputs
from seqserve.tasks.generate.outputs import Writer
from seqserve.tasks.task import Task
from seqserve.text import unreadable


async def start(request: GenerateRequest, call: Call) -> AsyncIterator[Delta | GenerateReply]:
    """Validate and queue the request. The iterator gives deltas if it streams, and the reply last."""
    words = request.bad_words or []
    call.resize(
        inputs.measure(request, call.settings, ["".join([request.target_prefix or "", *request.stops, *words])])
    )
    run, model = await call.lease_generating()
    decoding = await call.compute(Decoding, request, model, call.settings.max_beams)
    banned = await call.compute(_banned, model, words) if words else []
    sources = await inputs.sources(request, model, call, request.truncate)
    jobs = [decoding.job(source.tokens, source.pair) for source in sources]
    # The streamed tokens say when to stop early, unless other sequences or the scores are wanted too.
    ends_early = bool(request.stop) and decoding.search.num_return_sequences == 1 and not request.scores
    for job in jobs:
        job.scores, job.stream, job.banned = request.scores, request.stream or ends_early, banned
    run.submit(jobs)
    return _events(request, model, call, run, jobs, sources, ends_early)


def _banned(model: GeneratingModel, words: list[str]) -> list[list[int]]:
    """Byte-level vocabularies spell a word in one way at the start of a text, and in another after a space."""
    banned: dict[tuple[int, ...], None] = {}
    for word in words:
        if not (tokens := model.tokenizer.encode_target(word)):
            raise InvalidRequest(f"The bad word {word!r} has no tokens in this model; leave it out.")
        spaced = tokens if word[0].isspace() else model.tokenizer.encode_target(f" {word}")
        banned |= dict.fromkeys([tuple(tokens), tuple(spaced)])
    return [list(tokens) for tokens in banned]


async def _events(
    request: GenerateRequest,
    model: GeneratingModel,
    call: Call,
    run: Run,
    jobs: list[GenerateJob],
    sources: list[inputs.Source],
    ends_early: bool,
) -> AsyncIterator[Delta | GenerateReply]:
    places = {job.id: index for index, job in enumerate(jobs)}
    of_prefix = unreadable.warnings(model.tokenizer, request.target_prefix or "", jobs[0].prefix, is_target=True)
    writers = [Writer(request, model, job, each.warnings + of_prefix) for job, each in zip(jobs, sources, strict=True)]
    outputs: dict[int, Output] = {}
    while run.is_waiting:
        event = await run.next_event()
        text, writer = "", writers[index := places[event.id]]
        if isinstance(event, Generated) and request.token_texts:  # which takes far longer than one decoding
            text, outputs[index] = await call.compute_in_thread(writer.finish, event.hypotheses)
        elif isinstance(event, Generated):
            text, outputs[index] = writer.finish(event.hypotheses)
        elif isinstance(event, Tokens):
            text = writer.add(event.tokens)
            if writer.has_stopped and ends_early:
                run.cancel([event.id])
                text, outputs[index] = writer.finish([Hypothesis(writer.tokens, "stop")])
        if text and request.stream:
            yield Delta(index=index, text=text)
    ordered = [outputs[index] for index in range(len(jobs))]
    if request.stop:  # how far a worker had gone beyond a stop string is a matter of chance
        call.tokens.output = sum(len(each.token_ids) for best in ordered for each in (best, *best.alternatives))
    yield GenerateReply(model=model.name, version=model.version, outputs=ordered, usage=call.tokens.usage())


GENERATE = Task(
    "generate",
    "Run a generating model on its inputs as they are.",
    GenerateRequest,
    GenerateReply,
    start,
    events={"delta": Delta},
)
