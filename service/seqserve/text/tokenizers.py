"""A model's text as token ids and back, equal to what its tokenizer in transformers gives."""

import re
import unicodedata
from collections import Counter
from functools import cached_property
from itertools import groupby
from pathlib import Path

from seqserve.errors import InvalidRequest, ModelError, TooLarge
from seqserve.store.manifest import Manifest
from seqserve.text import vocabularies
from seqserve.text.language_tokens import TypedLanguages
from seqserve.text.languages import RAW, Pair
from seqserve.text.marked import UNKNOWN

MAX_UNREADABLE = 10

# transformers' `clean_up_tokenization_spaces`, in its order.
_CLEAN_UP = [(" " + end, end.strip()) for end in (".", "?", "!", ",", "' ", "n't", "'m", "'s", "'ve", "'re")]
# The end of a text that later tokens may still change: half a character, or what the clean-up may yet join.
_UNSETTLED = re.compile(r"(?:\s[\s'nvr\ufffd]*|\ufffd+)\Z")
# transformers parts these families' words at any white space, whatever their tokenizer.json says.
_SPLIT_AT_WHITE_SPACE = ("t5", "mt5", "mbart")
_UNKNOWN_SPELLINGS = ["<unk>", "[UNK]"]
_MAX_CHARS_PER_TOKEN = 64
_CHAR_LIMIT_RANGE = 1 << 14, 1 << 18  # the least and the most that `most_characters` may be
_MAX_NFKC_EXPANSION = 18  # U+FDFA becomes this many characters


class Tokenizer:
    """Raises ModelError where the files cannot be read. Building one takes up to a second: do it in a thread."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.languages = TypedLanguages(manifest)
        files = manifest.tokenizer
        self._files = files = files.model_copy(update={"added": files.added | self.languages.source_tokens})
        self._generation, self._size = manifest.generation, manifest.vocabulary_size
        size, has_two_sides = manifest.vocabulary_size, files.target_file or files.target_vocabulary
        try:
            source_size = None if has_two_sides else size
            self._source = self._target = vocabularies.read(folder, files, files.file, files.vocabulary, source_size)
            if has_two_sides:
                self._target = vocabularies.read(
                    folder, files, files.target_file or files.file, files.target_vocabulary or files.vocabulary, size
                )
        except Exception as error:  # the tokenizers library raises nothing narrower
            raise ModelError(f"The tokenizer cannot be read ({error}); export or copy the model again.") from error
        if manifest.family in _SPLIT_AT_WHITE_SPACE and isinstance(self._source, vocabularies.TokenizerJson):
            # mBART-50 keeps the space before an added word as a token of its own.
            is_mbart50 = manifest.language_tokens and manifest.language_tokens.target == "forced"
            if not (is_mbart50 and self._source.has_added_words):
                self._source.split_at_white_space()
        language_ids = manifest.language_tokens.ids.values() if manifest.language_tokens else ()
        self._special = frozenset([*files.special, *manifest.generation.ends, *language_ids])
        is_bpe = isinstance(self._target, vocabularies.TokenizerJson) and self._target.is_bpe
        self._cleans_up = files.clean_up and not is_bpe
        self.is_word_list = files.kind == "words"
        self.fineness = 4 if files.kind == "bytes" else 1  # its tokens per subword token, roughly
        spelling = None if files.unknown is None else self._source.piece(files.unknown)
        unknowns = (token for token in (files.unknown, *range(8)) if token is not None)
        spellings = [spelling] if spelling else _UNKNOWN_SPELLINGS
        self._unknown = next((token for token in unknowns if self._target.piece(token) in spellings), None)
        self.unknown = "" if self._unknown is None else self._target.piece(self._unknown) or ""  # how it is spelt
        longest = max(manifest.max_source_tokens, manifest.max_target_tokens)
        self.most_characters = min(max(_MAX_CHARS_PER_TOKEN * longest, _CHAR_LIMIT_RANGE[0]), _CHAR_LIMIT_RANGE[1])

    def encode(self, text: str) -> list[int]:
        """The ids of a source text alone."""
        return self._source.encode(self._normalized(text))

    def encode_target(self, text: str) -> list[int]:
        """The ids of a target text alone, as for `target_prefix`."""
        return self._target.encode(self._normalized(text))

    def count(self, text: str) -> int:
        """A source text's tokens; or, for one that is too long to be tokenised, its characters."""
        size = _normalized_size(text)
        return size if size > self.most_characters else len(self.encode(text))

    def weigh(self, text: str) -> int:
        """An upper bound on a text's number of tokens, found without tokenising it."""
        return len(text) if text.isascii() else len(unicodedata.normalize("NFKD", text).encode())

    def head(self, text: str) -> str:
        """As much of a text as may be tokenised, which is more than a model takes of any real one."""
        text = text[: self.most_characters // 2]
        while (size := _normalized_size(text)) > self.most_characters // 2:
            text = text[: len(text) * (self.most_characters // 2) // (size + 1)]
        return text

    def source(self, text: str, pair: Pair = RAW) -> list[int]:
        """Everything that the encoder is given: task prefix, language tokens and end token included."""
        self._require_known(self._source, pair.prefix + text)
        return [*pair.before, *self._files.before, *self.encode(pair.prefix + text), *self._files.after, *pair.after]

    def unreadable(self, text: str, tokens: list[int], is_target: bool = False) -> list[str]:
        """The first few parts of a text that became the unknown token among its `tokens`."""
        encode = self.encode_target if is_target else self.encode
        unknown = self._unknown_target if is_target else self._unknown_source
        if unknown is None or unknown not in tokens:
            return []
        found: dict[str, None] = {}
        for word in dict.fromkeys(vocabularies.split_words(text) if self.is_word_list else text.split()):
            if unknown in encode(word) and not any(spelling in word for spelling in _UNKNOWN_SPELLINGS):
                lost = {each for each in ({} if self.is_word_list else set(word)) if unknown in encode(each)}
                runs = ["".join(run) for is_lost, run in groupby(word, lost.__contains__) if is_lost]
                found |= dict.fromkeys(runs or [word])
                if len(found) > MAX_UNREADABLE:
                    break
        return list(found)

    @cached_property
    def _unknown_source(self) -> int | None:
        return self._files.unknown if self._files.unknown is not None else _spelt_unknown(self._source)

    @cached_property
    def _unknown_target(self) -> int | None:
        return self._unknown if self._unknown is not None else _spelt_unknown(self._target)

    def foreign(self, source: list[int]) -> int | None:
        """The first id that is not in the source's vocabulary."""
        if self._source is self._target:  # the model may have more ids than its tokenizer
            return next((token for token in source if token >= self._size), None)
        return next((token for token in source if self._source.piece(token) is None), None)

    def target(self, text: str, pair: Pair = RAW) -> list[int]:
        """Every token that the decoder generates to write `text`, as for scoring."""
        self._require_known(self._target, text)
        first = self._generation.forced_first if pair.first is None else pair.first
        if first is not None:
            opening = [first]
        elif self._target is self._source:
            opening = [token for token in self._files.before if token != self._generation.start]
        else:
            opening = []
        return [*opening, *self.encode_target(text), *self._generation.ends[:1]]

    def decode(self, ids: list[int], skip_special: bool = True) -> str:
        return self._cleaned(self.spell(ids, skip_special))

    def decode_marked(self, ids: list[int]) -> str:
        """Decode, writing UNKNOWN for each unknown token, which `decode` may leave out."""
        if self._unknown not in ids:
            return self.decode(ids)
        kept = [token for token in ids if token == self._unknown or token not in self._special]
        return self.decode(kept, skip_special=False).replace(self.unknown, UNKNOWN)

    def settled(self, ids: list[int], skip_special: bool = True) -> str:
        """As much of the decoded text as no further token can change."""
        return self._cleaned(_UNSETTLED.sub("", self.spell(ids, skip_special)))

    def spell(self, ids: list[int], skip_special: bool = True) -> str:
        """The decoded text with its spaces as the model wrote them."""
        kept = [token for token in ids if token not in self._special] if skip_special else ids
        return self._target.decode(kept, skip_special)

    def special_tokens(self) -> list[str]:
        """The spellings that the model would take for an instruction if they were typed."""
        return sorted(filter(None, map(self._source.piece, self._special)))

    def read_back(self, text: str) -> str:
        """Encode and decode a source text. Changes made by the model's own preprocessing do not count as losses."""
        back = self._source.decode([token for token in self.encode(text) if token != self._files.unknown]).strip()
        if not (self._files.strip_accents or self._files.replacements):
            return back
        is_whole = "".join(back.split()) == "".join(self._normalized(text).split())
        is_punctuation = all(unicodedata.category(each).startswith("P") for each in text)
        return text if is_whole and (back or is_punctuation) else back  # a number that is cleaned away is still lost

    def can_copy(self, text: str) -> bool:
        """Whether the model can both read and write `text`, whatever its case."""
        return text.lower() == self.read_back(text).lower() == self.decode(self.encode_target(text)).strip().lower()

    def target_pieces(self) -> list[str]:
        return list(filter(None, map(self._target.piece, range(self._size))))

    def can_write(self, text: str) -> bool:
        return self.decode_marked(self.encode_target(text)).strip() == text

    def _normalized(self, text: str) -> str:
        # A tokenizer holds the GIL while it works, and takes some 150 bytes a character.
        if len(text) * _MAX_NFKC_EXPANSION > self.most_characters and (
            len(text) > self.most_characters or _normalized_size(text) > self.most_characters
        ):
            raise TooLarge(
                f"A text has over {self.most_characters} characters once it is normalised, which is far more than "
                "this model takes; shorten it, or use translate, which splits long texts."
            )
        if self._files.lowercase:
            text = text.lower()
        if self._files.strip_accents:
            text = "".join(each for each in unicodedata.normalize("NFD", text) if unicodedata.category(each) != "Mn")
        for pattern, replacement in self._files.replacements:
            text = pattern.sub(replacement, text)
        return text

    def _require_known(self, side: vocabularies.Vocabulary, text: str) -> None:
        if isinstance(side, vocabularies.WordList) and (word := side.missing(self._normalized(text))):
            raise InvalidRequest(
                f"This model's vocabulary lacks {word[:40]!r} and has no unknown token to stand for it; "
                "use other words."
            )

    def _cleaned(self, text: str) -> str:
        if self._cleans_up:
            for spaced, joined in _CLEAN_UP:
                text = text.replace(spaced, joined)
        return text


def _spelt_unknown(side: vocabularies.Vocabulary) -> int | None:
    tokens = (token for spelling in _UNKNOWN_SPELLINGS for token in side.encode(spelling))
    return next((token for token in tokens if side.piece(token) in _UNKNOWN_SPELLINGS), None)


def _normalized_size(text: str) -> int:
    """An upper bound on the length after NFKC, found without normalising, which can take quadratic time."""
    if text.isascii():
        return len(text)
    return sum(times * len(unicodedata.normalize("NFKC", character)) for character, times in Counter(text).items())
