"""The dialect that every puzzle gets from its own spellings.

    PROBLEM <go> <try> MOVE <to> STATE <dead> <at> STATE <try> MOVE <to> STATE <goal>

A step leads the search to its state. `<at>` takes it back to one that it has reached before.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from random import Random
from typing import TYPE_CHECKING, Any

from sos_lightning.errors import require
from sos_lightning.tasks.search.dialect import Dialect
from sos_lightning.tasks.search.events import (
    Event,
    Explore,
    Garbled,
    Generate,
    GiveUp,
    Outcome,
    Select,
    Unreadable,
    Visit,
)
from sos_lightning.tasks.search.tokenizer import UNKNOWN
from sos_lightning.tasks.search.windows import open_walk

if TYPE_CHECKING:
    from sos_lightning.tasks.search.puzzle import Puzzle

MARKS = ("<go>", "<try>", "<to>", "<at>", "<goal>", "<dead>", "<fail>", UNKNOWN)

_LEAD = r"(?<!\S)(?:<(?:go|try|at|goal|dead|fail)>|\?)(?!\S)"  # A phrase starts with one of these.
_PHRASE = re.compile(f"({_LEAD})")
_WORDS = rf"(?:(?!{_LEAD}|<to>)\S+\s*)*+"
_STRIDE = re.compile(
    rf"(?P<jump>(?:<at> (?P<at>{_WORDS}))?)"
    rf"(?P<step>(?<!\S)<try>(?!\S)\s*{_WORDS}(?:<to>\s*(?P<to>{_WORDS}))?(?:<dead>)?)"
)
_SAMPLED_PROBLEMS, _SAMPLED_MOVES, _MOST_BATCHES, _WIDEST_GAP = 200, 30, 20, 10


class WordDialect(Dialect):
    steps = re.compile(rf"(?<!\S)<try>(?!\S)(?:\s+(?!{_LEAD})\S+)*")
    choices = re.compile(rf"(?<=<try> )(?:(?!{_LEAD}|<to>)\S+\s*)+")

    def __init__(self, puzzle: Puzzle) -> None:
        self.puzzle = puzzle

    @cached_property
    def words(self) -> tuple[str, ...]:  # type: ignore[override]
        own = set(self.puzzle.words())
        require(own.isdisjoint(MARKS), f"a puzzle's text cannot use the words {' '.join(MARKS)}")
        return (*sorted(own), *MARKS)

    def prompt(self, problem: Any) -> str:
        return " ".join([*self.puzzle.spell_problem(problem).split(), "<go>"])

    def write(self, problem: Any, events: Iterable[Event]) -> str:
        puzzle, phrases = self.puzzle, [self.prompt(problem)]
        for event in as_walk(puzzle.start(problem), events):
            if isinstance(event, Visit):
                phrases.append(f"<at> {puzzle.spell_state(event.state)}")
            elif isinstance(event, Explore) and isinstance(event.move, Unreadable):
                phrases.append("<try>")
            elif isinstance(event, Explore):
                move, state = puzzle.spell_move(event.move), puzzle.spell_state(event.state)
                phrases.append(f"<try> {move} <to> {state}")
            elif isinstance(event, Outcome):
                phrases.append("<goal>" if event.goal else "<dead>")
            else:
                phrases.append("<fail>" if isinstance(event, GiveUp) else UNKNOWN)
        return " ".join(" ".join(phrases).split())

    def read(self, problem: Any, text: str) -> Iterator[Event]:
        puzzle = self.puzzle
        head, *parts = _PHRASE.split(" ".join(text.split()))
        phrases = list(zip(parts[::2], map(str.strip, parts[1::2]), strict=True))
        state = puzzle.start(problem)
        if phrases and phrases[0][0] == "<go>" and self.recognizes(text):
            yield Visit(state)
            head = phrases.pop(0)[1]
        if head:
            yield Garbled(head)
        for place, (mark, rest) in enumerate(phrases):
            if mark == "<try>":
                spelled_move, _, spelled_state = rest.partition(" <to> ")
                move = _read(puzzle.read_move, spelled_move)
                after = _read(puzzle.read_state, spelled_state)
                if move is None or after is None:
                    yield Explore(Unreadable(rest), None)
                    continue
                state = after
                yield Explore(move, state)
                if [mark for mark, _ in phrases[place + 1 : place + 2]] != ["<goal>"]:
                    yield Visit(state)
            elif mark == "<at>" and (named := _read(puzzle.read_state, rest)) is not None:
                state = named
                yield Visit(state)
            elif mark in ("<goal>", "<dead>", "<fail>"):
                yield GiveUp() if mark == "<fail>" else Outcome(state, mark == "<goal>")
                if rest:
                    yield Garbled(rest)
            else:
                yield Garbled(f"{mark} {rest}".strip())

    def still_open(self, response: str) -> str:
        return open_walk(_STRIDE, response)

    def stated_problem(self, text: str) -> Any | None:
        spelled, found, _ = text.partition("<go>")
        return _read(self.puzzle.read_problem, " ".join(spelled.split())) if found else None


def as_walk(start: Any, events: Iterable[Event]) -> Iterator[Event]:
    """For a dialect in which a step leads to its state: a `Visit` only where the search jumps."""
    standing = wanted = start
    for event in events:
        if isinstance(event, Visit):
            wanted = event.state
        elif isinstance(event, Explore):
            if wanted != standing:
                yield Visit(wanted)
            yield event
            standing = wanted if isinstance(event.move, Unreadable) else event.state
        elif not isinstance(event, Generate | Select):
            yield event


def sampled_words(puzzle: Puzzle) -> set[str]:
    """From batches of random play, until one shows no new word, and the numbers between those."""
    rng, words = Random(0), set[str]()
    for _ in range(_MOST_BATCHES):
        new = {word for _ in range(_SAMPLED_PROBLEMS) for word in _played_words(puzzle, rng)}
        if new <= words:
            break
        words |= new
    numbers = sorted(int(word) for word in words if re.fullmatch("-?[0-9]{1,9}", word))
    gaps = (range(low, high) for low, high in pairwise(numbers) if high - low <= _WIDEST_GAP)
    return words | {str(number) for gap in gaps for number in gap}


def _played_words(puzzle: Puzzle, rng: Random) -> list[str]:
    state = puzzle.start(problem := puzzle.draw(rng))
    texts = [puzzle.spell_problem(problem), puzzle.spell_state(state)]
    for _ in range(_SAMPLED_MOVES):
        if not (moves := list(puzzle.moves(problem, state))):
            break
        texts += [f"{puzzle.spell_move(move)} {puzzle.spell_state(to)}" for move, to in moves]
        _, state = rng.choice(moves)
    return " ".join(texts).split()


def _read(reader: Callable[[str], Any], text: str) -> Any | None:
    try:
        return reader(text) if text else None
    except Exception:  # A model writes anything, and a puzzle's reader may fail on it in any way.
        return None
