"""The copy leaves alone whatever a model and its arguments reach, in the caller's own thread."""

import io
import sqlite3
import threading
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import gbias
from gbias.models import copy_model
from tests.cases import Lambda, Shared, mlp
from tests.reference import assert_close, assert_same_training

G = gbias.groups.dihedral(4)
FEATURES, PASSES = [], 0


class Counter:
    def __init__(self):
        self.count = 0

    def __call__(self):
        self.count += 1
        return 1 + 10 / self.count


class Scaled(nn.Linear):
    """Divides by what `update` makes of its `state`."""

    def __init__(self, state, update):
        super().__init__(8, 2)
        self.state, self.update = state, update

    def forward(self, x):
        return super().forward(x) / self.update(self.state)


def by_nonlocal():
    count = 0

    def step():
        nonlocal count
        count += 1

    return Scaled((step, lambda: count), lambda pair: pair[0]() or pair[1]())


class ByGlobal(nn.Linear):
    def __init__(self):
        global PASSES
        super().__init__(8, 2)
        PASSES = 0

    def forward(self, x):
        global PASSES
        PASSES += 1
        return super().forward(x) / PASSES


STATEFUL = {
    "counter": lambda: Scaled(Counter(), Counter.__call__),
    "array": lambda: Scaled(np.ones(1), lambda a: float(np.add(a, 1, out=a)[0])),
    "tuple of tensors": lambda: Scaled((torch.ones(()),), lambda held: held[0].add_(1).item()),
    "nonlocal": by_nonlocal,
    "global": ByGlobal,
}


@pytest.mark.parametrize("kind", STATEFUL)
def test_state_that_forward_updates_changes_no_training(kind):
    assert len(assert_same_training(STATEFUL[kind], (4, 8), space=G).history) == 3


@pytest.mark.parametrize("kind", STATEFUL)
def test_every_pass_of_a_stateful_model_starts_from_its_present_state(kind):
    model, x = STATEFUL[kind](), torch.randn(6, 8)
    batches = gbias.analyze(model, iter(x.split(2)), G, output=0).norm
    error = gbias.invariance_error(model, x, torch.neg)
    weight = torch.autograd.grad(model(x.requires_grad_())[0, 0], x)[0][:1]
    assert_close(batches, gbias.spectrum(weight, G).norm(2).expand(6), 1e-5)
    assert error == pytest.approx(gbias.invariance_error(lambda x: x @ model.weight.T, x, torch.neg), 1e-4)


class Collecting(nn.Module):
    """Its hook fills a global list, which its forward reads."""

    def __init__(self):
        super().__init__()
        self.body = mlp()
        self.body[1].register_forward_hook(collect)

    def forward(self, x):
        FEATURES.clear()
        return self.body(x).sum(1) + FEATURES[0].square().sum(1)


def collect(module, args, result):
    FEATURES.append(result)


def test_a_hook_and_a_forward_that_share_a_global_list_share_its_copy():
    model, x = Collecting(), torch.randn(4, 8, requires_grad=True)
    expected = torch.autograd.grad(model(x).sum(), x)[0]
    (before,) = FEATURES
    assert_close(gbias.analyze(model, x, G).linearization, expected, 1e-6)
    assert [id(each) for each in FEATURES] == [id(before)]


def test_a_hooks_list_sees_only_the_training_passes():
    model, seen = mlp(), []
    model[1].register_forward_hook(lambda module, args, result: seen.append(module.training))
    with gbias.attach(model, G, every=1):
        model(torch.randn(4, 8))
    assert seen == [True]


@pytest.mark.slow
def test_a_cache_among_the_arguments_is_left_alone():
    from transformers import GPT2Config, GPT2LMHeadModel

    model, ids = (
        GPT2LMHeadModel(GPT2Config(vocab_size=50, n_embd=16, n_layer=1, n_head=2)).eval(),
        torch.randint(50, (24, 9)),
    )
    cache = model(ids[:, :5], use_cache=True).past_key_values
    options = {"layers": "transformer.h.0.mlp.c_fc", "output": lambda out: out.logits[:, -1, 3]}
    ranks = [
        gbias.survey(model, {"input_ids": ids[:, 5:]}, kwargs={"past_key_values": cache}, **options)
        .layers[options["layers"]]
        .effective_rank
        for _ in range(2)
    ]
    assert (cache.get_seq_length(), ranks[0]) == (5, ranks[1])


def test_a_write_through_numpy_reaches_no_weight_of_a_large_model():
    model = Scaled(None, lambda _: np.clip(held := model.weight.detach().numpy(), -0.01, 0.01, out=held).size)
    model.ballast, before = nn.Parameter(torch.empty(17_000_000)), model.weight.clone()
    gbias.analyze(model, torch.randn(4, 8), G, depth=1)
    assert torch.equal(model.weight, before)


def test_locks_connections_and_thread_local_values_are_the_callers():
    lock, database, local, threads = threading.RLock(), sqlite3.connect(":memory:"), threading.local(), Shared()
    database.execute("create table passes(size)")
    local.gain = 2

    def step(x):
        assert lock.acquire(timeout=1)
        lock.release()
        database.execute("insert into passes values(?)", (len(x),))
        threads.append(threading.active_count())
        return local.gain * x

    model = nn.Sequential(Lambda(step), nn.Linear(8, 1))
    with gbias.attach(model, G) as probe, lock:
        model(torch.randn(4, 8))
    assert_close(probe.history[0].norm, gbias.spectrum(2 * model[1].weight, G).norm(2).expand(4), 1e-6)
    assert set(threads) == {threading.active_count()}


def test_a_failing_logger_ends_no_training_where_warnings_are_errors(monkeypatch):
    model, shown = mlp(), []
    monkeypatch.setattr(warnings, "showwarning", lambda message, *place: shown.append(str(message)))
    with gbias.attach(model, G, every=1, log=lambda scalars: 1 / 0) as probe:
        for _ in range(3):
            model(torch.randn(4, 8))
    assert (len(probe.history), len(shown)) == (3, 1)
    assert "could not log" in shown[0]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_loader_with_persistent_workers_finishes_its_epoch():
    loader = DataLoader(TensorDataset(torch.randn(40, 8)), 10, num_workers=1, persistent_workers=True)
    sizes = [
        (len(x), index == 1 and len(gbias.analyze(mlp(), loader, G).norm)) for index, (x,) in enumerate(loader)
    ]
    assert sizes == [(10, False), (10, 40), (10, False), (10, False)]


def test_analyze_works_inside_a_backward_hook():
    model, x, found = mlp(), torch.randn(4, 8, requires_grad=True), []
    x.register_hook(lambda gradient: found.append(gbias.analyze(model, x, G).norm))
    model(x).sum().backward()
    assert torch.equal(found[0], gbias.analyze(model, x, G).norm)


def test_a_model_is_copied_once_for_all_the_batches_of_a_call():
    seen = Shared()
    model = mlp()
    model[0].register_forward_hook(lambda module, args, result: seen.append(module))
    gbias.analyze(model, DataLoader(torch.randn(12, 8), 3), G)
    assert len(seen) > 4
    assert len(set(map(id, seen)) - {id(model[0])}) == 1


def test_cudnn_is_off_around_a_recurrent_layer_and_on_again_afterwards():
    class Recurrent(nn.GRU):
        def forward(self, x):
            seen.append(torch.backends.cudnn.enabled)
            return super().forward(x)[0].sum((1, 2))

    seen = Shared()
    gbias.analyze(Recurrent(8, 3, batch_first=True), torch.randn(4, 2, 8), G, depth=2)
    assert (set(seen), torch.backends.cudnn.enabled) == ({False}, True)


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(1, 6), st.integers(1, 3)), min_size=1, max_size=5))
def test_tensors_overlap_in_the_copy_exactly_where_they_did(slices):
    memory, model = torch.arange(40.0), nn.Module()
    model.views = [memory[start::step][:size] for start, size, step in slices]
    copy = copy_model(model)
    for place in range(len(slices)):
        copy.views[place].add_(1)
        assert not any(map(torch.equal, model.views[place : place + 1], copy.views[place : place + 1]))
        model.views[place].add_(1)
        assert all(map(torch.equal, model.views, copy.views))


def test_a_slice_of_a_data_set_is_copied_without_the_rest():
    model = nn.Module()
    model.rows = torch.zeros(1000, 8)[10:12]
    assert copy_model(model).rows.untyped_storage().nbytes() == 64


def test_a_copy_is_trained_and_saved_on_its_own():
    model = nn.Sequential(
        nn.Linear(8, 8), Lambda(torch.tanh), torch.jit.script(nn.Linear(8, 8)), nn.Linear(8, 8)
    )
    model[3].weight = model[0].weight
    probe = gbias.attach(model, G, depth=3)
    copy = copy_model(model)
    probe.detach()
    assert not copy._forward_pre_hooks
    copy(torch.randn(4, 8)).sum().backward()
    assert copy[3].weight is copy[0].weight
    assert [each.grad is None for each in (*model.parameters(), *copy.parameters())] == [True] * 5 + [False] * 5
    torch.save(copy_model(Collecting()), file := io.BytesIO())
    assert b"gbias" not in file.getvalue()


def test_a_chain_that_is_too_long_to_copy_is_refused_in_words():
    model = mlp()
    for _ in range(500_000):  # From Python 3.14 on, only the size of the stack limits the depth.
        model.chain = [getattr(model, "chain", None)]
    with pytest.raises(ValueError, match="could not make one"):
        gbias.analyze(model, torch.randn(2, 8), G)


class Noting:
    def __call__(self, module, args, result):
        FEATURES.append(result)


class Registered(nn.Module):
    kinds = []  # noqa: RUF012

    def __init_subclass__(cls):
        Registered.kinds.append(cls)


class Tapped(Registered):
    def __init__(self):
        super().__init__()
        self.lift = nn.Linear(8, 4)

    def forward(self, x):
        FEATURES.append(self.lift(x).tanh())

    def encode(self, x):
        FEATURES.append(self.lift(x).tanh())

    @staticmethod
    def note(y):
        FEATURES.append(y)

    @property
    def store(self):
        return FEATURES


class Inheriting(Tapped):
    def forward(self, x):
        super().forward(x)


class Reading(nn.Module):
    """Some other code fills the global list that its forward reads."""

    def __init__(self, way):
        super().__init__()
        self.part, self.way, self.act = Inheriting(), way, nn.Tanh()
        self.act.register_forward_hook(Noting())

    def forward(self, x):
        self.way(self, x)
        return FEATURES[-1].square().sum(1)


@pytest.mark.parametrize(
    "way",
    [
        pytest.param(lambda net, x: net.act(net.part.lift(x)), id="a hook's __call__"),
        pytest.param(lambda net, x: net.part(x), id="super"),
        pytest.param(lambda net, x: net.part.encode(x), id="a child's method"),
        pytest.param(lambda net, x: net.part.note(net.part.lift(x).tanh()), id="a static method"),
        pytest.param(lambda net, x: net.part.store.append(net.part.lift(x).tanh()), id="a property"),
    ],
)
def test_all_the_methods_of_a_copy_share_its_globals(way):
    model, x = Reading(way), torch.randn(4, 8, requires_grad=True)
    FEATURES.clear()
    expected = torch.autograd.grad(model(x).sum(), x)[0]
    assert_close(gbias.analyze(model, x, G, depth=2).linearization, expected, 1e-6)
    assert len(FEATURES) == 1
    assert Registered.kinds == [Tapped, Inheriting]
    assert type(model.part) is Inheriting
