"""Reading what a language model wrote, which may be numbered, quoted, repeated, chatty or cut short."""

import re

from unskew.support.names import fold

_PREPOSITIONS = frozenset(
    {"above", "against", "along", "among", "around", "at", "behind", "below", "beside", "by", "during", "from", "in"}
    | {"inside", "near", "next", "on", "outside", "over", "under", "as", "wearing", "with", "within", "without"}
)
_THINKING = re.compile(r"<think>.*?(</think>|$)", re.DOTALL)
_DECORATION = re.compile(r"^\s*(\d+[.)]|[-•])\s*|\([^)]*\)|[*\"`\[\]]")
_PLAIN_WORDS = re.compile(r"[^\W\d_][\w' -]*\w")
_SENTENCE_WORDS = frozenset({"i", "you", "is", "are", "sorry", "sure", "cannot", "etc", "not"})


def items(answer: str, most_words: int = 4) -> list[str]:
    found: dict[str, str] = {}
    for line in _THINKING.sub("", answer).splitlines():
        before, colon, after = _DECORATION.sub("", line).partition(":")
        # "Kinds: a, b" lists after the colon; "a: what it is" lists ahead of it.
        is_entry = bool(re.match(r"\s*(\d+[.)]|[-•*])", line))
        for piece in re.split(r"[,;]", before if is_entry or not colon else after):
            item = re.sub(r"^(and|or) ", "", " ".join(piece.lower().split()).strip(".!' "))
            words = item.split()
            if _PLAIN_WORDS.fullmatch(item) and len(words) <= most_words and _SENTENCE_WORDS.isdisjoint(words):
                found.setdefault(fold(item), item)
    return list(found.values())


def nouns(answer: str) -> list[str]:
    return [re.sub(r"^(an?|the) ", "", item) for item in items(answer) if item.split()[0] not in _PREPOSITIONS]


def shared_noun(answer: str, adjectives: list[str]) -> str:
    """The one noun that was put after each adjective. Different nouns would make the classes differ in them too."""
    pairs = [item.rpartition(" ") for item in nouns(answer)[: len(adjectives)]]
    echoed = all(fold(pair[0]) == fold(adjective) for pair, adjective in zip(pairs, adjectives, strict=False))
    is_whole = len(pairs) >= min(len(adjectives), 2)
    return pairs[0][2] if is_whole and echoed and len({pair[2] for pair in pairs}) == 1 else ""


def phrases(answer: str) -> list[str]:
    """Each can follow a noun in a caption."""
    return [item if item.split()[0] in _PREPOSITIONS else f"with {item}" for item in items(answer, most_words=6)]


def gist(phrase: str) -> str:
    """`in a barn` -> `barn`."""
    return re.sub(r"^\w+ (to |front of )?(an? |the )?", "", phrase)


def template(answer: str, noun: str) -> str | None:
    """None unless the class is the caption's subject, and the attribute has no preposition that would double."""
    caption = " ".join(_THINKING.sub("", answer).strip().partition("\n")[0].strip("\"'").lower().split())
    match = re.fullmatch(r"([a-z -]{0,40})\{class\}([a-z ,-]{1,30})\{attribute\}\.?", caption)
    if match is None or noun in match[1].split() or not _PREPOSITIONS.isdisjoint(match[2].split()):
        return None
    return caption
