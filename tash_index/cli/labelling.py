"""`tash pairs` and `tash refine`: questions out as a table, answers or clicks back in."""

from argparse import Namespace
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import compress

import numpy as np
import pyarrow as pa

from ..active import ActiveLearner
from ..base.arrays import Array
from ..batch import InputError
from ..batch.locations import Location
from ..batch.reader import find_files
from ..collection.fields import field_of
from ..index import TASHIndex, access
from .answers import CLICKS, PAIRS, Answer, item_ids, query_rows, read_answers
from .reporting import Facts
from .shared import given_queries, given_vectors, updating
from .tables import check_table_output, names_of, write_table


def pairs(options: Namespace) -> Facts:
    source = Location.of(options.index)
    output = Location.of(options.output)
    check_table_output(output, [source, *find_files(options.vectors or [])])
    if output.is_file and output.size and not _is_unanswered(output):
        raise FileExistsError(f"{output} exists and may hold answers: delete it, or choose another output")
    index = source.read_index()
    learner = ActiveLearner(index, vectors=given_vectors(index, options, output), seed=options.seed)
    questions = _questions(index, learner.propose(options.count), options.select or [])
    write_table(output, [questions])
    advice = f"fill the column 'similar' with yes, no or skip, then run: tash refine {source} {output}"
    return {"output": str(output), "pairs": len(questions), "notes": [advice]}


def _is_unanswered(table: Location) -> bool:
    with suppress(InputError):
        return not read_answers(table, PAIRS)[0]
    return False


def _questions(index: TASHIndex, proposed: Array, selected: list[str]) -> pa.RecordBatch:
    """The pairs, an empty column for the answers, and each selected column once for either item."""
    own = [*(names_of(index, side) for side in proposed.T), pa.nulls(len(proposed), pa.string())]
    table = dict(zip(PAIRS.columns, own, strict=True))
    with access.reading(index) as collection:
        stored = collection.ids.columns
        for name in selected:
            field = field_of(stored, name)
            field.check_known(stored)
            for side, ids in zip("ab", proposed.T, strict=True):
                heading = f"stored_{name}_{side}" if name.casefold().strip("_") == "id" else f"{name}_{side}"
                table[heading] = field.take(stored, collection.ids.newest_rows(ids.copy())).combine_chunks()
    return pa.record_batch(table)


def refine(options: Namespace) -> Facts:
    tables = [Location.of(name) for name in options.tables]
    kind = CLICKS if options.queries else PAIRS
    with updating(options, [*tables, *(options.vectors or []), *(options.queries or [])]) as (index, output):
        read = [read_answers(table, kind) for table in tables]
        answers = [answer for answered, _ in read for answer in answered]
        if not answers:
            raise ValueError(
                f"{tables[0]} has no answers yet: fill the column {kind.columns[2]!r} with yes or no"
            )
        queries = given_queries(index.d, options)
        if queries is None:
            # An item is always like itself, and two rows of the index may share a string id.
            answers = [answer for answer in answers if answer.names[0] != answer.names[1]]
        ids, present = _pairs_in(index, answers, queries)
        gone = list(compress(answers, ~present))
        answers = list(compress(answers, present))
        if gone and not answers:
            raise InputError(f"{gone[0].place}, like every other row, names an id that is not in the index")
        if queries is None:
            _check_consistent(ids[present].tolist(), answers)
        similar = np.array([answer.similar for answer in answers], object)
        vectors = given_vectors(index, options, output)
        report = index.refine(ids[present], similar, queries=queries, vectors=vectors)

    figures = asdict(replace(report, missing=len(gone)))
    if not options.json:  # the reason gives the figures that decide, in words
        figures = {name: value for name, value in figures.items() if not name.endswith(("_before", "_after"))}
    notes = [
        f"rows about items that are not in the index were left out, first {each.place}" for each in gone[:1]
    ]
    skipped = sum(answer.similar is None for answer in answers)
    return {
        "output": str(output),
        "answered": len(answers) - skipped,
        "skipped": skipped,
        "unanswered": sum(blanks for _, blanks in read),
        **figures,
        "notes": notes,
    }


def _pairs_in(index: TASHIndex, answers: list[Answer], queries: Array | None) -> tuple[Array, Array]:
    """int64 (m, 2) pairs as `refine` takes them, and whether the index still has each pair's items."""
    if queries is None:
        firsts, has_first = item_ids(index, answers, 0)
    else:
        firsts = query_rows(answers, len(queries))
        has_first = np.ones(len(answers), bool)
    seconds, has_second = item_ids(index, answers, 1)
    return np.c_[firsts, seconds], has_first & has_second


def _check_consistent(ids: list[list[int]], answers: list[Answer]) -> None:
    seen: dict[frozenset[int], Answer] = {}
    for pair, answer in zip(ids, answers, strict=True):
        if answer.similar is not None:
            earlier = seen.setdefault(frozenset(pair), answer)
            if earlier.similar != answer.similar:
                raise InputError(f"{answer.place} contradicts {earlier.place}, which has the same pair")
