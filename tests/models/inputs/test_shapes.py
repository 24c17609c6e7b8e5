from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.models import Source, input_names, parse_shapes
from orchestrator.models.inputs.shapes import resolve
from orchestrator.models.source import Input

TOKENS = {"ids": ("batch_size", "sequence_length"), "mask": ("batch_size", "sequence_length")}


def source(declared):
    return Source(
        "m", "", tuple(Input(name, "float32", d) for name, d in declared.items()), 17, Path(), Path()
    )


def resolved(declared, batch=None, *flags, arrays=None):
    batch, specs, _ = resolve(source(declared), batch, parse_shapes(flags), arrays or {})
    return batch, [spec.shape for spec in specs]


@given(
    st.text("ab.:=/ _1", min_size=1).filter(lambda name: name == name.strip()),
    st.lists(st.integers(1, 10**6), min_size=1, max_size=6),
    st.sampled_from(["x", "X", "×", ",", ", "]),
)
def test_shape_flag_keeps_any_name(name, sizes, between):
    assert parse_shapes([f"{name}={between.join(map(str, sizes))}"]) == {name: tuple(sizes)}


@pytest.mark.parametrize(
    "text",
    ["1x3", "a=", "=1", "a=1xx3", "a=-1x3", "a=1.5", "a=²", "a=" + "9" * 5000],
    ids=lambda t: t[:9],
)
def test_bad_shape_flag_is_refused(text, refusal):
    assert refusal(parse_shapes, [text])


@pytest.mark.parametrize(
    ("declared", "batch", "flags", "expected"),
    [
        (TOKENS, None, ["ids=2x128"], (2, [(2, 128), (2, 128)])),
        (TOKENS, 8, ["mask=1x128"], (8, [(8, 128), (8, 128)])),
        (TOKENS, None, ["sequence_length=16"], (1, [(1, 16), (1, 16)])),
        (TOKENS, None, ["sequence_length=16", "batch_size=3"], (3, [(3, 16), (3, 16)])),
        ({"input:0": ("unk__1", 4), "input.1": ("unk__2", 5)}, 3, [], (3, [(3, 4), (3, 5)])),
        ({"a": (None, 4), "b": (None, 4)}, None, ["a=25x4", "b=66x4"], (25, [(25, 4), (66, 4)])),
        ({"x": ("seq", "batch", 4)}, 2, ["seq=9"], (2, [(9, 2, 4)])),
        ({"x": (8, 4), "table": (10, 4), "scale": ()}, None, [], (8, [(8, 4), (10, 4), ()])),
        ({"x": (1, 4)}, None, ["x=5x4"], (5, [(5, 4)])),
        ({"x": None}, 4, ["x=1x7"], (4, [(4, 7)])),
        ({"x": (7,)}, None, [], (1, [(7,)])),
    ],
)
def test_batch_and_shapes_follow_the_flags(declared, batch, flags, expected):
    assert resolved(declared, batch, *flags) == expected


@pytest.mark.parametrize(
    ("declared", "batch", "flags", "words"),
    [
        (TOKENS, None, [], "each SIZE: --shape sequence_length=SIZE"),
        ({"x": ("N", 3, "h", "w + 1")}, 2, [], "--shape h=SIZE --shape 'w + 1=SIZE'"),
        ({"x:0": (None, None, None, 3)}, 2, [], "--shape x:0=2xSIZExSIZEx3"),
        ({"x": (1, 4), "boxes": ("count", 4)}, None, [], "--shape count=SIZE"),
        ({"x": None}, 2, [], "--shape x=SIZE"),
        (TOKENS, None, ["ids=1x8", "mask=1x9"], 'disagree about "sequence_length"'),
        (TOKENS, None, ["ids=1x8", "mask=2x8"], "disagree about the batch"),
        (TOKENS, None, ["ids=1x8", "ids=1x9"], "two shapes"),
        (TOKENS, None, ["idz=1x8"], "takes: ids, mask, batch_size, sequence_length"),
        (TOKENS, None, ["ids=8"], "that input is [batch_size, sequence_length]"),
        (TOKENS, None, ["sequence_length=1x8"], "--shape sequence_length=8"),
        (TOKENS, 10**12, ["ids=1x8"], "limit of 1 GB"),
        (TOKENS, 0, ["ids=1x8"], "1 or more"),
        (TOKENS, None, ["ids=0x8"], "nothing to time"),
        ({"x": ("N", 4)}, None, ["x=1x5"], "fixed at 4"),
        ({"x": (7,)}, 2, [], "no batch dimension"),
    ],
)
def test_missing_or_conflicting_sizes_say_what_to_type(declared, batch, flags, words, refusal):
    assert words in refusal(resolved, declared, batch, *flags)


def test_shape_flag_must_agree_with_given_inputs(refusal):
    assert "in --inputs (1x9)" in refusal(resolved, TOKENS, None, "ids=1x8", arrays={"ids": (1, 9)})


def test_names_include_dimensions():
    assert input_names(source(TOKENS)) == {"ids", "mask", "batch_size", "sequence_length"}
