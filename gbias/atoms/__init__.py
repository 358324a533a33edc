"""ASE's frames and calculators, read as tensors and modules. ASE is imported only when they turn up."""

from gbias.atoms._graphs import Graph, Response, cluster, graph_of, joined, respond
from gbias.atoms._module import as_module
from gbias.atoms._reading import Frames, bare, check_elements, read_frames, read_potential
