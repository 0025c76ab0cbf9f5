import yaml
from hypothesis import given
from hypothesis import strategies as st

from mcl_actions.console.comparison import compare
from tests.rig import mcl

KEYS = st.sampled_from("abc")
VALUES = st.recursive(
    st.none() | st.integers(0, 2) | KEYS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)
ASPECTS = st.dictionaries(KEYS, VALUES, min_size=1)


def pairs_of(before, after):
    return [pair for hunk in compare(before, after).hunks for pair in hunk]


@given(ASPECTS)
def test_a_first_write_reads_back_as_yaml(aspect):
    assert yaml.safe_load("\n".join(pair.after for pair in pairs_of(None, aspect))) == aspect


@given(ASPECTS, ASPECTS)
def test_a_line_differs_exactly_when_the_aspects_do(before, after):
    assert any(pair.differs for pair in pairs_of(before, after)) == (before != after)


def test_two_edits_far_apart_in_a_wide_table_are_each_shown_with_their_column():
    names = [f"c{number}" for number in range(3000)]
    edited = [*names[:5], *names[6:-1], {"fieldPath": "c2999", "nullable": False}]
    pairs = pairs_of(mcl.schema(*names), mcl.schema(*edited))
    assert [pair.after.strip() for pair in pairs if pair.differs and pair.after] == ["- nullable: false"]
    named = {pair.before.strip(): pair.differs for pair in pairs if "fieldPath" in pair.before}
    assert named.items() >= {'fieldPath: "c5"': True, 'fieldPath: "c2999"': False}.items()
    assert len(pairs) < 30


def test_more_than_a_page_can_hold_is_cut_and_says_so():
    assert compare(None, mcl.schema(*map(str, range(100)))).is_cut
    assert not compare(None, mcl.schema("id")).is_cut
