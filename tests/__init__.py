"""A package of its own, since mace-torch installs one of this name, which would hide a plain folder."""
