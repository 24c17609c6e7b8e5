import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

LOOKUP = """(int64[N,200] ids, float[N,200,1] scale) => (float[N,200,3] y) {
    e = Gather(table, ids) y = Mul(e, scale) }"""
IDS, SCALE = np.arange(400).reshape(2, 200) % 7, np.ones((2, 200, 1))
FILE = Path("values.npz")


@pytest.fixture
def lookup(make):
    return make(LOOKUP, table=(7, 3))


@pytest.mark.parametrize(
    ("body", "highest"),
    [
        ("y = Gather(big, i)", 499),
        ("c = Cast<to=6>(i) t = Transpose(c) y = Gather<axis=1>(big, t)", 4),
        ("a = Gather(big, i) b = Gather(small, i) y = Add(a, b)", 6),
        ("j = Add(i, two) y = Gather(small, j)", 4),
        ("j = Mul(i, two) y = Gather(small, j)", 1),
    ],
)
def test_generated_indices_fill_their_table_and_stay_in_it(body, highest, make, ready, feed, run):
    model = make(f"(int64[N,5000] i) => (float[] y) {{ {body} }}", big=(500, 5), small=(7, 5), two=2)
    workload, files = ready(model)
    values = feed(workload, files)
    assert (values["i"].min(), values["i"].max()) == (0, highest)
    assert np.isfinite(run(files.graph, values)).all()


def test_generated_masks_positions_and_roots_are_sensible(make, ready, feed):
    inputs = (
        "int64[1,9] attention_mask, bool[1,9] padding_mask, int32[1,9] position_ids, float[1,9] x, float16 t"
    )
    values = feed(*ready(make(f"({inputs}) => (float[1,9] y) {{ y = Sqrt(x) }}")))
    assert values["attention_mask"].all() and not values["padding_mask"].any()
    assert values["position_ids"].tolist() == [list(range(9))] and (values["x"] > 0).all()
    assert (values["t"].shape, values["t"].dtype, values["position_ids"].dtype) == ((), "float32", "int32")


@pytest.mark.parametrize(
    ("kind", "body", "number", "is_bytes"),
    [
        ("int32", "f = Cast<to=1>(x) y = Div(f, k)", 255, True),
        ("float", "t = Transpose(x) y = Mul(k, t)", 1 / 127.5, True),
        ("float", "y = Sub(x, k)", 117, True),
        ("float", "y = Div(k, x)", 255, False),
        ("float", "y = Div(x, k)", 8, False),
    ],
)
def test_an_input_that_the_model_scales_down_gets_bytes(kind, body, number, is_bytes, make, ready, feed):
    model = make(f"({kind}[1,5000] x) => (float[] y) {{ k = Constant<value_float={number:f}>() {body} }}")
    values = feed(*ready(model))["x"]
    assert ((values.min(), values.max()) == (0, 255)) == is_bytes


def test_given_arrays_set_the_batch_and_take_the_models_types(lookup, ready, feed):
    np.savez_compressed(FILE, scale=np.asfortranarray(SCALE), ids=IDS.astype(">i4"))
    workload, files = ready(lookup, inputs=FILE)
    values = feed(workload, files)
    assert (workload.batch, values["ids"].dtype, values["scale"].dtype) == (2, "int64", "float32")
    np.testing.assert_array_equal(values["ids"], IDS)
    np.savez(FILE, IDS, SCALE * 2)
    assert ready(lookup, inputs=FILE)[0].inputs_hash != workload.inputs_hash


@pytest.mark.parametrize(("batch", "rows"), [(1, [0]), (5, [0, 1, 0, 1, 0])])
def test_given_samples_are_repeated_or_cut_to_the_batch(batch, rows, lookup, ready, feed):
    np.savez(FILE, ids=IDS, scale=SCALE)
    np.testing.assert_array_equal(feed(*ready(lookup, inputs=FILE, batch=batch))["ids"], IDS[rows])


def test_one_input_takes_npy_or_a_tensor_file(make, ready, feed, lookup, refusal):
    model, array = make("(float[N,?] x) => (float[N,?] y) { y = Relu(x) }"), np.eye(3, dtype="float32")
    np.save("x.npy", array)
    onnx.save_tensor(onnx.numpy_helper.from_array(array, "other"), "x.pb")
    for path in (Path("x.npy"), Path("x.pb")):
        np.testing.assert_array_equal(feed(*ready(model, inputs=path))["x"], array)
        assert "holds one array" in refusal(ready, lookup, inputs=path)


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"ids": IDS}, "no array for scale"),
        ({"ids": IDS, "scales": SCALE}, 'did you mean "scale"'),
        ({"ids": IDS, "scale": np.array([{}])}, "never unpickled"),
        ({"ids": IDS + 0.5, "scale": SCALE}, "int64 cannot hold"),
        ({"ids": IDS + 1, "scale": SCALE}, "below 7"),
        ({"ids": IDS, "scale": SCALE * 1e300}, "NaN or infinite"),
        ({"ids": IDS[0], "scale": SCALE}, "that input is [N, 200]"),
        ({"ids": IDS[:1], "scale": SCALE}, "disagree about the batch"),
        ({"ids": IDS[:0], "scale": SCALE[:0]}, "1 or more"),
    ],
)
def test_unfit_arrays_say_why(arrays, words, lookup, ready, refusal):
    np.savez(FILE, **arrays)
    assert words in refusal(ready, lookup, inputs=FILE)


def test_missing_or_damaged_file_says_so(lookup, ready, refusal):
    assert "is not a file" in refusal(ready, lookup, inputs=FILE)
    np.savez(FILE, ids=IDS, scale=SCALE)
    for content in (b"", b"1,2,3\n", FILE.read_bytes()[:999], b"\x93NUMPY\1\0\4\0{(((", b"\x80\4."):
        FILE.write_bytes(content)
        assert "is damaged" in refusal(ready, lookup, inputs=FILE)


def test_huge_array_is_refused_from_its_header(lookup, ready, refusal):
    with zipfile.ZipFile(FILE, "w") as archive:
        for name in ("ids.npy", "scale.npy"):
            with archive.open(name, "w") as member:
                header = {"descr": "<i8", "fortran_order": False, "shape": (10**9, 200)}
                np.lib.format.write_array_header_1_0(member, header)
    assert "limit of 1 GB" in refusal(ready, lookup, inputs=FILE)
