"""One model's part in a translation: its jobs, and its answers as text."""

from msgspec.structs import replace

from seqserve.contracts.messages import Generated, GenerateJob
from seqserve.contracts.schema import TranslateRequest
from seqserve.inference.decoding import Decoding
from seqserve.inference.model import GeneratingModel
from seqserve.inference.routing import Direction
from seqserve.inference.run import Run
from seqserve.text.checking import locales
from seqserve.text.checking.faults import Fault
from seqserve.text.languages import Pair
from seqserve.text.marked import UNKNOWN
from seqserve.text.steps import Candidates as Output

_BEAMS = 4  # of a second attempt
_CUT = frozenset([Fault.CUT])


class Leg:
    """The whole way, or the way into or out of a route's `via`. Raises InvalidRequest for unusable options."""

    def __init__(
        self, request: TranslateRequest, run: Run, model: GeneratingModel, max_beams: int, is_first: bool, is_last: bool
    ) -> None:
        self.run, self.model, self.target = run, model, request.target.strip()
        self.is_length_set = bool(request.max_new_tokens or model.config.defaults.max_new_tokens)
        self._is_first, self._is_last = is_first, is_last
        self._completes = request.checks == "repair" and not model.tokenizer.is_word_list
        self._beams = min(_BEAMS, max_beams)
        if not is_last:
            request = request.model_copy(update={"target_prefix": None, "num_return_sequences": 1})
        self._decoding = Decoding(request, model, max_beams, translating=True)
        self.ranks = self._decoding.search.num_return_sequences

    def pair(self, route: Direction) -> Pair:
        """The leased version's own."""
        source = route.source if self._is_first else route.via
        return self.model.pairs.require(source, self.target if self._is_last else route.via)

    def job(self, text: str, route: Direction, wants_beams: bool, is_opening: bool) -> tuple[GenerateJob, bool]:
        """With whether the text had to be cut: a segment fits, but another model's translation of it may not."""
        pair, tokenizer = self.pair(route), self.model.tokenizer
        is_cut, limit = False, self.model.manifest.max_source_tokens
        text = text if self._is_first or tokenizer.is_word_list else tokenizer.head(text.replace(UNKNOWN, ""))
        while len(ids := tokenizer.source(text, pair)) > limit and text:
            text, is_cut = text[: len(text) * limit // (len(ids) + 1)], True
        job = self._decoding.job(ids, pair, _cap(len(ids)), prefix=is_opening)
        if wants_beams and self._is_last:
            beams = max(self._beams, job.search.num_beams)
            job.search = replace(job.search, num_beams=beams, num_return_sequences=beams, do_sample=False)
        return job, is_cut

    def output(self, answer: Generated, route: Direction) -> Output:
        texts = [self.model.tokenizer.decode_marked(hypothesis.tokens) for hypothesis in answer.hypotheses]
        if self._completes and any(UNKNOWN in text for text in texts):
            locale = locales.of(self.pair(route).target)
            texts = [self.model.splitter.letters.restored(text, locale) for text in texts]
        return Output(texts, _CUT) if answer.hypotheses[0].finish_reason == "length" else Output(texts)


def _cap(source_tokens: int) -> int:
    """Room for a wordy language, but not for a model that has begun to repeat itself."""
    return source_tokens * 5 // 2 + 10
