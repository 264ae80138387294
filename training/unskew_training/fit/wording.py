"""Checking that the encoder can read a task's words, before anything is fitted to them."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable

from tokenizers import Tokenizer

from unskew.errors import LabelError, listed
from unskew.runtime.encoders import TOKENIZER_FILE, Encoder
from unskew.runtime.tokenizing import SentenceTokenizer
from unskew.support.notices import warn
from unskew.task import Task, fill

# English vocabularies have 30 to 65 thousand tokens, and those for many languages well over this.
_MANY_LANGUAGES = 100_000
_TOKENS_OF_A_KNOWN_SCRIPT = 2000
# Short words of the common languages in Latin script that are not English words too.
_FOREIGN_WORD = re.compile(
    "auf|aus|avec|bild|con|dans|das|de[mrs]|du|een|ein(e[mnrs]?)?|em|foto|het|im|imagen|immagine|les|mit|och|ohne"
    "|sans|senza|sobre|sur|uma?|un[adeo]?|voor"
)
_PIECES_OF_AN_UNKNOWN_WORD = 3
_WORD = re.compile(r"[^\W\d_]+")


def check_wording(task: Task, encoder: Encoder) -> None:
    """Refuse classes that the encoder cannot tell apart, and warn of words that it does not read."""
    if encoder.info.tokenizing is None:
        return
    file = encoder.folder / TOKENIZER_FILE
    tokenize = SentenceTokenizer(file, encoder.info.tokenizing)
    names = {label: [task.wording(label)] for label in task.labels}
    if twins := _read_alike(names, task.template, tokenize):
        raise LabelError(
            f"the encoder reads the classes {listed(twins[0])} as the same tokens, since it drops or does not know "
            "the characters that differ; give each a `name` in English words, such as 'A plus' for 'A+'"
        )
    for kind, phrases in task.attributes.items():
        for values in _read_alike(phrases, "{class}", tokenize):
            warn(f"The encoder reads the {kind} values {listed(values)} as the same tokens; reword them.")
    _warn_of_language(task, Tokenizer.from_file(str(file)))


def _read_alike(wordings: dict[str, list[str]], template: str, tokenize: SentenceTokenizer) -> list[list[str]]:
    alike = defaultdict(list)
    for name, phrases in wordings.items():
        # One that is too long is refused when it is embedded.
        sentences = [sentence for phrase in phrases if tokenize.fits(sentence := fill(template, phrase))]
        if sentences:
            alike[frozenset(row.tobytes() for row in tokenize(sentences))].append(name)
    return [names for names in alike.values() if names[1:]]


def _warn_of_language(task: Task, tokenizer: Tokenizer) -> None:
    if tokenizer.get_vocab_size() > _MANY_LANGUAGES:
        return
    names = [task.wording(label) for label in task.labels]
    subtypes = [subtype for spec in task.classes.values() for subtype in spec.subtypes]
    phrases = [phrase for values in task.attributes.values() for each in values.values() for phrase in each]
    templates = [fill(template, "") for template in (task.template, *task.scenes)]
    tokenizer.no_padding()
    unread = _in_unknown_scripts([*names, *subtypes, *phrases, *templates], tokenizer)
    # One borrowed word, or one rare name, is no other language.
    for texts in (names, subtypes, phrases, templates):
        foreign = [text for text in texts if _looks_foreign(text)]
        unread += foreign if 2 * len(foreign) > len(texts) or (2 * len(foreign) == len(texts) > 2) else []
    advice = "Keep the ids, and give each class an English `name`; or choose an --encoder for many languages"
    if unread:
        warn(f"The encoder reads English, and {listed(dict.fromkeys(unread), 4)} is not. {advice}.")
    elif _pieces("photograph", tokenizer) < _PIECES_OF_AN_UNKNOWN_WORD:
        unknown = [name for name in names if _pieces(name, tokenizer) >= _PIECES_OF_AN_UNKNOWN_WORD]
        if 2 * len(unknown) >= len(names):
            warn(f"The encoder reads English, and has no words for {listed(unknown, 4)}. {advice}.")


def _scripts(text: str) -> set[str]:
    letters = (letter for letter in unicodedata.normalize("NFKC", text) if letter.isalpha() and not letter.isascii())
    return {unicodedata.name(letter, "").partition(" ")[0] for letter in letters} - {"LATIN", "MODIFIER"}


def _in_unknown_scripts(texts: Iterable[str], tokenizer: Tokenizer) -> list[str]:
    if not (others := [text for text in texts if _scripts(text)]):
        return []
    counts = Counter(script for token in tokenizer.get_vocab() for script in _scripts(token))
    return [text for text in others if all(counts[script] < _TOKENS_OF_A_KNOWN_SCRIPT for script in _scripts(text))]


def _looks_foreign(text: str) -> bool:
    words = _WORD.findall(text.lower())
    return any(not word.isascii() or _FOREIGN_WORD.fullmatch(word) for word in words) and not _scripts(text)


def _pieces(text: str, tokenizer: Tokenizer) -> float:
    """Tokens a word."""
    return len(tokenizer.encode(text.lower(), add_special_tokens=False).ids) / max(len(text.split()), 1)
