"""Make the audit's list of nouns: the common English words that WordNet files under things one can see.

    apt-get install wordnet-base wamerican && pip install wordfreq better-profanity
    python scripts/make_vocabulary.py > training/unskew_training/knowledge/nouns.yaml

Nouns for people and their bodies are left out, since an encoder would pin occupations, slurs and crimes on faces.
"""

import re
import textwrap
from collections import Counter, defaultdict
from pathlib import Path

from better_profanity import profanity
from wordfreq import zipf_frequency

WORDNET, DICTIONARY = Path("/usr/share/wordnet"), Path("/usr/share/dict/american-english")
LICENCE_LINES = 29
# By the number of WordNet's file: the field, the least share of a word's uses that must lie in it, and the word's least
# frequency on the Zipf scale, where 3 is once in a million. Living things have rare names, and lend them to much else.
FIELDS = {
    5: ("animals", 0.12, 2.5),
    6: ("things", 0.35, 3.2),
    13: ("food", 0.35, 3.2),
    17: ("places", 0.2, 3.0),
    20: ("plants", 0.35, 2.9),
    27: ("materials", 0.4, 3.4),
}
# A made thing of one of these kinds is a place.
PLACES = {"building", "room", "facility", "road", "housing", "place_of_business", "workplace", "area"}
PEOPLE_FILES = {8, 18}
UNCLEAR = set(re.sub("#.*", "", Path(__file__).with_name("unclear_nouns.txt").read_text()).split())


def lines_of(part):
    return (WORDNET / f"data.{part}").read_text("latin-1").splitlines()


def senses():
    """Each sense of each word: the word, the key of its count, its file, and its field if it has one."""
    for number, part in enumerate(["noun", "verb", "adj", "adv"], 1):
        synsets = {line[:8]: line.partition("|")[0].split() for line in lines_of(part)[LICENCE_LINES:]}
        for synset in synsets.values():
            file = int(synset[1])
            # A sense with a mark of usage is slang, a brand or worse.
            field = FIELDS[file][0] if file in FIELDS and ";u" not in synset else None
            field = "places" if field == "things" and PLACES & set(kinds(synset, synsets)) else field
            for place in range(int(synset[3], 16)):
                word, index = synset[4 + 2 * place].partition("(")[0], int(synset[5 + 2 * place], 16)
                yield word, f"{word.lower()}%{number}:{file:02}:{index:02}", file, field


def kinds(synset, synsets):
    return [synset[4], *(kinds(synsets[synset[synset.index("@") + 1]], synsets) if "@" in synset else [])]


def nouns():
    tagged, uses, by_word = Counter(), Counter(), defaultdict(Counter)
    for key, _, count in map(str.split, (WORDNET / "cntlist.rev").read_text().splitlines()):
        tagged[":".join(key.replace("%5", "%3").split(":")[:3])] += int(count)
    for word, key, file, field in senses():
        uses[word] += tagged[key] + 1
        by_word[word][file, field] += tagged[key] + 1
    # An obscure noun can owe its frequency to a first name, and a spelling dictionary has that with a capital only.
    spelled, fields = set(DICTIONARY.read_text("utf-8").split()), defaultdict(list)
    for word in sorted(spelled & by_word.keys() - UNCLEAR):
        visible = Counter({key: count for key, count in by_word[word].items() if key[1]})
        if not (visible and word.isalpha() and word.islower() and len(word) > 2):
            continue
        (file, field), _ = visible.most_common(1)[0]
        of_people = sum(count for (other, _), count in by_word[word].items() if other in PEOPLE_FILES)
        _, share, frequency = FIELDS[file]
        is_common = visible.total() >= share * uses[word] and zipf_frequency(word, "en") >= frequency
        if is_common and of_people <= uses[word] / 2 and not profanity.contains_profanity(word):
            fields[field].append(word)
    return fields


if __name__ == "__main__":
    print("# Made by scripts/make_vocabulary.py from WordNet 3.0, with word frequencies from wordfreq (Robyn Speer).")
    print(*(f"# {' '.join(line.split()[1:])}".strip() for line in lines_of("noun")[:LICENCE_LINES]), sep="\n")
    for field, words in sorted(nouns().items()):
        print(textwrap.fill(f"{field}: [{', '.join(words)}]", 120, subsequent_indent="  "))
