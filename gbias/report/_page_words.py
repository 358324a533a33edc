"""The page's numbers as text, and what it says about a run apart from its figures."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from gbias.report._page_choices import Choice, Seed, has_depth


class Paragraph(NamedTuple):
    """The claim is bold, and must be true when it is quoted alone. `panel` is the one that shows it."""

    claim: str = ""
    detail: str = ""
    aside: str = ""
    panel: str = ""


def figure_text(value: float, digits: int = 3) -> str:
    """As `gbias show` rounds it."""
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e6 else f"{value:.{digits}g}"


def told_apart(first: float, second: float) -> tuple[str, str]:
    """With as many more digits as it takes."""
    digits = next((n for n in range(3, 8) if figure_text(first, n) != figure_text(second, n)), 3)
    return figure_text(first, digits), figure_text(second, digits)


def share_text(share: float) -> str:
    return f"{share:.1%}" if abs(share) >= 0.01 else f"{100 * share:.2g}%"


def listed(items: Iterable[str], most: int = 3) -> str:
    every = list(dict.fromkeys(items))
    return ", ".join(every[:most]) + (f" and {len(every) - most:,} more" if every[most:] else "")


def has_any_depth(names: Sequence[Choice]) -> bool:
    return any(has_depth(choice.seeds[0].last) for choice in names)


def exponent_text(depth: int, names: Sequence[Choice]) -> str:
    exponent = f"p = 2/{depth}" if depth > 2 else f"p = {2 // depth}"
    return f"depth {depth} ({exponent})" if has_any_depth(names) else exponent


def remarks_on(choice: Choice) -> dict[str, Any]:
    """`origin` says how it was made, and `lacking` which of its seeds' steps it does not have."""
    origin, lacking = [], ""
    for seed in choice.seeds:
        if has_depth(seed.last):
            origin.append(f"The depth of {choice.name} is {seed.last.depth}.")
        for versions in seed.run.versions[-1:]:
            origin.append(f"Written with {', '.join(' '.join(pair).strip() for pair in versions.items())}.")
    if further := [single.name for single in choice.singles if single.steps != choice.steps]:
        lacking = (
            f"{choice.name} has only the steps that all its seeds share, up to step {choice.steps[-1]:,}. "
            f"For the others, choose {listed(further)}."
        )
    return {"depth": choice.seeds[0].last.depth, "origin": origin, "lacking": lacking}


def verdicts(names: Sequence[Choice]) -> list[str]:
    """Whether the theorem covers each model."""
    found: dict[str, list[str]] = {}
    for choice in names:
        for seed in choice.seeds if choice.control_of is None else ():
            name = f"{choice.name} ({seed.run.model})" if seed.run.model else choice.name
            found.setdefault(_verdict(seed), []).append(name)
    return [f"{listed(models, 5)}: {verdict}" for verdict, models in found.items()]


def _verdict(seed: Seed) -> str:
    if not seed.run.theorem:
        return (
            "These are measurements. The theorem of “Implicit Bias of Linear Equivariant Networks” covers only "
            "linear, full-width G-CNNs, and this model is not known to be one."
        )
    if unmet := [assumption for assumption, is_met in seed.run.theorem.items() if not is_met]:
        return (
            f"These are measurements. This network is outside the theorem, which assumes: {', '.join(unmet)}."
        )
    return (
        "The theorem covers this network. If descent on the exponential loss separates the data and converges "
        f"in direction, it ends at a stationary point of the norm at depth {seed.last.depth}, for its margin."
    )
