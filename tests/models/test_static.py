"""The static path is held to transformers' own code. On a CPU, `Tape` is the CUDA graph."""

import logging
import pickle
from unittest.mock import MagicMock

import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch._dynamo.testing import CompileCounter
from torch.testing import assert_close

from sos_lightning.errors import UserError
from sos_lightning.models.fast import StaticPath, attention, cache, path_of, replay, static
from sos_lightning.rollout import Sampling, sample
from sos_lightning.training import ReferenceSwap, RolloutDataModule
from tests import toys
from tests.devices import DEVICES, ELSEWHERE, NEEDS_GPU, SecondDevice, Tape
from tests.models.test_paths import assert_same
from tests.rollout.test_pasts import played

PROMPTS = toys.prompts(12)
RESPONSES = [[(row + k * k) % 12 for k in range(1 + row * 5 % 17)] for row in range(12)]
SEEDS = range(len(PROMPTS))
LORA = {"r": 2, "init_lora_weights": False}


@pytest.fixture(autouse=True)
def _taped(monkeypatch):
    def choose(step, function, device, compiled):
        return (Tape if device.type == "cpu" else replay.Replay)(step, function, device, compiled)

    monkeypatch.setattr(static, "Replay", choose)


def both(architecture, device="cpu", **options):
    """Ours on the device, and transformers' on the CPU."""
    ours = toys.policy(architecture, execution="static" if device == "cpu" else "auto", **options)
    assert type(path_of(ours.to(device).model.base_model)) is StaticPath
    return ours, toys.policy(architecture, execution="transformers", **options)


def decoder_of(policy):
    return static.DECODERS[policy.model][1]


def assert_same_samples(ours, theirs, tolerance=1e-3):
    assert (ours.responses, ours.ended) == (theirs.responses, theirs.ended)
    for name in ("logprobs", "values", "entropy"):
        assert_close(getattr(ours, name).cpu(), getattr(theirs, name), atol=tolerance, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("architecture", toys.CONFIGS)
def test_it_draws_what_the_plain_sampler_draws(architecture, device):
    policies = both(architecture, device)
    for sampling, stop_strings in [
        (Sampling(0.7, chunk_size=5), ["b c", "d e"]),
        (Sampling(0, chunk_size=5), []),
        (Sampling(top_k=6, top_p=0.9, max_new_tokens=17, chunk_size=7), []),
    ]:
        assert_same_samples(
            *(sample(one, PROMPTS, sampling, SEEDS, stop_strings) for one in policies)
        )
    assert device == "cpu" or decoder_of(policies[0]).replay.captured


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("rounded", [False, True])
@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("gpt2", {"lora": LORA}),
        ("gpt_neo", {"gradient_checkpointing": True}),
        ("qwen3", {"gradient_checkpointing": True, "critic": "network"}),
        ("gemma2", {}),
    ],
)
def test_an_update_has_no_padding_and_the_same_gradients(architecture, options, rounded, device):
    found = []
    for policy in both(architecture, device, **options):
        policy.train().disable_dropout()
        with torch.autocast(device, torch.bfloat16, rounded and not found):
            reading = policy.read(PROMPTS, RESPONSES)
            outputs = reading.logprobs(0.7), policy.values(reading) / 10
        sum(output.sum() for output in outputs).backward()
        gradients = [one.grad for one in policy.parameters() if one.requires_grad]
        found.append([tensor.cpu() for tensor in (*outputs, *gradients)])
        if len(found) == 1:
            assert reading.packed.input_ids.numel() == sum(map(len, PROMPTS + RESPONSES)) - 12
    assert_same(*found, 0.15 if rounded else 1e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("options", [{}, {"lora": LORA}, {"lora": LORA, "dtype": "bfloat16"}])
def test_new_weights_are_cast_once_to_where_the_same_graph_reads_them(options, device):
    policy, _ = both("qwen3", device, **options)
    trained = [weight for weight in policy.parameters() if weight.requires_grad]
    optimizer, replays = torch.optim.Adam(trained, lr=0.1, fused=True), set()
    for _ in range(2):
        with torch.autocast(device, torch.bfloat16):
            drawn = sample(policy, PROMPTS, Sampling(chunk_size=6), SEEDS)
            twin = decoder_of(policy).twin
            versions = [cast._version for cast in twin.casts]
            with torch.inference_mode():  # as in a validation
                sample(policy, PROMPTS[:3], Sampling(0, max_new_tokens=2), SEEDS)
            assert [cast._version for cast in twin.casts] == versions
            assert {cast.dtype for cast in twin.casts} == {torch.bfloat16}
            logprobs = policy.read(PROMPTS, drawn.responses).logprobs()
        assert (drawn.logprobs - logprobs).abs().mean() < 0.01
        logprobs.sum().backward()
        optimizer.step()
        replays.add(decoder_of(policy).replay)
    assert len(replays) == 1


@pytest.fixture
def read(monkeypatch):
    """The number of tokens in each pass over prompts."""
    counts, run = [], cache.run
    monkeypatch.setattr(cache, "run", lambda n, ids, *a: counts.append(len(ids)) or run(n, ids, *a))
    return counts


@pytest.mark.parametrize("device", DEVICES)
def test_a_turn_reads_only_what_is_new(device, read):
    ours, theirs = both("gpt_neo", device)
    assert_same_samples(played(ours, grows=True).samples, played(theirs, grows=False).samples)
    read.clear()
    replayed = decoder_of(ours).replay
    (episode,) = played(ours, grows=True, count=1).each
    assert read[1:] == [2] * (len(episode.segments) - 1)  # its last token, and what it was told
    assert len(read) > 2
    assert decoder_of(ours).replay is replayed


def test_slots_are_kept_full_a_shared_prompt_is_read_once_and_the_host_seldom_looks(
    read, monkeypatch
):
    policy, looks = toys.policy("llama", execution="static", context=200), []
    torch.nn.init.zeros_(policy.model.lm_head.weight)
    advance = static.StaticDecoder.advance
    spy = lambda self, uniforms: looks.append(uniforms) or advance(self, uniforms)  # noqa: E731
    monkeypatch.setattr(static.StaticDecoder, "advance", spy)
    start = [3, 4, 5, 6] * 10
    prompts = [[*start, last] for last in (7, 8) for _ in range(4)]
    sample(policy, prompts, Sampling(max_new_tokens=1), SEEDS)
    assert read[-2:] == [40, 2]

    looks.clear()
    responses = sample(policy, [[1]] * 40, Sampling(chunk_size=8), range(40)).responses
    assert {len(uniforms) for uniforms in looks} == {static.STEPS}
    needed = sum(-(-len(response) // static.STEPS) for response in responses)
    assert sum(uniforms[0].astype(bool).sum() for uniforms in looks) == needed
    assert all(uniforms.all() for uniforms in looks[:5])


def test_a_cache_that_would_not_fit_has_fewer_slots(monkeypatch):
    ours, theirs = both("llama")
    token = 2 * 2 * 2 * 8 * 4  # layers, keys and values, heads, size, bytes
    monkeypatch.setattr(static, "cache_bytes", lambda _: 3 * toys.CONTEXT * token)
    with pytest.warns(UserWarning, match="room for 3 responses of 24 tokens"):
        assert_same_samples(*(sample(one, PROMPTS, Sampling(), SEEDS) for one in (ours, theirs)))
    assert decoder_of(ours).cache.states.nbytes == 3 * toys.CONTEXT * token


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "options"),
    [("gpt_neo", {"gradient_checkpointing": True}), ("qwen3", {"lora": LORA})],
)
def test_a_step_compiles_whole_and_once_whatever_the_lengths(architecture, options, monkeypatch):
    monkeypatch.setattr(static, "Replay", replay.Replay)
    (ours, theirs), counter = both(architecture, **options), CompileCounter()
    torch.compiler.reset()
    with torch.compiler.set_stance(force_backend=counter):
        for count, temperature, most in [(12, 1, 2), (3, 0, 9), (11, 0.5, None)]:
            sampling = Sampling(temperature, max_new_tokens=most, chunk_size=8)
            with torch.inference_mode(not temperature):
                drawn = [sample(one, PROMPTS[:count], sampling, SEEDS) for one in (ours, theirs)]
            assert_same_samples(*drawn)
            assert decoder_of(ours).replay.compiled
    assert counter.frame_count == 1


@pytest.mark.parametrize("device", DEVICES[1:])
def test_the_compiled_graph_draws_what_the_plain_sampler_draws(device):
    policies = both("qwen3", device)
    for sampling in Sampling(chunk_size=8, max_new_tokens=3), Sampling(0, chunk_size=8):
        assert_same_samples(*(sample(one, PROMPTS, sampling, SEEDS) for one in policies))
        assert decoder_of(policies[0]).replay.compiled
        assert decoder_of(policies[0]).replay.captured


@pytest.mark.parametrize("waits", [False, True])
def test_a_step_is_captured_only_after_it_has_run_without_waiting_for_the_host(waits, monkeypatch):
    cuda, modes = MagicMock(**{"get_sync_debug_mode.return_value": 0}), [0]
    cuda.set_sync_debug_mode = modes.append
    monkeypatch.setattr(torch, "cuda", cuda)
    monkeypatch.setattr(replay.gc, "collect", lambda: None)

    def step(_):
        cuda.step()
        if waits and modes[-1] == "error":
            raise RuntimeError("called a synchronizing CUDA operation")

    made = replay.Replay(step, None, torch.device("cuda"), compiled=False)
    made.run()
    calls = [
        name for name, *_ in cuda.mock_calls if name in ("step", "graph", "CUDAGraph().replay")
    ]
    assert calls[2:] == (["step"] if waits else ["graph", "step", "CUDAGraph().replay"])
    assert (made.captured, modes[-1]) == (not waits, 0)


def test_without_a_compiler_the_step_runs_as_it_is_and_says_so(monkeypatch, caplog):
    def broken(*_):
        raise RuntimeError("no triton")

    monkeypatch.setattr(static, "Replay", replay.Replay)
    monkeypatch.setattr(torch, "compile", lambda *_, **__: broken)
    with caplog.at_level(logging.WARNING):
        assert_same_samples(*(sample(one, PROMPTS, Sampling(), SEEDS) for one in both("gpt2")))
    assert "not compiled: no triton" in caplog.text


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=NEEDS_GPU)])
@pytest.mark.parametrize("window", [None, 50])
@pytest.mark.parametrize(
    ("kernel", "dtype"), [(attention._flash, torch.bfloat16), (attention._efficient, torch.float32)]
)
@pytest.mark.parametrize(
    ("queries", "keys", "gap"),
    [([300, 1, 77], [300, 1, 77], 0), ([3, 140], [700, 140], 1000), ([1] * 3, [1, 999, 130], 1000)],
)
def test_torchs_gpu_kernels_are_asked_for_the_definition(
    queries, keys, gap, kernel, dtype, window, device
):
    """Without a GPU, torch can check only the calls' signatures and shapes."""
    torch.manual_seed(0)
    tables = [[0, *queries], [0, *([gap] * len(keys) if gap else keys)]]
    starts = [torch.tensor(table).cumsum(0).int() for table in tables]
    shapes = (sum(queries), 6, 64), *[(int(starts[1][-1]), 2, 64)] * 2
    given = [torch.randn(shape).to(dtype) for shape in shapes]
    # The second kernel's backward pass has no window, and cannot run on `meta`.
    trains = not gap and (kernel is attention._flash or not (window or device == "meta"))
    found = []
    for attend, place, kind in (kernel, device, dtype), (attention._one_by_one, "cpu", torch.float):
        counts = torch.tensor(keys, dtype=torch.int32, device=place) if gap else None
        placed = (one.to(place) for one in starts)
        spans = attention.Sequences(*placed, max(queries), gap or max(keys), counts)
        inputs = [one.to(place, kind, copy=True).requires_grad_(trains) for one in given]
        result = attend(spans, *inputs, 0.2, window, 0.0)
        found.append([result, *(torch.autograd.grad(result.sin().sum(), inputs) if trains else ())])
    assert [one.shape for one in found[0]] == [one.shape for one in found[1]]
    if device != "meta":
        assert_same([one.float().cpu() for one in found[0]], found[1], 0.03)


@pytest.mark.parametrize(
    ("architecture", "config", "reason"),
    [
        ("gemma2", {"attn_logit_softcapping": 5.0}, "softcap"),
        ("rwkv", {"hidden_size": 16, "num_hidden_layers": 2}, "another attention"),
    ],
)
def test_what_it_cannot_run_is_refused_by_name(architecture, config, reason, monkeypatch):
    monkeypatch.setitem(toys.CONFIGS, architecture, toys.CONFIGS.get(architecture, {}) | config)
    with pytest.raises(UserError, match=f"execution is static, but .*{reason}"):
        toys.policy(architecture, execution="static")


def test_a_wrong_kernel_is_noticed_and_the_model_is_left_as_it_was(monkeypatch):
    policy, right = toys.policy("llama", execution="transformers"), attention._one_by_one
    monkeypatch.setattr(attention, "_one_by_one", lambda *given: right(*given).roll(1, 0))
    policy.model.base_model.execution = "static"
    assert "does not give its output" in str(path_of(policy.model.base_model))
    assert policy.model.config._attn_implementation == "sdpa"


@pytest.mark.parametrize("architecture", ["gpt_neo", "gemma2"])
def test_the_model_still_pickles_generates_and_takes_hooks(architecture):
    ours, theirs = both(architecture)
    sample(ours, PROMPTS, Sampling(max_new_tokens=2), SEEDS)
    policies, ids = (pickle.loads(pickle.dumps(ours)), theirs), torch.tensor([[0, 3, 4], [5, 6, 7]])
    options = {"attention_mask": ids > 0, "max_length": 12, "pad_token_id": 0}
    assert torch.equal(*(one.model.generate(ids, **options) for one in policies))
    for policy in policies:
        *_, last = policy.model.base_model.modules()
        last.register_forward_hook(lambda *_: None)
    assert "hooked" in str(path_of(policies[0].model.base_model))
    assert_same_samples(*(sample(one, PROMPTS, Sampling(), SEEDS) for one in policies))


def test_a_hook_on_the_embeddings_reaches_the_sampler():
    policies, sampling = both("llama", gradient_checkpointing=True), Sampling(max_new_tokens=2)
    for policy in policies:
        sample(policy, PROMPTS, sampling, SEEDS)
        policy.model.get_input_embeddings().register_forward_hook(lambda _, __, rows: rows + 0.1)
    assert_same_samples(*(sample(one, PROMPTS, sampling, SEEDS) for one in policies))


@pytest.mark.slow
@pytest.mark.parametrize("reference_device", [None, "cpu"])
def test_a_round_with_its_validation_swap_and_checkpoint_mixes_no_devices(
    reference_device, tmp_path, monkeypatch
):
    monkeypatch.setattr(static, "Replay", replay.Replay)
    sampling = Sampling(max_new_tokens=3, chunk_size=4)
    callbacks = [ReferenceSwap(every_n_rounds=1), ModelCheckpoint(tmp_path, "saved")]
    options = {"sampling": sampling, "validation_sampling": sampling, "credit": "step"}
    module = toys.rl_module(
        toys.spec("llama", execution="static"), reference_device=reference_device, **options
    )
    with SecondDevice() as device:
        with pytest.raises(AssertionError, match="from the host"):
            torch.ones(2, device=ELSEWHERE) + torch.ones(2)
        toys.fit(
            module,
            RolloutDataModule(source="toy", rollouts=4, batch_size=4, evaluation_size=4),
            callbacks=callbacks,
            enable_checkpointing=True,
            accelerator="auto",
            strategy=SingleDeviceStrategy(ELSEWHERE),
            precision="bf16-mixed",
        )
        assert device.holds(decoder_of(module.policy).cache.states)
    assert device.operations > 1000
    assert module.carried.swaps
    assert (tmp_path / "saved.ckpt").is_file()
