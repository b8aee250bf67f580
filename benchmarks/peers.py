"""Build the other libraries' indexes and find their best settings, for `search` to race against.

Everything is cached, so running it again with more families or axes only adds to what is known.
"""

import argparse
from collections.abc import Iterator, Sequence

from .search.cache import Cache
from .search.options import add_set_options, cache_folder, chosen_sets
from .search.screen import FAMILIES, GOALS, Screening
from .timing import markdown_table


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_set_options(parser)
    parser.add_argument("--families", nargs="+", choices=[kind.key for kind in FAMILIES], help="default: all")
    parser.add_argument(
        "--explore",
        nargs="+",
        default=[],
        metavar="AXIS",
        help="choices to vary although each value needs a new build, such as nlist, dims or degree; or all",
    )
    options = parser.parse_args(arguments)
    for data in chosen_sets(parser, options):
        screening = Screening(Cache(cache_folder(options), data))
        axes = sorted({axis for family in screening.families for axis in family.axes()})
        if unknown := set(options.explore) - {"all", *axes}:
            parser.error(f"no peer has the axis {unknown.pop()}; the axes are {', '.join(axes)}")
        screening.run(options.families, options.explore)
        header = [data.name, "Calls", "Queries per CPU second", "Best peer"]
        print(markdown_table(header, _leaders(screening)), end="\n\n", flush=True)
        for name, reason in screening.skipped.items():
            print(f"{name} was skipped: {reason}")


def _leaders(screening: Screening) -> Iterator[list[str]]:
    for goal in sorted(GOALS):
        for singly in (True, False):
            for trial in sorted(screening.trials(goal), key=lambda trial: trial.seconds(singly))[:1]:
                yield [
                    f"k = {goal.k}, recall {goal.recall}",
                    "singly" if singly else "batch",
                    f"{1 / trial.seconds(singly):,.0f}",
                    f"{trial.family.name} {trial.family.label(trial.config)}",
                ]
