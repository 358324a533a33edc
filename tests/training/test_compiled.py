import copy
import pickle

import pytest
import torch
from torch import nn

import gbias
from gbias import groups
from tests.cases import mlp

SQUARE = groups.dihedral(4)


class Wrapper(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.rest = nn.Linear(8, 8), mlp()

    def forward(self, x):
        return self.rest(self.first(x))


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.mark.slow
@pytest.mark.parametrize("fullgraph", [False, True])
def test_code_that_is_already_compiled_keeps_its_depth(fullgraph):
    block, x = Wrapper(), torch.randn(4, 8)
    expected = gbias.analyze(block, x, SQUARE)
    model = nn.Sequential(torch.compile(block, backend="aot_eager", fullgraph=fullgraph)).eval()
    model(x.clone().requires_grad_() * 1)
    result = gbias.analyze(model, x, SQUARE)
    assert result.depth == 3
    assert torch.equal(result.norm, expected.norm)


@pytest.mark.parametrize(("fullgraph", "to_wrapper"), [(False, False), (False, True), (True, True)])
def test_a_compiled_model_is_recorded(fullgraph, to_wrapper):
    model, x = Wrapper(), torch.randn(4, 8)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=fullgraph)
    with gbias.attach(compiled if to_wrapper else model, SQUARE, every=2) as probe:
        for _ in range(5):
            compiled(x).sum().backward()
    assert [record.step for record in probe.history] == [0, 2, 4]
    assert torch.equal(probe.history[-1].norm, gbias.analyze(model, x, SQUARE).norm)


def test_inside_a_full_graph_the_probe_warns_at_once_and_training_goes_on():
    model, x = Wrapper(), torch.randn(4, 8)
    expected, compiled = model(x), torch.compile(model, backend="aot_eager", fullgraph=True)
    with gbias.attach(model, SQUARE), pytest.warns(gbias.GbiasWarning, match="module that torch.compile"):
        assert torch.equal(compiled(x), expected)


@pytest.mark.skipif(torch.__version__ < "2.9", reason="torch has no such switch")
def test_where_a_graph_break_is_an_error_the_probe_warns_and_training_goes_on():
    model, x = Wrapper(), torch.randn(4, 8)

    @torch.compile(backend="eager")
    def step(x):
        with torch._dynamo.error_on_graph_break(True):
            return model(x).sum()

    expected = model(x).sum()
    with gbias.attach(model, SQUARE, every=1), pytest.warns(gbias.GbiasWarning, match="may not break"):
        assert torch.equal(step(x), expected)


TRACERS = {
    "script a copy": lambda model, x: torch.jit.script(copy.deepcopy(model)),
    "script a loaded copy": lambda model, x: torch.jit.script(pickle.loads(pickle.dumps(model))),
    "export": lambda model, x: torch.export.export(model, (x,), strict=False).module(),
    "export strictly": lambda model, x: torch.export.export(model, (x,), strict=True).module(),
    "trace": lambda model, x: torch.jit.trace(model, x),
    "fx": lambda model, x: torch.fx.symbolic_trace(nn.Sequential(model)),
}


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_watched_model_is_scripted_exported_and_traced(tracer):
    if tracer == "export strictly" and torch.__version__ < "2.7":
        pytest.skip("This torch exports no model that has a pre-hook in that way.")
    model, x = Wrapper(), torch.randn(4, 8)
    with gbias.attach(model, SQUARE, every=1) as probe, gbias.attach(model, SQUARE, every=2):
        made = TRACERS[tracer](model, x)
        assert torch.equal(made(x), model(x))
    assert probe.step == len(probe.history) == 1


def test_inside_a_transform_the_probe_warns_and_the_result_stands():
    model, x = Wrapper(), torch.randn(4, 2, 8)
    expected = torch.vmap(model)(x)
    with gbias.attach(model, SQUARE), pytest.warns(gbias.GbiasWarning, match="torch.func"):
        assert torch.equal(torch.vmap(model)(x), expected)
