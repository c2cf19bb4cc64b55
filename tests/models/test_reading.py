import pytest
import torch
from torch.testing import assert_close
from transformers.pytorch_utils import Conv1D

from sos_lightning.errors import UserError
from sos_lightning.models import fused, kernels, output_layer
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


def test_fast_kernels_leave_gpt2s_output_as_it_was():
    model, ids = toys.policy("gpt2").model, torch.tensor(RESPONSES[3:4])
    plain = type(model)(model.config).eval()
    plain.load_state_dict(model.state_dict())
    assert type(model.transformer.h[0].mlp.act) is not type(plain.transformer.h[0].mlp.act)
    assert_close(model(ids).logits, plain(ids).logits)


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
        assert policy.model.is_gradient_checkpointing == checkpointing
        results.append(gradients(policy))
    assert_close(*results)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")
@pytest.mark.parametrize("make", [torch.nn.Linear, Conv1D])
@pytest.mark.parametrize("rows", [9, 64, 201])
def test_onednn_layers_give_torchs_outputs_and_gradients(make, rows, monkeypatch):
    monkeypatch.setattr(kernels, "FEWEST_WEIGHTS", 0)
    results = []
    for swapped in (False, True):
        torch.manual_seed(0)
        layer = make(24, 40)
        inputs = torch.randn(1, rows, 40 if make is Conv1D else 24, requires_grad=True)
        if swapped:
            kernels.use_onednn(layer)
            assert type(layer) is not make
        outputs = layer(inputs)
        outputs.square().sum().backward()
        results.append([outputs, inputs.grad, layer.weight.grad, layer.bias.grad])
    assert_close(*results, atol=1e-4, rtol=1e-4)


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
        "sos_lightning.models.building.logits", lambda model, hidden: hidden[..., :12]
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


def test_the_fused_pass_gives_transformers_outputs_and_gradients(monkeypatch):
    policy = toys.policy("qwen3")
    for weight in policy.parameters():
        if weight.ndim == 1:
            torch.nn.init.normal_(weight, 1, 0.3)  # gains of 1 would hide a wrong fold
    assert fused.can_fuse(policy.model.base_model)
    ours = policy.read(PROMPTS, RESPONSES).logprobs(), gradients(policy)
    monkeypatch.setattr(fused, "WIDEST", 0)
    theirs = policy.read(PROMPTS, RESPONSES).logprobs(), gradients(policy)
    assert_close(ours[0], theirs[0])
    for mine, expected in zip(ours[1], theirs[1], strict=True):
        assert (mine - expected).norm() <= 1e-4 * expected.norm()


@pytest.mark.parametrize(
    "options", [{"lora": {"r": 2}}, {"attention": "eager"}, {"dtype": "bfloat16"}]
)
def test_what_the_fused_pass_does_not_cover_goes_through_transformers(options):
    assert not fused.can_fuse(toys.policy("qwen3", **options).model.base_model)
    assert not fused.can_fuse(toys.policy("qwen3").train().model.base_model)  # it has dropout
