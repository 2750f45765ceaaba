from collections.abc import Callable

import polars as pl
import pytest

from lakewarden import Denied, Policy
from lakewarden.polars import govern
from stubs import allow

Replying = Callable[[object], Policy]


def test_a_lazy_frame_stays_lazy_and_later_steps_see_only_the_result(replying: Replying) -> None:
    source = pl.LazyFrame({"r": ["raw", "raw", "hidden"]})
    governed = govern(source, replying(allow(["r"], "\"r\" = 'raw'", {"r": "'*'"})), principal="ann", table="t")
    assert governed.select(pl.len()).collect().item() == 2
    assert governed.filter(r="raw").collect().is_empty()


@pytest.mark.parametrize("kind", [pl.Enum(["z", "a"]), pl.Categorical()])
def test_categories_are_text(replying: Replying, kind: pl.DataType) -> None:
    source = pl.DataFrame({"r": ["z", "a"]}, {"r": kind})
    policy = replying(allow(["r"], "\"r\" < 'z'", {"r": 'upper("r")'}))
    assert govern(source, policy, principal="ann", table="t").rows() == [("A",)]


@pytest.mark.parametrize("name", ["*", "^a$"])
def test_sql_never_reads_a_name_as_a_pattern(replying: Replying, name: str) -> None:
    source = pl.DataFrame({name: ["EU", "US"], "a": ["US", "EU"]})
    policy = replying(allow([name, "a"], f"\"{name}\" = 'EU'", {name: f'lower("{name}")'}))
    assert govern(source, policy, principal="ann", table="t").rows() == [("eu", "US")]


def test_an_older_polars_denies(replying: Replying, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(pl, "__version__", "1.35.2")
    with pytest.raises(Denied, match=r"2\.2 or later"):
        govern(pl.DataFrame({"r": ["EU"]}), replying(allow(["r"], "TRUE")), principal="ann", table="t")
