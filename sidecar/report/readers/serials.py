"""Find the numbers and ids in ranges' names that only count the runs, so that `step 1` and `step 2` can be `step N`.

A number may as well tell different things apart, as in `layer 3` or `resnet50`. The trace shows which it does. A serial
is in use for a moment and never again, while a layer comes back for as long as the program runs:

    step    [ 1     ][ 2     ][ 3     ][ 4     ]
    layer    [0][1]   [0][1]   [0][1]   [0][1]

Names that are equal but for their numbers are a family, and each place that holds a number is a field of it.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from sidecar.report.model import columns
from sidecar.report.model.trace import Ints, Label, Ranges

SERIAL, ANYTHING = "N", "*"
FIELD = re.compile(
    r"""(
        (?<![a-z0-9.]) [0-9]+ \. [0-9]+ (?:e[-+]?[0-9]+)? (?![.0-9])    # This is a fraction.
      | (?<![a-z0-9]) (?:0x)? [0-9a-f]+ (?:(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})? (?![a-z0-9])  # This is hex, or a UUID.
      | [0-9]+
    )""",
    re.VERBOSE | re.IGNORECASE,
)
FIRST_WORD = re.compile(r"[^ _/=#-]*.?", re.DOTALL)
# A loop that starts again in each epoch looks just like a model's layers, so there the word before the number decides.
LOOP_WORD = re.compile(r"(step|iter|iteration|batch)[^a-z0-9]*$", re.IGNORECASE)
# A number within a module's path, as in `encoder.block.3` or `/blocks_3/attn`, is a layer even if it ran only once.
ENDS_IN_PATH = re.compile(r"([a-z]\.|(^|\s)/[\w/.]*)$", re.IGNORECASE)
OF_ENGINES = ("TensorRT", "myelin-exec")  # These domains number their layers, and never their runs.

FEWEST = (
    10  # Fewer names are easy to read, and a series of models, such as EfficientNet's b0 to b7, can have that many.
)
MOST_TRIED = 50  # A benchmark may try this many sizes, one after another.
MOST_LAYERS = 150  # The deepest language models have about 130.
MOST_READABLE = 1000
BRIEF = 0.25  # A layer of a model that ran only twice is in use for half of the runs.
ABOUT_ONCE = 1.5
SHORTEST_ID = 6  # Shorter hex is often a word, such as `fc1` or `add`.
MOSTLY = 0.8


class Family:
    """`member` gives each run's name, as an index among the family's."""

    def __init__(self, member: Ints, start: Ints, end: Ints, thread: Ints) -> None:
        order = np.argsort(start, kind="stable")
        self.member, self.thread = member[order], thread[order]
        self.runs = len(member)
        # Time is counted in the family's own runs, so that a long pause between two of them changes nothing.
        runs_before_end = np.searchsorted(start[order], end[order])
        self.first_use = _lowest(self.member, np.arange(self.runs))
        self.last_use = _highest(self.member, runs_before_end)

    @cached_property
    def names_run_once(self) -> bool:
        """Each rank of a job has its own `step 1`, so this counts the runs on one thread."""
        on_threads, _ = columns.encode(self.thread.astype(np.int64) << 32 | self.member)
        return self.runs <= ABOUT_ONCE * len(on_threads)

    def is_too_many(self, names: int) -> bool:
        """Say whether this many names are more than a reader could use, whatever they mean."""
        runs_of_each = self.runs / names
        return names > MOST_READABLE or (names > MOST_LAYERS and names > runs_of_each)


class Field:
    """`texts` has the field's text in each of the family's names."""

    def __init__(self, family: Family, before: str, texts: Sequence[str]) -> None:
        self._family, self._before, self.texts = family, before, texts
        indices = {text: at for at, text in enumerate(dict.fromkeys(texts))}
        self.values = list(indices)
        self.value = np.array([indices[text] for text in texts], np.int64)

    @cached_property
    def _numbers(self) -> Ints:
        """Give each value as a whole number, or as -1 if it is none."""
        return np.array([int(text) if text.isdecimal() and len(text) < 19 else -1 for text in self.values], np.int64)

    @cached_property
    def is_decimal(self) -> bool:
        return columns.share(self._numbers >= 0) >= MOSTLY

    @cached_property
    def is_index(self) -> bool:
        """Say whether most values lie next to each other, which those of a list of sizes do not."""
        gaps = np.diff(np.sort(self._numbers))
        return self.is_decimal and columns.share(gaps == 1) >= MOSTLY

    def is_serial(self) -> bool:
        family, count = self._family, len(self.values)
        if count < FEWEST:
            return False
        if family.is_too_many(count) or self._counts_a_loop():
            return True
        if ENDS_IN_PATH.search(self._before) or not self._is_brief():
            return False
        is_id = np.median([len(text) for text in self.values]) >= SHORTEST_ID
        return count > MOST_TRIED or (family.names_run_once and (self.is_index or bool(is_id)))

    def is_measurement(self) -> bool:
        """Beside a serial, such a field describes that one run, as the loss does in `step 7 loss 0.31`."""
        return len(self.values) >= FEWEST and not self.is_index

    def blanked(self) -> list[str]:
        """A word that only looks like hex keeps its name, as `step add` does beside `step 1`."""
        return [text if self.is_decimal and text.isalpha() else SERIAL for text in self.texts]

    def _is_brief(self) -> bool:
        family = self._family
        in_use = _highest(self.value, family.last_use) - _lowest(self.value, family.first_use)
        return bool(np.median(in_use) <= BRIEF * family.runs)

    def _counts_a_loop(self) -> bool:
        """`batch 8` may also give a size, but sizes do not count up."""
        if not LOOP_WORD.search(self._before) or not self.is_index:
            return False
        by_thread = self._family.member[np.argsort(self._family.thread, kind="stable")]
        changes = np.diff(self._numbers[self.value[by_thread]])
        counts_up = columns.share(changes[changes != 0] == 1) >= MOSTLY
        # A benchmark that repeats each batch size changes the number seldom, or only with the rest of the name.
        return counts_up and columns.share(np.diff(by_thread) != 0) >= MOSTLY


def merged(labels: Sequence[Label], ranges: Ranges) -> list[Label]:
    """Give each label the one under which its runs are added up. For most labels that is the label itself."""
    runs = np.bincount(ranges.label, minlength=len(labels))
    members, pieces = defaultdict[tuple[str | None, ...], list[int]](list), dict[int, list[str]]()
    for at in np.flatnonzero(runs).tolist():
        domain, name = labels[at]
        if domain not in OF_ENGINES:
            pieces[at] = FIELD.split(name)  # The fields are the odd pieces.
            family_key = (domain, *pieces[at][::2])
            members[family_key].append(at)
    families = [each for each in members.values() if len(each) >= FEWEST]

    family_of, member_of = np.full(len(labels), -1), np.zeros(len(labels), np.int64)
    for number, own in enumerate(families):
        family_of[own] = number
        member_of[own] = np.arange(len(own))
    found = list(labels)
    for number, rows in columns.members(family_of[ranges.label]) if families else ():
        if number >= 0:
            family = Family(member_of[ranges.label[rows]], ranges.start[rows], ranges.end[rows], ranges.thread[rows])
            names = _without_serials(family, [pieces[at] for at in families[number]])
            domain = labels[families[number][0]].domain
            shared = {name: Label(domain, name) for name in set(names)}
            for at, name in zip(families[number], names, strict=True):
                found[at] = shared[name]
    return _without_free_text(found, ranges)


def _without_serials(family: Family, names: list[list[str]]) -> list[str]:
    pieces: list[Sequence[str]] = list(zip(*names, strict=True))
    fields = {at: Field(family, _text_before(names[0], at), pieces[at]) for at in range(1, len(pieces), 2)}
    blank = {at for at, field in fields.items() if field.is_serial()}
    if blank:
        blank |= {at for at, field in fields.items() if field.is_measurement()}
    # Fields that each have few values can still have too many together. Then those with the fewest stay.
    kept: Ints = np.zeros(len(names), np.int64)
    for at in sorted(fields.keys() - blank, key=lambda at: len(fields[at].values)):
        combinations, combination = columns.encode(kept << 32 | fields[at].value)
        if family.is_too_many(len(combinations)):
            blank.add(at)
        else:
            kept = combination.astype(np.int64)
    for at in blank:
        pieces[at] = fields[at].blanked()
    return ["".join(each) for each in zip(*pieces, strict=True)]


def _text_before(pieces: list[str], field: int) -> str:
    """A few pieces are enough to show a word or a path, and the limits keep a huge name from taking long."""
    return "".join(pieces[max(0, field - 5) : field])[-100:]


def _without_free_text(labels: list[Label], ranges: Ranges) -> list[Label]:
    """Keep only the first word of names that hold a file's name, a prompt or an id of letters, if they are too many."""
    distinct = {label: at for at, label in enumerate(dict.fromkeys(labels))}
    if len(distinct) <= MOST_READABLE:
        return labels
    label = np.array([distinct[each] for each in labels], np.int64)[ranges.label]
    on_threads, _ = columns.encode(label << 32 | ranges.thread)
    threads = np.bincount(on_threads >> 32, minlength=len(distinct))
    runs = np.bincount(label, minlength=len(distinct))
    is_rare = (runs > 0) & (runs <= 2 * threads)

    alike = defaultdict[Label, list[Label]](list)
    for each, at in distinct.items():
        if is_rare[at] and each.domain not in OF_ENGINES and (word := FIRST_WORD.match(each.name)):
            alike[Label(each.domain, word[0] + ANYTHING)].append(each)
    shortened = {each: short for short, own in alike.items() if len(own) > MOST_READABLE for each in own}
    return [shortened.get(each, each) for each in labels]


def _lowest(group: Ints, values: Ints) -> Ints:
    found = np.full(group.max() + 1, np.iinfo(np.int64).max)
    np.minimum.at(found, group, values)
    return found


def _highest(group: Ints, values: Ints) -> Ints:
    return -_lowest(group, -values)
