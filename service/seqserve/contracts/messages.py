"""What the server and a worker say to each other: MessagePack frames, each after its length."""

import struct
from typing import Any, Literal

from msgspec import Struct

from seqserve.contracts.context import DEFAULT_CONTEXT, RequestContext
from seqserve.contracts.options import Search as Search  # part of a job

FRAME_LENGTH = struct.Struct("<I")


class Tensor(Struct, array_like=True):
    """Datatypes and layout are the Open Inference Protocol's: little-endian, a BYTES element after its length."""

    datatype: str
    shape: list[int]
    data: bytes


class TensorSpec(Struct):
    name: str
    datatype: str
    shape: list[int] | None  # -1 is any size; None is any rank
    optional: bool = False


# From the server to a worker.


class Batching(Struct):
    """Requests whose rows a probe showed to be independent."""

    ranks: list[int]  # of each input of the signature; -1 where it is left out
    axes: dict[str, int]  # where each output has its rows
    padded: bool = False  # the declared padding changes nothing


class Verified(Struct):
    """What a version's first worker found to work, so that the others need not look again."""

    optimization: str
    reason: str  # why this level
    form: str | None = None
    provider: str | None = None  # the first of those in use
    batching: list[Batching] = []


class GpuShare(Struct, frozen=True):
    """A worker's part of its GPU: this fraction of what is not reserved."""

    reserved: int = 0  # bytes, for all workers' weights, contexts and stated budgets, and for other programs
    fraction: float = 1.0

    def of(self, total: int) -> int:
        """Where more is reserved than there is, some models will not load, and those that do still need a part."""
        return int(max(total - self.reserved, total / 8) * self.fraction)


class Load(Struct, tag=True):
    """The first message. The answer is `Loaded` or `LoadFailed`."""

    folder: str  # the version's folder
    config: dict[str, Any]  # a dumped `config.ModelConfig`
    threads: int
    state_bytes: int  # the budget for decoding state in host memory
    index: int = 0  # among the version's workers; it chooses the device
    verified: Verified | None = None
    spare_threads: int = 0  # if above `threads`, how many it may use while it is `Work.alone`
    crashes: int = 0  # workers that died while verifying this version
    gpu: GpuShare = GpuShare()


class NamedTensors(Struct):
    """A source that is not token ids: float32 tensors, as `Manifest.source_tensors` describes them."""

    length: int  # in the encoder's positions, as the length of a list of tokens is
    tensors: dict[str, Tensor]

    def __len__(self) -> int:
        return self.length


Source = list[int] | NamedTensors
PLACEHOLDER = -1  # in a prefix: a token that one of the job's logits processors chooses


class GenerateJob(Struct, tag=True, array_like=True):
    """One source to decode. Running the same job again gives the same tokens."""

    id: int
    source: Source
    search: Search
    start: int | None = None  # instead of the manifest's
    first: int | None = None  # instead of the manifest's `forced_first`
    prefix: list[int] = []  # begins the output, after a forced first token; lengths and scores count from its end
    seed: int = 0  # from 0 to 2**64 - 1
    scores: bool = False
    stream: bool = False
    banned: list[list[int]] = []  # sequences that are never completed, besides the manifest's
    processors: list[str] = []  # logits processors to apply, from `Generation.processors`
    context: RequestContext = DEFAULT_CONTEXT

    @property
    def rows(self) -> int:
        return max(self.search.num_beams, self.search.num_return_sequences)


class ScoreJob(Struct, tag=True, array_like=True):
    id: int
    source: Source
    target: list[int]  # every token to score, without the start token
    start: int | None = None
    others: list[list[int]] = []  # more targets, each in a row of its own; the source is encoded once
    context: RequestContext = DEFAULT_CONTEXT

    @property
    def targets(self) -> list[list[int]]:
        return [self.target, *self.others]

    @property
    def rows(self) -> int:
        return 1 + len(self.others)


class AlignJob(Struct, tag=True, array_like=True):
    """Find where in a source each token of a target lies. It needs `Manifest.alignment`."""

    id: int
    source: Source
    tokens: list[int]  # the decoder's inputs, from its very first
    first: int  # the earlier tokens are a prompt, and have no place
    length: int  # the source's later positions are padding
    context: RequestContext = DEFAULT_CONTEXT

    @property
    def rows(self) -> int:
        return 1


class PredictJob(Struct, tag=True, array_like=True):
    id: int
    inputs: dict[str, Tensor]
    context: RequestContext = DEFAULT_CONTEXT

    @property
    def rows(self) -> int:
        return 1


Job = GenerateJob | ScoreJob | AlignJob | PredictJob


class Work(Struct, tag=True, array_like=True):
    """A cancelled job gets no answer, unless one was already on its way."""

    jobs: list[Job] = []
    cancelled: list[int] = []
    alone: bool = False  # until the next message, no other worker of the server is busy


# From a worker to the server.


class Loaded(Struct, tag=True):
    """The model is warm and probed."""

    runtime: str
    providers: list[str]  # those really in use, by their short names
    verified: Verified
    capacity: int  # as in `Report`
    inputs: list[TensorSpec] = []
    outputs: list[TensorSpec] = []
    max_batch_size: int = 0  # 0 where requests are not batched
    devices: int = 0  # how many GPUs the version may use
    warnings: list[str] = []
    engine: str | None = None  # static or dynamic, for a generating model
    operators: str = "stock"  # as in `ModelConfig`


class LoadFailed(Struct, tag=True):
    reason: str


class Hypothesis(Struct, array_like=True):
    tokens: list[int]  # without the start token, with the prefix and the end token
    finish_reason: Literal["stop", "length"]
    score: float | None = None  # this and the next only where the job asks for `scores`
    log_probs: list[float] | None = None  # of each token, which `score` sums; 0 for a forced one


class Tokens(Struct, tag=True, array_like=True):
    """More of a streamed job's first hypothesis. `Generated` holds all of it again, with any rest."""

    id: int
    tokens: list[int]


class Generated(Struct, tag=True, array_like=True):
    id: int
    hypotheses: list[Hypothesis]  # best first; samples in the order drawn
    outputs: dict[str, list[float]] = {}  # what the job's logits processors found, by name


class Scored(Struct, tag=True, array_like=True):
    id: int
    log_probs: list[float]  # of each token of the job's targets, end to end


class Aligned(Struct, tag=True, array_like=True):
    id: int
    ends: list[int]  # for each token from the job's `first` on, the source position at which it ends


class Predicted(Struct, tag=True, array_like=True):
    id: int
    outputs: dict[str, Tensor]
    swallowed: list[str] = []  # the inputs that hold NaN in a row whose outputs hold none


class Failed(Struct, tag=True, array_like=True):
    id: int
    code: str  # a `SeqserveError.code`
    message: str


Answer = Generated | Scored | Aligned | Predicted | Failed


class Report(Struct, tag=True, array_like=True):
    """One step's results and statistics."""

    capacity: int  # the rows of unanswered jobs that the worker wants to hold
    answers: list[Answer] = []  # exactly one for each job, in the end
    streamed: list[Tokens] = []
    started: list[int] = []  # jobs that ran for the first time
    batch_size: int = 0  # rows in this step
    active_rows: int = 0  # rows that go on
    state_bytes: int = 0
    seconds: float = 0.0
    backlog: int = 2048  # unencoded source tokens that fill the worker, since nobody can overtake them there
    is_waiting: bool = False  # for a pass in another thread, with nothing else to tell; it takes new jobs meanwhile
