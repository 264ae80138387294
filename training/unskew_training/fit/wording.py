"""Checking that the encoder can read a task's words, before anything is fitted to them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from tokenizers import Tokenizer

from unskew.data.datasets import Dataset
from unskew.errors import listed
from unskew.evaluation.feedback import feedback_for_fitting
from unskew.runtime.class_names import check_prompts, read_alike, refuse_ids, unworded_classes
from unskew.runtime.encoders import TOKENIZER_FILE, Encoder
from unskew.runtime.tokenizer import SentenceTokenizer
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


def check_classes(task: Task, encoder: Encoder, labelled: Sequence[Dataset | str]) -> None:
    """As `check_wording`, and every class must be defined by words or by labelled images. A string is a store's URL."""
    undefined = unworded_classes(task)
    for source in labelled:
        if undefined:
            known = _labels_in(source, task, encoder)
            undefined = [label for label in undefined if label not in known]
    refuse_ids(undefined, "give each such class a `name` in the task, or images of it with --labelled")
    check_wording(task, encoder)


def check_wording(task: Task, encoder: Encoder) -> None:
    """Refuse classes that the encoder cannot tell apart, and warn of words that it does not read."""
    if encoder.info.tokenizing is None:
        return
    file = encoder.folder / TOKENIZER_FILE
    tokenize = SentenceTokenizer(file, encoder.info.tokenizing)
    prompts = {label: fill(task.template, task.wording(label)) for label in task.labels}
    check_prompts(prompts, tokenize, "give each a `name` in English words")
    for kind, phrases in task.attributes.items():
        for values in read_alike(phrases, tokenize):
            warn(f"The encoder reads the {kind} values {listed(values)} as the same tokens; reword them.")
    _warn_of_language(task, Tokenizer.from_file(str(file)))


def _labels_in(source: Dataset | str, task: Task, encoder: Encoder) -> set[str]:
    if isinstance(source, Dataset):
        return set(source.labels)
    sample, _ = feedback_for_fitting(source, encoder.image_digests(), task.labels, task.name)
    return {label for label, _ in sample.groups}


def _warn_of_language(task: Task, tokenizer: Tokenizer) -> None:
    if tokenizer.get_vocab_size() > _MANY_LANGUAGES:
        return
    ids = set(unworded_classes(task))
    names = [task.wording(label) for label in task.labels if label not in ids]
    subtypes = [subtype for label in task.labels for subtype in task.subjects(label)[1:]]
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
        if unknown and 2 * len(unknown) > len(names):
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
