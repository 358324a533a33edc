"""Transformation Networks: built, learnt, and held to their invariances."""

from gbias.tn._activations import FractionalPower, Radial
from gbias.tn._conditions import Conditions, check_conditions, induced_action
from gbias.tn._layer import Layer
from gbias.tn._learn_group import LearntGroup, learn_group, learn_layer
from gbias.tn._network import Network
from gbias.tn._node import Node
from gbias.tn._pooling import LogSumExp, Moment
from gbias.tn._templates import learn_templates

__all__ = [
    "Conditions",
    "FractionalPower",
    "Layer",
    "LearntGroup",
    "LogSumExp",
    "Moment",
    "Network",
    "Node",
    "Radial",
    "check_conditions",
    "induced_action",
    "learn_group",
    "learn_layer",
    "learn_templates",
]
