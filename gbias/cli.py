"""The `gbias` command."""

import argparse
import glob
import math
import pkgutil
import re
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from os.path import expanduser
from pathlib import Path

import gbias

_IRREPS_SHOWN = 40
_TYPES = {1: "real", 0: "complex", -1: "quaternionic"}


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        print(options.run(options))
    except (ValueError, OSError) as error:
        print(f"gbias: {error}", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gbias", description=gbias.__doc__)
    parser.add_argument("--version", action="version", version=gbias.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    report = commands.add_parser("report", help="write one HTML page of saved runs, or of saved surveys")
    report.add_argument(
        "runs", nargs="+", metavar="RUN", help="a file, or NAME=FILES for seeds, as in 'trained=seed*.gbias'"
    )
    report.add_argument("-o", "--output", type=Path, help="by default the first run's name, ending in .html")
    report.set_defaults(run=_report)
    show = commands.add_parser("show", help="print the table of a saved run's last record")
    show.add_argument("path", type=Path, metavar="RUN")
    show.add_argument("--step", type=int, help="show the record of this step")
    show.add_argument("--depth", type=int, help="give the figures at p = 2/DEPTH, by default the run's own")
    show.set_defaults(run=_show)
    compare = commands.add_parser("compare", help="print the difference between runs, with a 95%% interval")
    compare.add_argument("first", nargs="+", metavar="RUN", help="two runs, or the first side's seeds")
    compare.add_argument("--against", nargs="+", metavar="RUN", help="the second side's seeds")
    compare.add_argument("--control", action="store_true", help="compare the seeds with their own controls")
    compare.add_argument("--figure", help="by default effective_rank; also effective_rank_p1, norm, rank, ...")
    compare.add_argument("--layer", help="a layer or a watched tensor, by name")
    compare.add_argument("--irrep", help="compare this irrep's share of the energy")
    compare.add_argument(
        "--step",
        type=int,
        action="append",
        help="by default the last that all share; twice for a step on each side",
    )
    compare.add_argument("--depth", type=int, help="give the figure at p = 2/DEPTH")
    compare.add_argument("--paired", action=argparse.BooleanOptionalAction, help="pair the seeds or samples")
    compare.add_argument("--over", default="seeds", help="seeds, or samples for an interval from single runs")
    compare.set_defaults(run=_compare)
    group = commands.add_parser("group", help="print a group's order and irreps")
    group.add_argument("name", nargs="+", help='such as D4, "C28 x C28 x D4" or "SO(3) up to degree 8"')
    group.add_argument(
        "--all", action="store_true", help=f"list the irreps beyond the first {_IRREPS_SHOWN} too"
    )
    group.set_defaults(run=_group)
    _add_potentials(commands)
    return parser


def _add_potentials(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    shrink = commands.add_parser("shrink", help="write a faster SevenNet or MACE potential for one system")
    symmetry = commands.add_parser("symmetry", help="measure how well a potential keeps its symmetries")
    model = "a SevenNet name or checkpoint, or a MACE model file"
    for command, models in ((shrink, model), (symmetry, f"{model}, or module:function for any calculator")):
        command.add_argument("model", metavar="MODEL", help=models)
        command.add_argument("frames", metavar="FRAMES", help="a file that ASE reads, as in md.traj@::10")
        command.add_argument("--modal", "--head", help="SevenNet's fidelity or MACE's head")
        command.add_argument("--seed", type=int, default=0)
    shrink.add_argument("-o", "--output", type=Path, required=True, help="the new model's file")
    target = shrink.add_mutually_exclusive_group()
    target.add_argument("--speedup", type=float, help="target speed-up, on about 200 atoms and one thread")
    target.add_argument(
        "--force-error", type=float, help="target error in meV/A, by default 3%% of the RMS force"
    )
    shrink.add_argument("--steps", type=int, help="distillation steps, by default 300 to 1000; 0 only refits")
    shrink.add_argument(
        "--equal-widths", action="store_true", help="give all irreps one width, which suits cuEquivariance"
    )
    shrink.add_argument(
        "--temperature",
        type=float,
        default=500.0,
        help="temperature of the shaken frames and the dynamics, in K",
    )
    shrink.set_defaults(run=_shrink)
    symmetry.add_argument("--rotations", type=int, default=16, help="random rotations of each frame")
    symmetry.add_argument(
        "--most-frames", type=int, default=10, help="use at most this many frames, evenly spaced"
    )
    symmetry.set_defaults(run=_symmetry)


def _shrink(options: argparse.Namespace) -> str:
    names = ("speedup", "steps", "equal_widths", "temperature", "modal", "seed")
    chosen = {name: getattr(options, name) for name in names}
    chosen["force_error"] = None if options.force_error is None else options.force_error / 1000
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The report has ours, and the frameworks' are for their developers.
        return repr(gbias.potentials.shrink(options.model, options.frames, options.output, **chosen))


def _symmetry(options: argparse.Namespace) -> str:
    model = options.model
    if re.fullmatch(r"[\w.]{2,}:[\w.]+", model) and not Path(model).exists():
        try:
            model = pkgutil.resolve_name(model)
        except (ImportError, AttributeError) as error:
            raise ValueError(f"No such calculator: {error}.") from error
    chosen = {name: getattr(options, name) for name in ("rotations", "most_frames", "modal", "seed")}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return repr(gbias.potentials.symmetry(model() if callable(model) else model, options.frames, **chosen))


def _report(options: argparse.Namespace) -> str:
    files = _files_by_name(options.runs)
    first = next(iter(files.values()))[0]
    return f"Wrote {gbias.report.write_page(files, options.output or first.with_suffix('.html'))}"


def _files_by_name(words: Sequence[str]) -> dict[str, list[Path]]:
    """Each word is a file, or NAME=FILES with a file or a pattern. The files of one NAME are its seeds."""
    named: dict[str, list[Path]] = {}
    stems = Counter(Path(word).stem for word in words)
    for word in words:
        name, equals, pattern = word.partition("=")
        # Sweeps name their folders lr=0.1, so a file that exists comes first.
        if Path(word).exists() or not (name and equals):
            name, files = Path(word).stem if stems[Path(word).stem] == 1 else word, [word]
        elif not (files := [pattern] if Path(pattern).is_file() else sorted(glob.glob(expanduser(pattern)))):
            raise FileNotFoundError(
                f"No such file: {word!r}, and none matches {pattern!r} as seeds of {name!r}."
            )
        named[name] = list(dict.fromkeys([*named.get(name, []), *map(Path, files)]))
    return named


def _show(options: argparse.Namespace) -> str:
    if not (run := gbias.load(options.path)):
        raise ValueError(f"The run {run.name!r} has no records yet.")
    chosen = [record for record in run if options.step in (None, record.step)]
    if not chosen:
        nearest = min((record.step for record in run), key=lambda step: abs(step - options.step))
        raise ValueError(f"There is no record of step {options.step:,}. The nearest is of step {nearest}.")
    record = chosen[-1]
    if options.depth is not None:
        read = [name for name in record._read_from_model if name != "depth"]
        record = replace(
            record, depth=gbias.common.whole_number(options.depth, "--depth"), _read_from_model=read
        )
    return f"{run!r}\n\n{record}"


def _compare(options: argparse.Namespace) -> str:
    sides = (options.first, options.against) if options.against else options.first
    sides = (options.first, None) if options.control else sides
    if len(sides) != 2 or (options.control and options.against):
        raise ValueError(
            "Pass two runs, or one side's seeds, then either --against and the other's or --control."
        )
    step = options.step[0] if len(options.step or ()) == 1 else options.step
    chosen = {name: getattr(options, name) for name in ("figure", "layer", "irrep", "depth", "paired", "over")}
    return repr(gbias.compare(sides[0], sides[1], step=step, **chosen))


def _group(options: argparse.Namespace) -> str:
    group = gbias.groups.from_name(" ".join(options.name))
    lines = [f"{group.name}: order {'infinite' if math.isinf(group.order) else f'{group.order:,}'}"]
    if "D" in group.name:
        lines.append("Dn is the group of the n-gon, of order 2n. What GAP and the paper call D8 is D4 here.")
    counts: Counter[int] = Counter()
    for family in group._families:
        counts[family.dim] += len(family)
    total = sum(counts.values())
    sizes = ", ".join(f"{counts[dim]:,} of dimension {dim}" for dim in sorted(counts))
    lines.append(f"{total:,} complex irrep{'s' if total > 1 else ''}: {sizes}")
    # Naming millions of irreps would take minutes.
    irreps = group.irreps if options.all or total <= 10**5 else ()
    shown = irreps if options.all else irreps[:_IRREPS_SHOWN]
    width = max(len("irrep"), *(len(irrep.label) for irrep in shown), 0)
    if shown:
        lines += ["", f"  {'irrep':<{width}}   dim   type"]
    lines += [f"  {irrep.label:<{width}}{irrep.dim:6}   {_TYPES[irrep.indicator]}" for irrep in shown]
    if len(shown) < total:
        lines.append(f"  {total - len(shown):,} more: --all lists them.")
    return "\n".join(lines)
