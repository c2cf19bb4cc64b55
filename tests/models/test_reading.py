import pytest
import torch
from torch.testing import assert_close

from sos_lightning.errors import UserError
from sos_lightning.models import output_layer
from sos_lightning.models.packing import micro_batches, pack
from sos_lightning.models.reference import Reference
from tests import toys

PROMPTS = toys.prompts()
RESPONSES = [[(row + k) % 12 for k in range(1 + row * 5 % 17)] for row in range(len(PROMPTS))]


def plain_log_distribution(model, prompt, response, temperature=1.0):
    logits = model(torch.tensor([prompt + response])).logits[0, len(prompt) - 1 : -1]
    return (logits / temperature).log_softmax(dim=1)


def gradients(policy):
    reading = policy.read(PROMPTS, RESPONSES)
    policy.zero_grad()
    (reading.logprobs() + reading.entropy() + policy.values(reading)).sum().backward()
    return [weight.grad for weight in policy.parameters()]


@pytest.mark.parametrize("architecture", toys.CONFIGS)
@pytest.mark.parametrize("critic", ["head", "network"])
def test_a_sequence_reads_the_same_in_a_batch_as_alone_in_transformers(architecture, critic):
    policy = toys.policy(architecture, critic)
    reading = policy.read(PROMPTS, RESPONSES)
    logprobs, entropy, values = reading.logprobs(0.7), reading.entropy(0.7), policy.values(reading)
    for row, (prompt, response) in enumerate(zip(PROMPTS, RESPONSES, strict=True)):
        plain, end = plain_log_distribution(policy.model, prompt, response, 0.7), len(response)
        assert_close(logprobs[row, :end], plain[range(end), response])
        assert_close(entropy[row, :end], torch.distributions.Categorical(logits=plain).entropy())
        alone = policy.values(policy.read([prompt], [response]))[0]
        assert_close(values[row, :end], alone, atol=1e-4, rtol=1e-4)
        assert not logprobs[row, end:].any()


def test_short_sequences_share_rows():
    responses = [[1] * 14, [1] * 6, [1] * 6]
    packed = pack([[2, 3, 4]] * 3, responses, True, 16, torch.device("cpu"))
    assert packed.position_ids.tolist() == [list(range(16)), [*range(8), *range(8)]]


def test_micro_batches_hold_each_row_once_within_the_limit():
    groups = micro_batches(PROMPTS, RESPONSES, 30)
    assert sorted(row for group in groups for row in group) == list(range(len(PROMPTS)))
    sizes = [sum(len(PROMPTS[row] + RESPONSES[row]) for row in group) for group in groups]
    assert max(sizes) <= 30


def test_kl_is_the_exact_divergence():
    ours, theirs = toys.policy("gpt2"), toys.policy("llama")
    pair = PROMPTS[5:6], RESPONSES[5:6]
    p, q = (plain_log_distribution(x.model, PROMPTS[5], RESPONSES[5]) for x in (ours, theirs))
    expected = torch.nn.functional.kl_div(q, p, log_target=True, reduction="none").sum(dim=1)
    assert_close(ours.read(*pair).kl(theirs.read(*pair))[0], expected)


@pytest.mark.parametrize("frozen", [False, True])
def test_chunking_the_output_layer_changes_no_gradient(monkeypatch, frozen):
    whole = gradients(toys.policy(freeze_embeddings=frozen))
    monkeypatch.setattr(output_layer, "CHUNK_ELEMENTS", 100)
    assert_close(gradients(toys.policy(freeze_embeddings=frozen)), whole, atol=1e-3, rtol=1e-4)


def test_no_tokens_by_vocabulary_tensor_is_kept_for_the_backward_pass(monkeypatch):
    monkeypatch.setitem(toys.CONFIGS, "gpt2", toys.CONFIGS["gpt2"] | {"vocab_size": 5000})
    policy = toys.policy()

    def kept_logits():
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
            reading = policy.read(PROMPTS, RESPONSES)
            reading.logprobs(), reading.entropy()
        return [x for x in kept if x.shape[-1:] == (5000,) and x.shape[0] != 32]

    assert kept_logits()  # when they fit in one chunk, they are kept
    monkeypatch.setattr(output_layer, "CHUNK_ELEMENTS", 8 * 5000)
    assert not kept_logits()


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_gradient_checkpointing_changes_no_gradient(architecture):
    results = []
    for checkpointing in (False, True):
        policy = toys.policy(architecture, gradient_checkpointing=checkpointing).train()
        policy.disable_dropout()
        assert policy.model.is_activation_checkpointing == checkpointing
        results.append(gradients(policy))
    assert_close(*results)


@pytest.mark.parametrize("options", [{"top_blocks": 1}, {"lora": {"r": 2}}])
def test_the_reference_shares_exactly_the_frozen_weights(options):
    model = toys.policy(**options).model
    pairs = list(zip(model.parameters(), Reference(model).parameters(), strict=True))
    assert {weight.requires_grad for weight, _ in pairs} == {True, False}
    for weight, copy in pairs:
        assert (weight.data_ptr() == copy.data_ptr()) != weight.requires_grad
        assert not copy.requires_grad


def test_a_reference_with_a_device_of_its_own_stays_there():
    parent = torch.nn.ModuleList([Reference(toys.policy().model, "cpu"), torch.nn.Linear(1, 1)])
    parent.to("meta")
    assert parent[1].weight.is_meta
    assert parent[0].model.device.type == "cpu"


def test_a_model_that_rescales_its_logits_in_an_unknown_way_is_refused(monkeypatch):
    monkeypatch.setattr(
        "sos_lightning.models.checks.logits", lambda model, hidden: hidden[..., :12]
    )
    with pytest.raises(UserError, match="changes its logits"):
        toys.policy()


def test_rows_are_not_shared_under_an_attention_that_takes_no_mask():
    from transformers import AttentionInterface
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    AttentionInterface.register("unmasked", sdpa_attention_forward)  # causal, like flash attention
    masked, unmasked = (toys.policy("llama", attention=name) for name in ("sdpa", "unmasked"))
    assert_close(*(x.read(PROMPTS, RESPONSES).logprobs() for x in (masked, unmasked)))


def test_dropout_that_is_read_from_the_config_is_disabled_too(monkeypatch):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    monkeypatch.setitem(toys.CONFIGS, "falcon", sizes | {"hidden_dropout": 0.5})
    policy = toys.policy("falcon").train()
    policy.disable_dropout()
    assert_close(*(policy.read(PROMPTS, RESPONSES).logprobs() for _ in range(2)))
