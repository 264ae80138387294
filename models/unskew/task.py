"""The task file: the classes to tell apart and the attributes that must not matter."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    field_validator,
    model_validator,
)

from unskew.errors import UnskewError, listed
from unskew.support.names import as_words, first_twins, fold, is_id

TASK_VERSION = 2
DEFAULT_TEMPLATE = "a photo of a {class}."
DEFAULT_SCENE = "a photo of a {class} {attribute}."
DEFAULT_KIND = "attribute"
# What `group_by` takes for groups that are the classes.
BY_CLASS = "class"
_SLOT = re.compile(r"\{([^{}]*)\}")


def _is_blank(value: Any) -> bool:
    return value is None or value in ("", "~", "null")


def _as_list(value: Any) -> Any:
    return [] if _is_blank(value) else [value] if isinstance(value, str) else value


def _without_repeats(phrases: list[str]) -> list[str]:
    return list(dict.fromkeys(phrases))


def _as_mapping(value: Any) -> Any:
    """Accept `[a, b]` and `[a, {b: ...}]` for `{a: , b: ...}`."""
    if not isinstance(value, list):
        return value
    pairs = [pair for item in value for pair in (item.items() if isinstance(item, dict) else [(item, None)])]
    if not all(isinstance(name, str) for name, _ in pairs):
        raise ValueError("expected a list of names")
    _refuse_twins(name for name, _ in pairs)
    return dict(pairs)


def _as_class_spec(spec: Any) -> Any:
    """A list is the subtypes, and a text the name."""
    if isinstance(spec, dict):
        # In {name: a, b}, YAML reads `b` as a key with no value, which would be dropped as blank.
        known = ClassSpec.model_fields
        if stray := [key for key, value in spec.items() if _is_blank(value) and str(key).strip().lower() not in known]:
            raise ValueError(f"{stray[0]}: unknown key; put a name that holds a comma in quotes, and a list in [ ]")
    return {"subtypes": spec} if isinstance(spec, list) else {"name": spec} if isinstance(spec, str) else spec


def _refuse_twins(names: Iterable[str]) -> None:
    if twins := first_twins(names):
        raise ValueError(f"{twins[0]!r} and {twins[1]!r} are the same name; keep one")


def _check_slots(template: str, slots: set[str]) -> str:
    if set(_SLOT.findall(template)) != slots:
        wanted = " and ".join(f"{{{slot}}}" for slot in sorted(slots, reverse=True))
        raise ValueError(f"{template!r} must hold {wanted} and no other slot")
    return template


def fill(template: str, subject: str, attribute: str = "") -> str:
    """Fill the slots in one pass, so that braces inside a name stay text."""
    return _SLOT.sub(lambda slot: subject if slot[1] == "class" else attribute, template)


Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Phrases = Annotated[list[Text], BeforeValidator(_as_list), AfterValidator(_without_repeats)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _tidy_keys(cls, section: Any) -> Any:
        if _is_blank(section):
            return {}
        if not isinstance(section, dict):
            raise ValueError(f"expected a mapping with keys among {listed(cls.model_fields)}")
        _refuse_twins(str(key) for key in section)
        return {str(key).strip().lower(): value for key, value in section.items() if not _is_blank(value)}


class ClassSpec(_Section):
    name: Text | None = None
    subtypes: Phrases = []


class Contrasts(_Section):
    helpful: list[tuple[Text, Text]] = []
    harmful: list[tuple[Text, Text]] = []


class Task(_Section):
    """A validated task. `attributes` is always kind -> value -> phrases, however the file nested it."""

    version: int = TASK_VERSION
    name: Text = "task"
    template: Text = DEFAULT_TEMPLATE
    classes: dict[Text, ClassSpec]
    attributes: dict[Text, dict[Text, Phrases]] = {}
    scenes: Phrases = Field(default=[DEFAULT_SCENE], min_length=1)
    contrasts: Contrasts = Contrasts()
    outsiders: Phrases = []

    @field_validator("version")
    @classmethod
    def _known_version(cls, version: int) -> int:
        if version > TASK_VERSION:
            raise ValueError(f"this release reads task files up to version {TASK_VERSION}; upgrade unskew")
        return version

    @field_validator("classes", mode="before")
    @classmethod
    def _classes(cls, classes: Any) -> Any:
        classes = _as_mapping(classes)
        if not isinstance(classes, dict) or len(classes) < 2:
            raise ValueError("give a list or mapping of at least two classes")
        _refuse_twins(str(name) for name in classes)
        return {str(name) if type(name) is int else name: _as_class_spec(spec) for name, spec in classes.items()}

    @field_validator("attributes", mode="before")
    @classmethod
    def _attributes(cls, attributes: Any) -> Any:
        attributes = _as_mapping(attributes)
        if not isinstance(attributes, dict) or not attributes:
            return attributes or {}
        nested = [isinstance(entry, dict) for entry in attributes.values()]
        if any(nested) and not all(nested):
            raise ValueError("write every entry as value: [phrases], or every entry as kind: {value: [phrases]}")
        kinds = attributes if all(nested) else {DEFAULT_KIND: attributes}
        for kind, values in kinds.items():
            if not values:
                raise ValueError(f"the kind {kind!r} has no values")
            _refuse_twins(str(value) for value in values)
        return {
            kind: {value: _as_list(phrases) or [as_words(str(value)) or value] for value, phrases in values.items()}
            for kind, values in kinds.items()
        }

    @field_validator("template")
    @classmethod
    def _template(cls, template: str) -> str:
        return _check_slots(template, {"class"})

    @field_validator("scenes")
    @classmethod
    def _scenes(cls, scenes: list[str]) -> list[str]:
        return [_check_slots(scene, {"class", "attribute"}) for scene in scenes]

    @model_validator(mode="after")
    def _distinct_wording(self) -> Self:
        if twins := first_twins(self.classes, lambda label: fold(self._name(label))):
            cause = f"the classes {twins[0]!r} and {twins[1]!r} have the same name, {self.wording(twins[1])!r}"
            raise ValueError(f"{cause}; reword one with `name`, so that the encoder can tell them apart")
        return self

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(self.classes)

    @property
    def has_subtypes(self) -> bool:
        return any(spec.subtypes for spec in self.classes.values())

    def subject_as_written(self, label: str) -> str:
        """The class's `name`, else its id, or its first subtype where the id says nothing."""
        spec = self.classes[label]
        return spec.name or (spec.subtypes[0] if spec.subtypes and is_id(label) else label)

    def wording(self, label: str) -> str:
        """What `{class}` takes in the template. A `name` stands as it was written."""
        return self.classes[label].name or as_words(self.subject_as_written(label))

    def subjects(self, label: str) -> list[str]:
        """What `{class}` takes in a scene: the class's wording, then each subtype."""
        return _without_repeats([self.wording(label), *map(as_words, self.classes[label].subtypes)])

    def label_lookup(self) -> dict[str, str]:
        """Map folded ids and names to class ids. An id wins over another class's name."""
        by_name = {fold(self._name(label)): label for label in self.classes}
        return by_name | {fold(label): label for label in self.classes}

    def _name(self, label: str) -> str:
        return self.classes[label].name or label

    def kind(self, asked: str | None = None) -> str | None:
        """The kind of attribute that defines the groups: the one asked for, else the first. `class` asks for none."""
        if asked is None:
            return next(iter(self.attributes), None)
        for kind in self.attributes:
            if fold(kind) == fold(asked):
                return kind
        if fold(asked) == BY_CLASS:
            return None
        raise UnskewError(f"the task has no kind of attribute {asked!r}; it has {listed(self.attributes) or 'none'}")

    def groups_by_class(self, asked: str | None) -> bool:
        return asked is not None and fold(asked) == BY_CLASS and self.kind(asked) is None


class OpenTask(Task):
    """What an open bundle has in place of a task: a name, and no classes."""

    name: Text = "open"
    classes: dict[Text, ClassSpec] = Field(default={}, max_length=0)

    @field_validator("classes", mode="before")
    @classmethod
    def _classes(cls, classes: Any) -> Any:
        return classes
