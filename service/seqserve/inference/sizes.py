"""The limits on a request, and a guess at how much work it is."""

from seqserve.contracts.settings import Settings
from seqserve.errors import InvalidRequest, TooLarge
from seqserve.inference.call import Size

_SEGMENT_CHARACTERS = 200


def of_texts(settings: Settings, texts: list[str], targets: list[str]) -> Size:
    most_texts, most_characters = settings.max_texts, settings.max_characters
    if (count := max(len(texts), len(targets))) > most_texts:
        raise TooLarge(f"The request has {count} texts and the limit is {most_texts}; send several requests.")
    if (characters := sum(map(len, texts)) + sum(map(len, targets))) > most_characters:
        raise TooLarge(
            f"The request has {characters} characters and the limit is {most_characters}; send several requests."
        )
    try:
        "".join(texts + targets).encode()
    except UnicodeEncodeError:
        raise InvalidRequest("A text holds a lone surrogate; send valid Unicode.") from None
    return Size(max(len(texts), characters // _SEGMENT_CHARACTERS))
