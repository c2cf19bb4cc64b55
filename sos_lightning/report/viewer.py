"""Choose the searches and text samples that the page shows side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from typing import Any

from sos_lightning.report.groups import Group
from sos_lightning.report.reading import Stage
from sos_lightning.tasks import Row
from sos_lightning.tasks.countdown.analysis import problem_of
from sos_lightning.tasks.countdown.tree import Branch, build_tree

_MOST_SEARCHES = 400
_MOST_PROBLEMS, _FEWEST_PROBLEMS = 60, 8
_MOST_EVENTS = 500  # about 100 explored steps
_MOST_SAMPLES, _MOST_CHARACTERS = 12, 1000


@dataclass
class SampleSet:
    run: str
    stages: list[str]
    total: int
    rows: list[tuple[str, list[tuple[str, float]]]]
    """A prompt, with each stage's response and reward."""


def search_sets(groups: Sequence[Group]) -> list[dict[str, Any]]:
    """What `viewer.js` reads: for each group, one seed's searches on each set of problems."""
    runs = [max(group.runs, key=lambda run: len(run.comparable_searches)) for group in groups]
    sets = [(run.name, stages) for run in runs for stages in run.comparable_searches]
    columns = sum(len(stages) for _, stages in sets) or 1
    most = max(min(_MOST_SEARCHES // columns, _MOST_PROBLEMS), _FEWEST_PROBLEMS)
    return [_search_set(name, stages, most) for name, stages in sets]


def sample_sets(groups: Sequence[Group]) -> list[SampleSet]:
    """For each group's first seed, the stages that answered the same prompts."""
    sets = []
    for run in (group.runs[0] for group in groups):
        alike: dict[tuple[str, ...], list[Stage]] = {}
        for stage in run.stages.values():
            if stage.samples:
                alike.setdefault(tuple(row["prompt"] for row in stage.samples), []).append(stage)
        for prompts, stages in alike.items():
            answers = zip(*(stage.samples for stage in stages), strict=True)
            rows = [
                (_clip(row[0]["prompt"]), [(_clip(a["response"]), a["reward"]) for a in row])
                for row in islice(answers, _MOST_SAMPLES)
            ]
            names = [stage.name or run.name for stage in stages]
            sets.append(SampleSet(run.name, names, len(prompts), rows))
    return sets


def _search_set(run: str, stages: Sequence[Stage], most: int) -> dict[str, Any]:
    problems = list(zip(*(stage.searches for stage in stages), strict=True))
    tags = [_tags(lines) for lines in problems]
    return {
        "run": run,
        "stages": [stage.name for stage in stages],
        "counts": {
            name: sum(name in own for own in tags)
            for name in ("all", "solved", "newly solved", "unsolved", "difficult")
        },
        "problems": [
            {
                "target": problems[place][0]["target"],
                "nums": problems[place][0]["nums"],
                "tags": tags[place],
                "searches": list(map(_search, problems[place])),
            }
            for place in _some_of_each(tags, most)
        ],
    }


def _tags(lines: Sequence[Row]) -> tuple[str, ...]:
    first, last = lines[0], lines[-1]
    holds = {
        "all": True,
        "solved": last["solved"],
        "newly solved": last["solved"] and not first["solved"],
        "unsolved": not last["solved"],
        "difficult": last.get("difficult"),
    }
    return tuple(name for name, held in holds.items() if held)


def _some_of_each(tags: Sequence[tuple[str, ...]], most: int) -> list[int]:
    """Take the places of each combination of tags in turn, so that rare ones are kept."""
    kinds: dict[tuple[str, ...], list[int]] = {}
    for place, own in enumerate(tags):
        kinds.setdefault(own, []).append(place)
    turns = chain.from_iterable(zip_longest(*kinds.values()))
    return sorted(islice((place for place in turns if place is not None), most))


def _search(line: Row) -> dict[str, Any]:
    tree = build_tree(problem_of(line), line["trace"], _MOST_EVENTS)
    return {
        "solved": line["solved"],
        "explored": line["explored"],
        "values": line.get("values", []),
        "branches": list(map(_plain, tree.root.children)),
        "ending": tree.ending,
    }


def _plain(branch: Branch) -> dict[str, Any]:
    """Without its empty fields, and with numbers as text: JavaScript would round long ones."""
    fields = vars(branch) | {
        "leaves": ", ".join(map(str, branch.leaves)),
        "children": list(map(_plain, branch.children)),
    }
    return {name: value for name, value in fields.items() if value}


def _clip(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + "..."
