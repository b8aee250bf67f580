"""The streaming reader: every format gives the same rows, and bad input names its file and row."""

import json
import pickle
import uuid
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather, fs

from tash_index.base import checks
from tash_index.batch import InputError, VectorReader, read_vectors

X = np.random.default_rng(0).integers(0, 100, (50, 6)).astype(np.float32)
SAMPLES = Path(__file__).parents[3] / "shared" / "samples"


def lists(x, kind=None):
    return pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1]).cast(kind or pa.list_(pa.float32()))


def vecs(path, x):
    path.write_bytes(b"".join(np.int32(len(row)).tobytes() + row.tobytes() for row in x))


def hdf5(path, x):
    with h5py.File(path, "w") as file:
        file.update(train=x, test=x[:3], neighbors=np.zeros((3, 2), int))


def stream(path, x):
    table = pa.table({"v": lists(x)})
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 7)


def safetensors(path, x):
    from safetensors.numpy import save_file

    save_file({"v": x.astype(ml_dtypes.bfloat16), "bias": x[0]}, path)


def spark(x):
    """Every other row is sparse."""
    sparse = [{"type": 0, "size": len(v), "indices": v.nonzero()[0], "values": v[v != 0].tolist()} for v in x]
    return [
        sparse[n] if n % 2 else {"type": 1, "size": None, "indices": None, "values": v}
        for n, v in enumerate(x.tolist())
    ]


WRITERS = {
    "a.parquet": lambda path, x: pq.write_table(pa.table({"n": x[:, 0], "v": lists(x)}), path, 16),
    "a.feather": lambda path, x: feather.write_feather(pa.table({"v": lists(x)}), path, chunksize=16),
    "stream.arrow": stream,
    "a.npy": np.save,
    "columns.npy": lambda path, x: np.save(path, np.asfortranarray(x, ">f8")),
    "a.npz": lambda path, x: np.savez_compressed(path, vectors=x, labels=x[:, 0]),
    "a.fvecs": vecs,
    "a.bvecs": lambda path, x: vecs(path, x.astype(np.uint8)),
    "a.IVECS": lambda path, x: vecs(path, x.astype(np.int32)),
    "a.fbin": lambda path, x: path.write_bytes(np.int32(x.shape).tobytes() + x.tobytes()),
    "a.hdf5": hdf5,
    "batch-axis.npy": lambda path, x: np.save(path, x[:, None]),
    "wide.parquet": lambda path, x: pq.write_table(
        pa.table({f"v{n}": x[:, n] for n in (5, 0, 1, 2, 3, 4)}), path, 16
    ),
    "nested.parquet": lambda path, x: pq.write_table(
        pa.table({"a": [[{"b": {"v": v}}] for v in x]}), path, 16
    ),
    "spark.parquet": lambda path, x: pq.write_table(pa.table({"features": spark(x)}), path, 16),
    "text.parquet": lambda path, x: pq.write_table(pa.table({"v": list(map(str, x.tolist()))}), path, 16),
    "a.safetensors": safetensors,
    "a.jsonl": lambda path, x: path.write_text("\n".join(json.dumps({"v": v}) for v in x.tolist())),
    "a.csv": lambda path, x: np.savetxt(path, x, delimiter=","),
    "a.tsv": lambda path, x: np.savetxt(path, x, "%g", delimiter="\t"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_rows_from_any_start(tmp_path, name):
    WRITERS[name](tmp_path / name, X)
    reader = pickle.loads(pickle.dumps(VectorReader((tmp_path / name).as_uri())))
    assert (len(reader), reader.d) == X.shape
    np.testing.assert_array_equal(reader.take(), X)
    np.testing.assert_array_equal(reader.take([3, 17, 49]), X[[3, 17, 49]])
    batches = list(reader.batches(19, 41, cuts=[25]))
    np.testing.assert_array_equal(np.concatenate([batch.vectors for batch in batches]), X[19:41])
    assert np.concatenate([batch.ids for batch in batches]).tolist() == list(range(19, 41))
    assert 25 in [batch.start for batch in batches]


@pytest.mark.parametrize("name", [name for name in WRITERS if not name.lower().endswith(("bvecs", "ivecs"))])
def test_nan_names_the_file_and_its_own_row(tmp_path, name):
    bad = X.copy()
    bad[37, 2] = np.nan
    np.save(tmp_path / "first.npy", X)
    WRITERS[name](tmp_path / name, bad)
    with pytest.raises(InputError, match=rf"(?i){name}: row 37 .*nan"):
        read_vectors([tmp_path / "first.npy", tmp_path / name])


@pytest.mark.parametrize("name", [name for name in WRITERS if not name.endswith("sv")])
def test_a_truncated_file_is_refused(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path, X)
    path.write_bytes(path.read_bytes()[:-21])
    with pytest.raises(InputError, match=name):
        read_vectors(path)


@pytest.mark.parametrize("value", [pa.float16(), pa.float64(), pa.int8(), pa.uint16(), pa.int64()])
@pytest.mark.parametrize("container", [pa.list_, pa.large_list, lambda value: pa.list_(value, 6)])
def test_any_list_of_any_number(tmp_path, container, value):
    pq.write_table(pa.table({"v": lists(X, container(value))}), tmp_path / "a.parquet")
    np.testing.assert_array_equal(read_vectors(tmp_path / "a.parquet"), X)


@pytest.mark.parametrize(
    ("row", "cause"), [(None, "is null"), ([1.0], "has 1 values"), ([1.0, None], "holds a null")]
)
def test_null_and_ragged_rows(tmp_path, row, cause):
    pq.write_table(pa.table({"v": [[1.0, 2.0]] * 5 + [row]}), tmp_path / "a.parquet", 2)
    with pytest.raises(InputError, match=f"a.parquet: row 5 {cause}"):
        read_vectors(tmp_path / "a.parquet")


def test_a_ragged_fvecs_row(tmp_path):
    vecs(tmp_path / "a.fvecs", [*X[:9], X[9, :4], *X[10:]])
    with pytest.raises(InputError, match="row 9 has 4 values"):
        read_vectors(tmp_path / "a.fvecs")


def test_columns_and_ids(tmp_path):
    path, names = tmp_path / "a.parquet", [f"doc {n}" for n in range(50)]
    columns = {"a": lists(X), "b": lists(-X), "name": pa.array(names).dictionary_encode(), "n": range(7, 57)}
    pq.write_table(pa.table(columns | {"gap": [*names[:49], None], "minus": range(-5, 45)}), path)
    with pytest.raises(InputError, match=r"'a', 'b'.*--column"):
        VectorReader(path)
    (batch,) = VectorReader(path, "b", "Name")
    assert (batch.keys.to_pylist(), batch.vectors.tolist()) == (names, (-X).tolist())
    assert next(iter(VectorReader(path, "a", "n"))).ids.tolist() == list(range(7, 57))
    for column, cause in (("gap", "row 49 has no id"), ("minus", "row 4 has the id -1"), ("z", "no columns")):
        with pytest.raises(InputError, match=cause):
            VectorReader(path, "a", column).take()


@pytest.mark.parametrize("pattern", ["", "/**/*.npy", "/day=*"])
@pytest.mark.parametrize("remote", [False, True])
def test_folders_and_globs_come_in_natural_order(tmp_path, pattern, remote):
    for name, rows in (("day=10/p.npy", X[30:]), ("day=2/p10.npy", X[10:30]), ("day=2/p9.npy", X[:10])):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / "in" / name, rows)
    for name in ("_SUCCESS", "README.txt", ".p9.npy.crc"):
        (tmp_path / "in" / "day=2" / name).write_text("x")
    filesystem = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()) if remote else None
    reader = VectorReader(("in" if remote else f"{tmp_path}/in") + pattern, filesystem=filesystem)
    np.testing.assert_array_equal(reader.take(), X)


def test_missing_empty_and_mismatched_inputs(tmp_path):
    with pytest.raises(FileNotFoundError, match="nothing"):
        VectorReader(tmp_path / "nothing*.npy")
    with pytest.raises(InputError, match="holds no file"):
        VectorReader(tmp_path)
    np.save(tmp_path / "a.npy", X[:0])
    with pytest.raises(InputError, match="no vectors"):
        VectorReader(tmp_path)
    np.save(tmp_path / "b.npy", X)
    np.save(tmp_path / "c.npy", X[:, :3])
    with pytest.raises(InputError, match=r"c.npy has dimension 3, but .*b.npy has 6"):
        VectorReader(tmp_path)


ROWS = [[0.5, 1.25, -2], [3, 4.5, 0.001]]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff0.5,1.25,-2\r\n3,4.5,1e-3",
        "x;y;z\n0,5;1,25;-2\n;;\n\n3;4,5;0,001\n",
        "sep=;\n0.5;1.25;-2;;\n3;4.5;0.001;;\n",
        "My vectors,,\nExported 2024-01-02\n\nV0, V1, V2\n0.5, 1.25, -2\n3, 4.5, 0.001\n",
        "0,1,2\n0.5,1.25,-2\n3,4.5,0.001\n",
        ",0,1,2\n0,0.5,1.25,-2\n1,3,4.5,0.001\n",
        "id,v0,v1,v2,year\n7,0.5,1.25,-2,1999\n8,3,4.5,0.001,2001\n",
        'text,embedding\n"two,\nlines","[0.5, 1.25, -2]"\nb,"[3, 4.5, 0.001]"\n',
        "v2,v0,v1\n-,-,-\n-2,0.5,1.25\n0.001,3,4.5\n",
        'box,v0,v1,v2\n"[1, 2]",0.5,1.25,-2\n"[3, 4]",3,4.5,0.001\n',
        "a\t0.5,1.25,-2\nb\t3,4.5,0.001\n",
        "the 0.5 1.25 -2\nof  3 4.5 0.001\n",
    ],
)
def test_text_as_people_save_it(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    np.testing.assert_array_equal(read_vectors(tmp_path / "a.csv"), np.float32(ROWS))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2,3\n4,5,6\n\n7,8\n", r"row 2 \(line 4\) has 2 cells"),
        ("1,2\n4,5,6\n7,8,9\n", r"row 0 \(line 1\) has 2 cells"),
        ("1,,3\n4,5,6\n", r"row 0 \(line 1\) holds ''"),
        ("1,2,x\n4,5,6\n", r"row 0 \(line 1\) holds 'x'"),
        ("NA,NA,NA\n4,5,6\n", r"row 0 \(line 1\) holds 'NA'"),
        ("1,234\t5\t6\n7\t8\t9\n", "decimals or thousands"),
        ("1.234;5;6\n7;8;9\n", "decimals or thousands"),
        ("a,1,2\nb,3,4\nTotal,4,6\n", "line 3 looks like a spreadsheet's totals"),
        ("0,5;1.234;1\n1;2;3\n", "decimal commas"),
    ],
)
def test_bad_or_ambiguous_text(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_vectors(tmp_path / "a.csv")


def test_files_must_agree_on_the_order_of_named_columns(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n")
    (tmp_path / "b.csv").write_text("y,x\n2,1\n")
    with pytest.raises(InputError, match="another order"):
        VectorReader(tmp_path)


def test_text_ids_are_integers_only_if_all_print_as_such(tmp_path):
    (tmp_path / "a.csv").write_text("id,x,y\n12,1,2\n")
    assert next(iter(VectorReader(tmp_path, id_column="id"))).ids.tolist() == [12]
    (tmp_path / "b.csv").write_text("id,x,y\n7,1,2\n007,3,4\n")
    keys = [batch.keys.to_pylist() for batch in VectorReader(tmp_path, id_column="id")]
    assert keys == [["12"], ["7", "007"]]


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="needs files written by other projects")
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("diskann", (256, 128)),
        ("jvector/*.fvecs", (100, 128)),
        ("jvector/*.ivecs", (100, 100)),
        ("ngt", (5003, 128)),
        ("opensearch", (600, 16)),
        ("tiledb", (100, 128)),
    ],
)
def test_other_projects_files(name, shape):
    assert read_vectors(SAMPLES / name).shape == shape


def kept(inputs, names, **options):
    reader = VectorReader(inputs, keep_columns=names, **options)
    return pa.concat_tables(batch.columns for batch in reader.batches(cuts=[1]))


def test_kept_columns_have_one_schema_across_files(tmp_path):
    tenants = pa.array(["a", "b"]).dictionary_encode()
    table = pa.table({"v": lists(X[:2, :2]), "tenant": tenants, "price": pa.array([1, None], pa.int32())})
    pq.write_table(table, tmp_path / "1.parquet")
    feather.write_feather(table, tmp_path / "2.arrow")
    (tmp_path / "3.csv").write_text('tenant,price,v\n007,2.5,"[1, 2]"\nNA,NA,"[3, 4]"\n')
    assert kept(tmp_path, ["price", "tenant"]).to_pydict() == {
        "price": [1, None, 1, None, 2.5, None],
        "tenant": ["a", "b", "a", "b", "007", "NA"],
    }
    assert next(iter(VectorReader(tmp_path))).columns is None


def test_kept_columns_that_are_absent_or_disagree(tmp_path):
    np.save(tmp_path / "a.npy", X)
    with pytest.raises(InputError, match=r"a.npy: this format has no columns, so no 'price' to keep"):
        kept(tmp_path / "a.npy", ["price"])
    for name, price in (("1.parquet", 1), ("2.parquet", "one")):
        pq.write_table(pa.table({"v": [[1.0, 2.0]], "price": [price]}), tmp_path / name)
    with pytest.raises(InputError, match=r"1.parquet: it has no columns named 'cost'"):
        kept(tmp_path / "*.parquet", ["cost"])
    with pytest.raises(InputError, match=r"2.parquet: the column 'price' holds both int64 and string"):
        kept(tmp_path / "*.parquet", ["price"])


@pytest.mark.parametrize("kind", [pa.uuid(), pa.binary(16)])
def test_uuids_become_strings(tmp_path, kind):
    ids = [uuid.UUID(int=n * 7**40) for n in range(50)]
    column = pa.array([id_.bytes for id_ in ids], pa.binary(16)).cast(kind)
    pq.write_table(pa.table({"v": lists(X), "id": column}), tmp_path / "a.parquet")
    (batch,) = VectorReader(tmp_path, id_column="id").batches(3)
    assert batch.keys.to_pylist() == list(map(str, ids[3:]))


def test_bfloat16_arrays_are_vectors():
    np.testing.assert_array_equal(checks.vectors(X.astype(ml_dtypes.bfloat16)), X)


def test_categorical_ids(tmp_path):
    names = pa.array([f"doc {n}" for n in range(50)], pa.string_view())
    ids = pa.DictionaryArray.from_arrays(pa.array(range(49, -1, -1), pa.uint32()), names)
    feather.write_feather(pa.table({"id": ids, "v": lists(X)}), tmp_path / "a.arrow")
    (batch,) = VectorReader(tmp_path, id_column="id")
    assert batch.keys.to_pylist() == names.to_pylist()[::-1]
    assert VectorReader(tmp_path, id_column="id").read_ids().to_pylist() == batch.keys.to_pylist()


@pytest.mark.parametrize(
    "columns",
    [{"embedding": [{"values": v} for v in X]}, {"embedding": lists(X), "features": [["wifi"]] * 50}],
)
def test_names_like_a_vectors_that_are_no_rivals(tmp_path, columns):
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    np.testing.assert_array_equal(read_vectors(tmp_path), X)


def test_a_sparse_index_beyond_the_size(tmp_path):
    rows = spark(X)
    rows[7]["size"] = 2
    pq.write_table(pa.table({"features": rows}), tmp_path / "a.parquet")
    with pytest.raises(InputError, match="row 7 is a sparse vector with an index beyond"):
        read_vectors(tmp_path)


TOKENS = np.arange(800).reshape(50, 16).tolist()


@pytest.mark.parametrize("embedding", [lists(X), list(map(str, X.tolist()))])
def test_tokens_are_no_rival_of_an_embedding(tmp_path, embedding):
    pq.write_table(pa.table({"input_ids": TOKENS, "embedding": embedding}), tmp_path / "a.parquet")
    reader = VectorReader(tmp_path)
    np.testing.assert_array_equal(reader.take(), X)
    assert "'input_ids'" in reader.notes[0]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"input_ids": TOKENS}, "looks like tokens.*--column"),
        ({"other": TOKENS, "embedding": [v.tobytes() for v in X]}, "'embedding' may hold the vectors"),
        ({"clip": lists(X + 0.5), "embedding": lists(X)}, "'clip', 'embedding'.*--column"),
        ({"price": X[:, 0], "weight": X[:, 1]}, "not named like v0.*'1-2'"),
        ({"text": ["a"] * 50}, "no column of vectors"),
    ],
)
def test_a_doubtful_column_is_not_taken(tmp_path, columns, cause):
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    with pytest.raises(InputError, match=cause):
        VectorReader(tmp_path)


@pytest.mark.parametrize("state", [True, False])
def test_a_hugging_face_folder_is_read_once(tmp_path, state):
    for name in ("data-00000-of-00001", "cache-0123456789abcdef", *["data-00000-of-00002"] * state):
        stream(tmp_path / f"{name}.arrow", X)
    if state:
        (tmp_path / "state.json").write_text('{"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}')
    reader = VectorReader(tmp_path)
    assert len(reader) == len(X) and "cache-0123456789abcdef.arrow" in reader.notes[0]


def test_no_file_of_a_folder_is_left_out_in_silence(tmp_path):
    np.save(tmp_path / "a.npy", X)
    np.save(tmp_path / "empty.npy", np.array([]))
    others = ["_b.npy", "c.csv.xz", "d.txt", "metadata.jsonl"]
    for name in (*others, "_SUCCESS", "README.md"):
        (tmp_path / name).write_text("x")
    with pytest.warns(UserWarning, match="left out") as caught:
        np.testing.assert_array_equal(read_vectors(tmp_path), X)
    said = " ".join(str(warning.message) for warning in caught)
    assert all(name in said for name in others) and "README" not in said and "SUCCESS" not in said


def test_a_delta_table_with_old_files_is_refused(tmp_path):
    WRITERS["a.parquet"](tmp_path / "a.parquet", X)
    (tmp_path / "_delta_log").mkdir()
    (tmp_path / "_delta_log" / "000.json").write_text('{"add":{}}')
    assert len(VectorReader(tmp_path)) == len(X)
    (tmp_path / "_delta_log" / "001.json").write_text('{"remove":{}}')
    with pytest.raises(InputError, match="Delta table"):
        VectorReader(tmp_path)


@pytest.mark.parametrize(
    "pattern", ["run[1]/*.npy", "run[1]", "run[1]/a[2].npy", "*/a[2].npy", "r[tu]n?1?/a*"]
)
@pytest.mark.parametrize("remote", [False, True])
def test_brackets_in_names(tmp_path, monkeypatch, pattern, remote):
    monkeypatch.chdir(tmp_path)
    Path("run[1]").mkdir()
    np.save("run[1]/a[2].npy", X)
    filesystem = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()) if remote else None
    assert list(map(str, VectorReader(pattern, filesystem=filesystem).locations)) == ["run[1]/a[2].npy"]
