"""What the sampler has read, it does not read again."""

import pytest
from torch.testing import assert_close

from sos_lightning.models.fast import slots
from sos_lightning.models.fast.slots import SlotDecoder
from sos_lightning.rollout import Sampling, play, sample
from sos_lightning.tasks import Sequel
from tests import toys
from tests.models.test_paths import wide

PATHS = [("llama", "float32"), ("gpt2", "float32"), ("qwen3", "transformers")]


class Growing(toys.WriteA):
    """Five turns, after each of which the model is told a few tokens."""

    contexts_grow = True

    def follow(self, episodes, tokenizer):
        return [
            Sequel(last.context + last.response + [9] * (1 + one.row["id"] % 3))
            if len(one.segments) < 5
            else Sequel()
            for one in episodes
            for last in one.segments[-1:]
        ]


@pytest.fixture
def counted(monkeypatch):
    """The number of tokens in each pass through a policy's blocks, on either path."""
    counts, run = [], SlotDecoder._run
    monkeypatch.setattr(
        SlotDecoder,
        "_run",
        lambda self, ids, *rest: counts.append(len(ids)) or run(self, ids, *rest),
    )

    def watch(policy, execution):
        if execution == "transformers":
            embedding = policy.model.get_input_embeddings()
            embedding.register_forward_pre_hook(lambda _, given: counts.append(given[0].numel()))
        return counts

    return watch


def played(policy, grows, count=7, chunk_size=4):
    task = Growing()
    task.contexts_grow = grows
    sampling = Sampling(max_new_tokens=6, chunk_size=chunk_size)
    return play(policy, task, task.rows("", "train")[:count], sampling, range(count))


@pytest.mark.parametrize(("architecture", "execution"), PATHS)
def test_a_kept_cache_changes_no_token_and_no_log_probability(architecture, execution):
    policy = wide(architecture, execution)
    kept, read_again = (played(policy, grows).samples for grows in (True, False))
    assert kept.responses == read_again.responses
    tolerance = 1e-4 if execution == "transformers" else 0
    assert_close(kept.logprobs, read_again.logprobs, atol=tolerance, rtol=0)


@pytest.mark.parametrize("architecture", ["gpt_neo", "gemma2"])
def test_nor_does_it_with_a_sliding_window(architecture):
    policy = toys.policy(architecture)
    kept, read_again = (played(policy, grows).samples for grows in (True, False))
    assert kept.responses == read_again.responses
    assert_close(kept.logprobs, read_again.logprobs, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("architecture", "execution"), PATHS)
def test_each_token_of_five_turns_is_read_once(architecture, execution, counted):
    policy = wide(architecture, execution)
    counts = counted(policy, execution)
    (episode,) = played(policy, grows=True, count=1).each
    (whole,) = episode.sequences()
    assert len(episode.segments) == 5
    assert sum(counts) == len(whole.prompt) + len(whole.response) - 1


@pytest.mark.parametrize(("architecture", "execution"), PATHS)
def test_a_long_start_that_all_prompts_share_is_read_once(architecture, execution, counted):
    policy, one = wide(architecture, execution), Sampling(max_new_tokens=1)
    prompts = [[3, 4, 5, 6] * 10 + [last, 7] for last in range(3, 11)]
    alone = [sample(policy, [prompt], one, [0]).logprobs[0] for prompt in prompts]
    counts = counted(policy, execution)
    counts.clear()
    together = sample(policy, prompts, one, [0] * 8)
    assert sum(counts) == 40 + 8 * 2
    assert_close(list(together.logprobs), alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize("chunk_size", [5, 12])
def test_rows_that_have_written_the_same_are_run_once_and_draw_as_they_would_alone(
    chunk_size, counted
):
    policy, prompts = wide("llama", "float32"), [[3, 4, 5]] * 6 + [[3, 6]] * 6
    sampling = Sampling(temperature=0.05, max_new_tokens=8, chunk_size=chunk_size)
    alone = [sample(policy, [prompt], sampling, [seed]) for seed, prompt in enumerate(prompts)]
    counts = counted(policy, "float32")
    counts.clear()
    together = sample(policy, prompts, sampling, range(12))
    assert together.responses == [one.responses[0] for one in alone]
    for row, one in zip(together.logprobs, alone, strict=True):
        assert row[: one.logprobs.shape[1]].equal(one.logprobs[0])
    written = zip(prompts, together.responses, strict=True)
    fed = [(*prompt, *own[:end]) for prompt, own in written for end in range(1, len(own))]
    assert 2 * 7 < len({*fed}) < len(fed)  # some part, and not all at once
    if chunk_size == 12:
        assert sum(counts) == 3 + 2 + len({*fed})


def test_weights_are_laid_out_once_for_all_turns_and_anew_for_the_next_round(monkeypatch):
    policy, laid, lay_out = wide("llama", "float32"), [], slots.Vocabulary
    monkeypatch.setattr(slots, "Vocabulary", lambda *given: laid.append(1) or lay_out(*given))
    before = played(policy, grows=True).samples
    assert len(laid) == 1
    policy.model.model.layers[0].mlp.down_proj.weight.data.mul_(50)
    assert not played(policy, grows=True).samples.logprobs[:, 0].equal(before.logprobs[:, 0])
