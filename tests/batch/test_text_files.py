"""Text and JSON Lines as tools write them: read rightly, or refused with the cause."""

import bz2
import csv
import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pytest

from tash_index.batch import InputError, VectorReader
from tash_index.batch.formats import blocks

X = np.random.default_rng(0).standard_normal((100, 8)).round(4).astype(np.float32)
WORDS = [f"w{n}x" for n in range(100)]
SHUFFLED = [n * 37 % 101 for n in range(100)]


@pytest.fixture(params=[1 << 23, 3000], ids=["one block", "many blocks"], autouse=True)
def block_size(request, monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", request.param)


@pytest.fixture
def read(tmp_path):
    def reader(lines, name="a.csv", **options):
        (tmp_path / name).write_bytes("".join(f"{line}\n" for line in lines).encode())
        return VectorReader(tmp_path / name, **options)

    return reader


def joined(vector, mark):
    return mark.join(f"{value:.4f}" for value in vector)


def numbered(first, mark, header=()):
    return [*header, *(f"{cell}{mark}{joined(v, mark)}" for cell, v in zip(first, X, strict=True))]


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return [text.getvalue()]


def with_cells(spell, name="embedding"):
    rows = ([WORDS[n], 5 + n * 7 % 90, spell(v)] for n, v in enumerate(X))
    return as_csv([["id", "n_tokens", name], *rows])


def keys(reader):
    found = [key for batch in reader for key in batch.keys.to_pylist()]
    assert reader.read_ids().to_pylist() == found
    return found


def changed(items, changes):
    return [changes.get(n, item) for n, item in enumerate(items)]


QUOTES = [
    {0: '"'},
    {8: '"'},
    {99: '"'},
    {8: '"', 12: '"'},
    {70: '"it', 75: 'ends"'},
    {70: '"it', 75: 'ends"so'},
    {3: '"so"called', 80: '""'},
]


@pytest.mark.parametrize("changes", QUOTES, ids=str)
@pytest.mark.parametrize("mark", [" ", "\t"])
def test_stray_quotes_are_text(read, changes, mark):
    words = changed(WORDS, changes)
    reader = read(numbered(words, mark), id_column="1")
    assert keys(reader) == words
    np.testing.assert_array_equal(reader.take(), X)


@pytest.mark.parametrize("changes", QUOTES, ids=str)
def test_stray_quotes_in_a_database_dump(read, changes):
    words = changed(WORDS, changes)
    reader = read([f"{n}\t[{joined(v, ',')}]\t{words[n]}" for n, v in enumerate(X)], id_column="3")
    assert keys(reader) == words


@pytest.mark.parametrize("mark", ",;\t ")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_proper_quotes_are_quotes(read, mark, quoting):
    words = [f'{word}, "so"\nand{mark}so' for word in WORDS]
    rows = ([word, *v.tolist()] for word, v in zip(words, X, strict=True))
    reader = read(as_csv(rows, delimiter=mark, quoting=quoting), id_column="1")
    assert keys(reader) == words
    np.testing.assert_array_equal(reader.take(), X)


def test_a_stray_quote_among_proper_ones_is_refused(read):
    with pytest.raises(InputError, match="line 71 encloses whole rows"):
        read(numbered(changed(WORDS, {3: '"a,b"', 70: '"it', 75: 'ends"'}), ","))


READABLE = {
    "word2vec": numbered(WORDS, " ", ["100 8"]),
    "word2vec of numbers": numbered(SHUFFLED, " ", ["100 8"]),
    "fastText": [f"{line} " for line in numbered(changed(WORDS, {99: "total"}), " ", ["100 8"])],
    "words that are numbers": numbered(changed(WORDS, {0: "1999", 30: "nan", 31: ",", 32: "null"}), " "),
    "a list per line": [f"[{joined(v, ',')}]" for v in X],
    "aligned": ["".join(f"{value:9.4f}" for value in v) for v in X],
    "savetxt's header": ["# " + " ".join(f"v{n}" for n in range(8)), *(joined(v, " ") for v in X)],
    "a header from 1": numbered(WORDS, ",", ["id,1,2,3,4,5,6,7,8"]),
    "a header of wavelengths": numbered(SHUFFLED, ",", ["id,400,410,420,430,440,450,460,470"]),
    "row numbers": numbered(range(100), ","),
    "a count beside a series": numbered(SHUFFLED, ",", ["top5," + ",".join(f"e{n}" for n in range(8))]),
    "old Mac lines": ["\r".join(numbered(WORDS, ","))],
    "empty rows": [f"{line}\n,,,,,,,,\n" if "7x" in line else line for line in numbered(WORDS, ",")],
    "a space before quotes": [f'{word}, "[{joined(v, ", ")}]"' for word, v in zip(WORDS, X, strict=True)],
    "NumPy's scalars": with_cells(lambda v: str(list(v))),
    "NumPy's str": with_cells(lambda v: np.array2string(v, max_line_width=30)),
    "NumPy's repr": with_cells(repr),
    "tensors": with_cells(lambda v: f"tensor([{joined(v, ', ')}], device='cuda:0')"),
    "Postgres arrays": with_cells(lambda v: f"{{{joined(v, ',')}}}"),
    "pipes": with_cells(lambda v: joined(v, "|")),
}


@pytest.mark.parametrize("name", READABLE)
def test_read_rightly(read, name):
    reader = read(READABLE[name])
    np.testing.assert_array_equal(reader.take(), X)
    np.testing.assert_array_equal(
        np.concatenate([batch.vectors for batch in reader.batches(41, 93)]), X[41:93]
    )


UNCLEAR = {
    "ids without a header": (numbered(SHUFFLED, " "), r"'1' holds whole numbers.*--id-column.*'2-9'"),
    "a count among names": (numbered(SHUFFLED, ",", ["n,a,b,c,d,e,f,g,h"]), r"'n' holds whole numbers"),
    "ids before bytes": ([f"{n + 900} {n % 7} {n % 5} 3" for n in SHUFFLED], "'1' holds whole numbers"),
    "NumPy's dots": (with_cells(lambda v: "[0.1234 0.5678 ... 0.9012]", "x"), "'x' may hold the vectors"),
    "Spark's sparse text": (with_cells(lambda v: "(8,[0,1],[1.25,2.5])"), "'embedding' may hold the vectors"),
    "base64": (with_cells(lambda v: "QUJD" * 40, "x"), "'x' may hold the vectors"),
    "no vectors at all": (with_cells(lambda v: "text", "x"), "only one column of numbers.*--column"),
    "lists without quotes": ([f"a,[{joined(v, ',')}]" for v in X], "in quotes"),
    "a separator too many": ([f"{line}," for line in numbered(WORDS, " ")], "'9' may hold the vectors"),
    "two lists": ([f"[{joined(v, ',')}]\t[{joined(-v, ',')}]" for v in X], r"\('1', '2'\).*--column"),
    "two series": (["a0,a1,a2,a3,b0,b1,b2,b3", *(joined(v, ",") for v in X)], r"'1-4', '5-8'.*--column"),
    "a cut word2vec file": (numbered(WORDS, " ", ["120 8"]), "promises 120 rows, but it has 100"),
    "a lost first vector": (["id,embedding", "a,", 'b,"[1, 2]"'], r"row 0 \(line 2\)"),
    "a late bad cell": (
        changed(numbered(WORDS, ","), {90: "w,1,2,3,4,5,6,x,8"}),
        r"row 90 \(line 91\) holds 'x'",
    ),
    "a late short row": (changed(numbered(WORDS, ","), {90: "w,1,2"}), r"row 90 \(line 91\) has 3 cells"),
    "a late short list": (
        changed(READABLE["a list per line"], {90: "[1,2]"}),
        r"row 90 \(line 91\) has 2 val",
    ),
}


@pytest.mark.parametrize("name", UNCLEAR)
def test_refused_with_the_cause(read, name):
    lines, cause = UNCLEAR[name]
    with pytest.raises(InputError, match=cause):
        read(lines).take()


@pytest.mark.parametrize("options", [{"column": "2-9"}, {"id_column": "1"}, {"keep_columns": ["1"]}])
def test_the_named_option_settles_it(read, options):
    np.testing.assert_array_equal(read(numbered(SHUFFLED, " "), **options).take(), X)


def test_lines_that_are_not_rows_are_noted(read):
    reader = read(["My vectors", "", "a,b", "m,m", "0.5,1.5"])
    assert reader.notes == ["taken for titles or units, not rows: line 1, 4"]


def test_kept_cells_take_the_type_that_the_whole_file_spells(read):
    rows = [f"{n};{n};{n};TRUE;2024-01-02;;[{joined(v, ',')}]" for n, v in enumerate(X)]
    rows[0] = rows[0].replace("0;0;0;TRUE", "NA;0,5;0;false")
    rows[99] = rows[99].replace("99;99;99", "99;99;099")
    reader = read(
        ["n;price;zip;ok;day;blank;v", *rows], keep_columns=["n", "price", "zip", "ok", "day", "blank"]
    )
    table = pa.concat_tables(batch.columns for batch in reader)
    assert list(map(str, table.schema.types)) == [
        "int64",
        "double",
        "string",
        "bool",
        "date32[day]",
        "string",
    ]
    assert [table[name][0].as_py() for name in ("n", "price", "zip", "ok")] == [None, 0.5, "0", False]
    assert table["zip"][99].as_py() == "099"


def packed(codec):
    return lambda data: pa.compress(data, codec, asbytes=True)


@pytest.mark.parametrize(
    ("ending", "pack"),
    [("gz", gzip.compress), ("bz2", bz2.compress), ("zst", packed("zstd")), ("lz4", packed("lz4"))],
)
@pytest.mark.parametrize("kind", ["vec", "jsonl"])
def test_compressed_text(tmp_path, ending, pack, kind):
    lines = READABLE["word2vec"] if kind == "vec" else records(lambda n, v: {"v": v})
    path = tmp_path / f"a.{kind}.{ending}"
    path.write_bytes(pack("\n".join(lines).encode()))
    batches = VectorReader(tmp_path).batches(70)
    np.testing.assert_array_equal(np.concatenate([batch.vectors for batch in batches]), X[70:])
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match=path.name):
        VectorReader(path).take()


def records(make):
    return [json.dumps(make(n, v.tolist())) for n, v in enumerate(X)]


JSON = {
    "flat": lambda n, v: {"id": WORDS[n], "text": "a\nb", "embedding": v},
    "bare": lambda n, v: v,
    "nested": lambda n, v: {"meta": {"mixed": n if n % 2 else "odd"}, "data": {"values": v}},
    "a batch of one": lambda n, v: {"embedding": [v]},
    "a list of one answer": lambda n, v: {"response": {"body": {"data": [{"index": 0, "embedding": v}]}}},
    "text": lambda n, v: {"embedding": str(v)},
    "Spark": lambda n, v: {"features": {"type": 1, "values": v}},
    "beside tokens": lambda n, v: {"input_ids": [n] * 16, "place": [0.5, 1.5], "embedding": v},
    "a field per value": lambda n, v: {f"v{at}": value for at, value in enumerate(v)},
}


@pytest.mark.parametrize("name", JSON)
def test_json_lines(read, name):
    lines = records(JSON[name])
    reader = read(["\ufeff" + lines[0], "", *(f"{line}\r" for line in lines[1:])], "a.jsonl")
    np.testing.assert_array_equal(reader.take(), X)


def test_dotted_paths_and_types_that_show_late(read):
    def record(n, v):
        meta = {"id": n + 5, "price": 0.5 if n == 99 else n} | ({"tag": "late"} if n == 90 else {})
        return {"meta": meta, "a": {"v": v}, "b": {"v": v[::-1]}}

    with pytest.raises(InputError, match=r"'a.v', 'b.v'.*--column"):
        read(records(record), "a.jsonl")
    reader = read(
        records(record), "a.jsonl", column="a.v", id_column="meta.id", keep_columns=["meta.price", "meta.tag"]
    )
    np.testing.assert_array_equal(reader.take(), X)
    assert np.concatenate([batch.ids for batch in reader]).tolist() == list(range(5, 105))
    assert reader.read_ids().to_pylist() == list(range(5, 105))
    assert pa.concat_tables(batch.columns for batch in reader).to_pydict() == {
        "meta.price": [*range(99), 0.5],
        "meta.tag": changed([None] * 100, {90: "late"}),
    }
    with pytest.raises(InputError, match=r"no values named 'meta\.typo'"):
        read(records(record), "a.jsonl", column="a.v", keep_columns=["meta.typo"])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"id": "a"}', r"row 90 \(line 91\) is null"),
        ('{"id": "a", "embedding": [1, 2]}', r"row 90 \(line 91\) has 2 values"),
        ('{"id": "a", "embedding": "none"}', r"row 90 \(line 91\) has"),
        ('{"id": "a", "embedding": [1, ', "line 91 is not JSON"),
        ('{"embedding": [1,2,3,4,5,6,7,8]} {"embedding": [1,2,3,4,5,6,7,8]}', "line 91 is not JSON"),
        ('{"embedding": [1,2,3,4,5,6,7,8]}', "row 90 has no id"),
        ('{"id": 7, "embedding": [1,2,3,4,5,6,7,8]}', r"row 90 \(line 91\) has a 'id' of mixed types"),
    ],
)
def test_bad_json_names_its_line(read, line, cause):
    with pytest.raises(InputError, match=cause):
        read(changed(records(JSON["flat"]), {90: line}), "a.jsonl", id_column="id").take()


@pytest.mark.parametrize("indent", [None, 2])
def test_one_json_array_is_refused(read, indent):
    with pytest.raises(InputError, match="one object on each line"):
        read([json.dumps([{"v": [1, 2]}, {"v": [3, 4]}], indent=indent)], "a.json")
