"""Every public way to hand data to gbias, each as a function from one tensor to the numbers that come of it."""

from tests.properties.entries import construction, converters, models, networks, spectra, transformations
from tests.properties.entries.table import ENTRIES

spectra.add_spectra_and_transforms()
spectra.add_plots()
construction.add_groups()
networks.add_linear()
transformations.add_transformation_networks()
models.add_models()

__all__ = ["ENTRIES", "converters"]
