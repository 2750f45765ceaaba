"""Each mask in `system.masks`, through one tag policy on columns of many types."""

import pytest

from engines import Reader
from home import STOCK, STOCK_MASKS, Home, Reference


@pytest.fixture(scope="session")
def reference(home: Home) -> Reference:
    return home.read((mask, STOCK) for mask in STOCK_MASKS)


@pytest.mark.parametrize("mask", STOCK_MASKS)
def test_same_rows(mask: str, read: Reader, reference: Reference) -> None:
    assert read(mask, STOCK) == reference[mask, STOCK]
