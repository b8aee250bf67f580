"""`tash pairs` and `tash refine`: questions out as a table, answers back in."""

from argparse import Namespace
from contextlib import suppress
from dataclasses import asdict

import numpy as np
import pyarrow as pa

from ..active import ActiveLearner
from ..batch import InputError
from ..batch.locations import Location
from ..batch.reader import find_files
from .answers import COLUMNS, Answer, numeric_ids, read_answers
from .reporting import Facts
from .shared import given_vectors, updating
from .tables import check_table_output, names_of, write_table


def pairs(options: Namespace) -> Facts:
    source, output = Location.of(options.index), Location.of(options.output)
    check_table_output(output, [source, *find_files(options.vectors or [])])
    if output.is_file and output.size and not _is_unanswered(output):
        raise FileExistsError(f"{output} exists and may hold answers: delete it, or choose another output")
    index = source.read_index()
    learner = ActiveLearner(index, vectors=given_vectors(index, options, output), seed=options.seed)
    proposed = learner.propose(options.count)
    columns = [*(names_of(index, side) for side in proposed.T), pa.nulls(len(proposed), pa.string())]
    write_table(output, [pa.record_batch(columns, list(COLUMNS))])
    advice = f"fill the column 'similar' with yes, no or skip, then run: tash refine {source} {output}"
    return {"output": str(output), "pairs": len(proposed), "notes": [advice]}


def _is_unanswered(table: Location) -> bool:
    with suppress(InputError):
        return not read_answers(table)[0]
    return False


def refine(options: Namespace) -> Facts:
    tables = [Location.of(name) for name in options.tables]
    with updating(options, [*tables, *(options.vectors or [])]) as (index, output):
        read = [read_answers(table) for table in tables]
        answers = [answer for answered, _ in read for answer in answered]
        if not answers:
            raise ValueError(f"{tables[0]} has no answers yet: fill the column 'similar' with yes or no")
        # An item is always like itself, and two rows of the index may share a string id.
        answers = [answer for answer in answers if answer.names[0] != answer.names[1]]
        ids = numeric_ids(index, answers)
        _check_consistent(ids.tolist(), answers)
        vectors = given_vectors(index, options, output)
        report = index.refine(ids, np.array([answer.similar for answer in answers], object), vectors=vectors)
    skipped = sum(answer.similar is None for answer in answers)
    return {
        "output": str(output),
        "answered": len(answers) - skipped,
        "skipped": skipped,
        "unanswered": sum(blanks for _, blanks in read),
        **asdict(report),
        "notes": [] if report.kept_old_model else ["distances have changed, so run tash tune again"],
    }


def _check_consistent(ids: list[list[int]], answers: list[Answer]) -> None:
    seen: dict[frozenset[int], Answer] = {}
    for pair, answer in zip(ids, answers, strict=True):
        if answer.similar is not None:
            earlier = seen.setdefault(frozenset(pair), answer)
            if earlier.similar != answer.similar:
                raise InputError(f"{answer.place} contradicts {earlier.place}, which has the same pair")
