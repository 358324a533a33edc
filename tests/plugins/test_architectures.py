"""Real transformers, MACE and SevenNet, as the manual calls them."""

import os

import numpy as np
import pytest
import torch
from ase.build import bulk, molecule
from e3nn import o3
from e3nn.util import jit
from torch import nn

import gbias
from gbias import spaces
from tests.reference import assert_close

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _environment(monkeypatch):
    """Importing MACE changes how torch.load works, through a variable."""
    monkeypatch.setattr(os, "environ", os.environ.copy())


@pytest.mark.parametrize("batch_first", [True, False])
def test_attention_is_two_layers(batch_first):
    encoder = nn.TransformerEncoder(
        nn.TransformerEncoderLayer(8, 2, 16, batch_first=batch_first), 3, enable_nested_tensor=False
    )
    axes = (0, 1) if batch_first else (1, 0)
    result = gbias.analyze(
        lambda x: encoder(x.permute(*axes, 2)).permute(*axes, 2)[:, 0, 0], torch.randn(2, 5, 8), "C8"
    )
    assert result.depth == 3 * 4


def test_the_depth_of_transformers_models_is_read():
    import transformers

    small = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 8}
    vit = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=8, patch_size=4, **small))
    assert gbias.analyze(vit, {"pixel_values": torch.randn(2, 3, 8, 8)}, "p4m").depth == 1 + 2 * 4 + 1
    words = [
        transformers.GPT2Model(transformers.GPT2Config(n_embd=8, n_layer=2, n_head=2, vocab_size=4)),
        transformers.LlamaModel(transformers.LlamaConfig(vocab_size=4, **small)),
    ]
    for model in words:
        inputs = {"inputs_embeds": torch.randn(2, 3, 8)}
        assert gbias.analyze(model, inputs, "C8", output=lambda out: out[0][:, -1, 0]).depth == 2 * 4


@pytest.fixture(scope="module")
def dinov2():
    import transformers

    return transformers.AutoModel.from_pretrained("facebook/dinov2-small")


def test_dinov2s_tokens_are_never_read_as_an_image(dinov2):
    x, block = nn.functional.interpolate(torch.randn(2, 3, 7, 7), 56, mode="bicubic"), "encoder.layer.0"
    options = {"output": lambda out: out.pooler_output[:, 0]}
    for group in ("D4", "D2"):
        with pytest.raises(ValueError, match=rf'spaces\.tokens\("{group}", prefix=1\)'):
            gbias.analyze(dinov2, x, spaces.image(group), layers=block, **options)
    result = gbias.analyze(
        dinov2, x, spaces.image("D4"), layers={block: spaces.tokens("D4", 1)}, check=True, **options
    )
    assert (result.depth, result.layers[block].spectrum.full_rank) == (1 + 12 * 4, 8)
    assert "does not move" in result.layers[block].notes[-1]
    everything = gbias.analyze(dinov2, x, spaces.image("D2"), layers="all", check=False, **options)
    assert list(everything.layers) == ["embeddings.patch_embeddings.projection"]


@pytest.mark.parametrize("first", ["RealAgnosticInteractionBlock", "RealAgnosticResidualInteractionBlock"])
def test_mace(first):
    from mace import data, modules, tools
    from mace.tools.torch_geometric import Batch

    model = modules.MACE(
        r_max=3.0,
        num_bessel=4,
        num_polynomial_cutoff=5,
        max_ell=2,
        interaction_cls=modules.interaction_classes["RealAgnosticResidualInteractionBlock"],
        interaction_cls_first=modules.interaction_classes[first],
        num_interactions=2,
        num_elements=2,
        hidden_irreps=o3.Irreps("4x0e + 4x1o"),
        MLP_irreps=o3.Irreps("4x0e"),
        atomic_energies=np.zeros(2),
        avg_num_neighbors=2,
        atomic_numbers=[1, 8],
        correlation=2,
        gate=nn.functional.silu,
        radial_MLP=[8],
    )
    table = tools.AtomicNumberTable([1, 8])
    graphs = [
        data.AtomicData.from_config(data.config_from_atoms(molecule(name)), table, 3.0)
        for name in ("H2O", "OH")
    ]
    batch = Batch.from_data_list(graphs).to_dict()
    result = gbias.analyze(model, batch, layers=["products.?", "interactions.?"], check=True)
    messages = result.layers["interactions.0[0]" if "Residual" in first else "interactions.0"]
    assert {"products.0", "interactions.1[0]", "products.1"} < result.layers.keys()
    assert all("moves as its space says" in part.notes[-1] for part in result.layers.values())
    assert messages.spectrum.rank()[1] == 1 + 3 + 5  # A diatomic has one axis.
    # Two radial layers, and in each block a product, a linear layer, a contraction and another linear layer.
    # The second has one more before its product, and a readout of two. A plain first block has one more.
    assert result.depth == 2 + 4 + 5 + 2 + ("Residual" not in first)
    assert_close(result.linearization, -model(batch)["forces"], 1e-4)
    turn = o3.rand_matrix().to(batch["positions"])
    many = Batch.from_data_list(3 * graphs).to_dict()
    cut, uncut = gbias.survey(model, many, layers="products.?").cut(keep=0.4), model(dict(batch))["forces"]
    assert all(o3.Irreps(str(each)).dim == each.channels for each in cut.layers.values())
    with cut.applied(model):
        forces, turned = (
            model(batch | {"positions": batch["positions"].detach() @ g})["forces"]
            for g in (turn @ turn.T, turn)
        )
    assert not torch.allclose(forces, uncut, 1e-4, 0)
    assert_close(turned, forces @ turn, 1e-4)
    scripted = gbias.analyze(jit.compile(model), batch, depth=6, kwargs={"compute_force": False})
    assert_close(scripted.linearization, result.linearization, 1e-4)


def test_sevennet_names_the_input_that_it_reads():
    from sevenn.atom_graph_data import AtomGraphData
    from sevenn.train.dataload import unlabeled_atoms_to_graph
    from sevenn.util import load_checkpoint
    from torch_geometric.data import Batch

    model, crystal = load_checkpoint("7net-0").build_model(), bulk("Si")
    crystal.rattle(0.1, seed=0)
    batch = Batch.from_data_list([AtomGraphData.from_numpy_dict(unlabeled_atoms_to_graph(crystal, 5.0))] * 2)
    with pytest.raises(ValueError, match=r"does not depend on the input 'pos'.*wrt='edge_vec'"):
        gbias.analyze(model, batch, output="inferred_total_energy")
    result = gbias.analyze(
        model, batch, wrt="edge_vec", output="inferred_total_energy", layers="?_equivariant_gate.gate"
    )
    # Three radial layers, a product and a linear layer, four blocks of three, and a readout of two.
    assert (result.depth, len(result.layers), result.group.name) == (3 + 2 + 4 * 3 + 2, 5, "SO(3)")
