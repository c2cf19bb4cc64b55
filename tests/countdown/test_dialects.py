"""The dialects and their tokenizers."""

from functools import cache
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sos_lightning.tasks.countdown import Problem, dialects, verify
from sos_lightning.tasks.countdown.dialects import BY_NAME
from sos_lightning.tasks.countdown.dialects.features import (
    divisor_features,
    product_features,
    token_features,
)
from sos_lightning.tasks.countdown.puzzle import COUNTDOWN
from sos_lightning.tasks.countdown.strategies import PAPER_STRATEGIES, STRATEGIES
from sos_lightning.tasks.countdown.task import CountdownTask
from sos_lightning.tasks.search import SearchTask
from sos_lightning.tasks.search.dataset import training_records
from sos_lightning.tasks.search.dataset_settings import Settings
from sos_lightning.tasks.search.events import Generate, Select, Visit
from sos_lightning.tasks.search.tokenizer import END_OF_TEXT
from tests.countdown.traces import record

tokenizer_of = cache(lambda dialect: BY_NAME[dialect].tokenizer())

# Small numbers give repeats, zeros and equal states; large ones need several pieces.
values = st.integers(0, 6) | st.integers(0, 99) | st.integers(0, 1_000_000)
problems = st.builds(Problem, st.lists(values, min_size=2, max_size=4).map(tuple), values)


@given(problems, st.sampled_from(PAPER_STRATEGIES))
def test_a_teachers_trace_converts_between_the_dialects_to_the_byte(problem, strategy):
    events = list(STRATEGIES[strategy](problem, Random(0)))
    texts = {dialect: BY_NAME[dialect].write(problem, events) for dialect in BY_NAME}
    assert list(BY_NAME.read(problem, texts["paper"])) == events
    assert dialects.convert(texts["paper"], problem, "compact") == texts["compact"]

    # The order of a state that is never visited is not recorded, if its parent repeats a number.
    visited = {event.node for event in events if isinstance(event, Select)}
    restored = dialects.convert(texts["compact"], problem, "paper").split("\n")
    expected = texts["paper"].split("\n")
    for line, event in enumerate(events):
        if isinstance(event, Visit):
            repeats = len(set(event.state)) < len(event.state)
        elif isinstance(event, Generate) and repeats and event.node not in visited:
            for lines in (restored, expected):
                lines[line - 1 : line + 1] = map(sorted, lines[line - 1 : line + 1])
    assert restored == expected

    for dialect, text in texts.items():
        assert BY_NAME.detect(text) == dialect
        assert BY_NAME.stated_problem(END_OF_TEXT + text) == problem


@given(problems, st.sampled_from(list(STRATEGIES)), st.sampled_from(list(BY_NAME)))
def test_a_teacher_makes_no_slips_and_its_trace_survives_the_tokenizer(problem, strategy, dialect):
    row = record(problem, strategy, dialect)
    trace = row["search_path"]
    verdict = verify(problem, trace)
    assert (verdict.solved, verdict.explored) == (row["solved"], row["explored"])
    assert verdict.solution == (row["solution"] if row["solved"] else None)
    assert not any(verdict.errors.values())
    tokenizer = tokenizer_of(dialect)
    assert tokenizer.decode(tokenizer.encode(trace)) == trace


@pytest.mark.parametrize(
    ("number", "words"),
    [(0, "0"), (199, "199"), (200, "2_ 0"), (5200, "52_ 0"), (10_007, "1_ 0_ 7")],
)
def test_large_numbers_are_spelled_in_base_100(number, words):
    assert BY_NAME["compact"].prompt(Problem((number, 1), 9)) == f"9 : {words} 1 ;"


@pytest.mark.parametrize("numbers", [3, 4])
def test_the_compact_dialect_averages_at_most_11_tokens_a_step(numbers):
    rows = list(
        training_records(
            Settings.from_options(COUNTDOWN, numbers=numbers, count=200, dialect="compact")
        )
    )
    encoded = tokenizer_of("compact")([row["search_path"] for row in rows])["input_ids"]
    assert sum(map(len, encoded)) <= 11 * sum(row["explored"] for row in rows)


@pytest.mark.parametrize(
    "text", ["", "hello", "5 : 1 ;", "5 : 1 1 1 1 1 1 1 1 ;", "Current State: 5"]
)
def test_text_that_starts_with_no_problem_states_none(text):
    assert BY_NAME.stated_problem(text) is None


@pytest.mark.parametrize("dialect", BY_NAME)
def test_a_response_without_its_prompt_is_read_in_its_own_dialect(dialect):
    problem = Problem((3, 4, 5), 17)
    response = CountdownTask(dialect).demonstration(record(problem, "dfs-sum", dialect))
    assert verify(problem, response).solved


@pytest.mark.parametrize("dialect", BY_NAME)
@given(data=st.data())
def test_any_ids_survive_decoding_and_encoding(dialect, data):
    tokenizer = tokenizer_of(dialect)
    ids = data.draw(st.lists(st.integers(0, len(tokenizer) - 1), max_size=40))
    assert tokenizer.encode(tokenizer.decode(ids)) == ids


def test_no_three_paper_tokens_run_together():
    tokenizer = tokenizer_of("paper")
    size = len(tokenizer)
    ids = np.indices((size, size, size)).reshape(3, -1).T.ravel().tolist()
    assert tokenizer.encode(tokenizer.decode(ids)) == ids


@pytest.mark.parametrize("dialect", BY_NAME)
def test_plain_transformers_loads_the_tokenizer_beside_a_model(dialect, tmp_path):
    from transformers import AutoTokenizer, Qwen3Config

    Qwen3Config().save_pretrained(tmp_path)
    tokenizer_of(dialect).save_pretrained(tmp_path)
    loaded = AutoTokenizer.from_pretrained(tmp_path)
    ids = list(range(len(tokenizer_of(dialect))))
    assert dict(loaded(loaded.decode(ids))) == {"input_ids": ids, "attention_mask": [1] * len(ids)}
    assert loaded.bos_token == loaded.eos_token == loaded.pad_token == END_OF_TEXT


def test_only_numbers_have_features_and_a_piece_differs_by_its_flag():
    tokenizer = tokenizer_of("compact")
    features = token_features(tokenizer)
    row = {token: features[index] for token, index in tokenizer.get_vocab().items()}
    assert {token for token in row if row[token].any()} == {t for t in row if t[0].isdigit()}
    assert (row["52_"] - row["52"]).tolist() == [0] * (features.shape[1] - 1) + [1]
    assert len(np.unique(features, axis=0)) == 301


def test_the_divisor_features_of_two_numbers_multiply_to_the_log_of_their_gcd():
    tokenizer = tokenizer_of("compact")
    dividends, divisors = np.arange(1, 200), np.arange(1, 100)
    rows = divisor_features(tokenizer)[tokenizer.convert_tokens_to_ids([*map(str, dividends)])]
    expected = 0.8**2 * np.log(np.gcd.outer(dividends, divisors))
    np.testing.assert_allclose(rows @ rows[:99].T, expected, atol=1e-5)


def test_a_task_adds_divisor_features_only_when_asked():
    tokenizer = tokenizer_of("compact")
    waves, divisors = token_features(tokenizer), divisor_features(tokenizer)
    assert np.array_equal(CountdownTask("compact").token_features(tokenizer), waves)
    both = CountdownTask("compact", divisor_features=True).token_features(tokenizer)
    assert np.array_equal(both, np.hstack([waves, divisors]))
    assert np.array_equal(SearchTask("countdown").token_features(tokenizer), both)


def test_the_product_features_of_two_numbers_rotate_to_those_of_their_product():
    tokenizer = tokenizer_of("compact")
    real, imaginary = np.hsplit(product_features(tokenizer) / 0.8, 2)
    waves = {word: (real + 1j * imaginary)[i] for word, i in tokenizer.get_vocab().items()}
    for a, b in [(2, 3), (7, 19), (5, 12), (14, 14)]:
        np.testing.assert_allclose(waves[str(a)] * waves[str(b)], waves[str(a * b)], atol=1e-5)
    # 47 * 54 is `25_ 38`: the first piece has about its size, and the last its remainder.
    large = waves["47"] * waves["54"]
    np.testing.assert_allclose(large[:3], waves["25_"][:3], atol=0.1)
    np.testing.assert_allclose(large[4:], waves["38"][4:], atol=1e-5)
    both = CountdownTask("compact", product_features=True).token_features(tokenizer)
    assert np.array_equal(both, np.hstack([token_features(tokenizer), product_features(tokenizer)]))
