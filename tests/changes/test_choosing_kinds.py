import pytest

from mcl_actions import Error, diff
from tests.rig import mcl

EVENT = mcl.event("globalTags", mcl.tags("old"), mcl.tags("new"))


@pytest.mark.parametrize(
    ("kinds", "found"),
    [(["tag.added"], {"tag.added"}), ("tag.added", {"tag.added"}), (["tag.*"], {"tag.added", "tag.removed"})],
)
def test_kinds_are_named_as_in_when(kinds, found):
    assert {change.kind for change in diff(EVENT, kinds)} == found


def test_a_misspelt_kind_is_no_silent_non_match():
    with pytest.raises(Error, match=r"'tag\.add' is not a kind"):
        diff(EVENT, ["tag.add"])
