"""Decisions reach the server's audit."""

import time

import pytest

from lakewarden import Policy, _reports, _server
from servers import Mock
from stubs import allow, router


@pytest.fixture(autouse=True)
def _module(mock: Mock) -> None:
    mock.module = router({"eve": {"allow": False, "reasons": ["no grant"]}, "staff": allow(["a"], "TRUE"), "": allow()})


def outcome(policy: Policy, principal: str) -> str:
    decision = policy.decide(principal, "select", "t")
    return "allowed" if decision else decision.reasons[0]


def reported(mock: Mock) -> list[str]:
    return [report["principal"] for batch in mock.reports for report in batch]


def test_each_decision_is_reported_before_it_is_returned(mock: Mock, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(time, "time", lambda: 100.5)
    policy, request = mock.policy(), {"action": "select", "resource": "staff", "time": 100}
    assert policy.decide("ann", "select", "staff", dialect="duckdb", workspace="prod")
    options = {"dialect": "duckdb", "workspace": "prod"}
    assert mock.reports == [[request | options | {"principal": "ann", "allow": True, "restricted": True}]]
    assert not policy.decide("eve", "select", "staff")
    assert mock.reports[1:] == [[request | {"principal": "eve", "allow": False, "restricted": False}]]


def test_reports_wait_out_an_outage_and_a_full_queue_denies(mock: Mock, monkeypatch: pytest.MonkeyPatch) -> None:
    now = 0
    for module in _reports, _server:
        monkeypatch.setattr(module, "monotonic", lambda: now)
    monkeypatch.setattr(_reports, "MAX_WAITING", 2)
    policy = mock.policy()
    assert outcome(policy, "a") == "allowed"
    mock.statuses, mock.requests, now = {"policy.wasm": 503, "decisions": 503}, [], 10
    assert [outcome(policy, name) for name in "bc"] == ["allowed"] * 2
    assert "queue of decisions to report is full" in outcome(policy, "d")
    assert outcome(policy, "eve") == "no grant"
    assert mock.requests == ["policy.wasm", "decisions"]
    mock.statuses, now = {}, 20
    assert outcome(policy, "f") == "allowed"
    assert reported(mock) == ["a", "b", "c", "f"]


@pytest.mark.parametrize("status", [400, 403, 404, 307])
def test_a_refused_report_denies_and_loses_no_earlier_one(mock: Mock, status: int) -> None:
    policy = mock.policy(interval=0)
    mock.statuses["decisions"] = 503
    assert outcome(policy, "a") == "allowed"
    mock.statuses["decisions"] = status
    assert outcome(policy, "b").endswith(f"refused the decision's report with status {status}: not for [token]")
    mock.statuses.clear()
    assert outcome(policy, "c") == "allowed"
    assert reported(mock) == ["a", "c"]


def test_a_long_queue_goes_in_batches(mock: Mock, monkeypatch: pytest.MonkeyPatch) -> None:
    now = 0
    monkeypatch.setattr(_reports, "monotonic", lambda: now)
    policy, names = mock.policy(), [str(number) for number in range(1002)]
    mock.statuses["decisions"] = 503
    assert {outcome(policy, name) for name in names[:-1]} == {"allowed"}
    mock.statuses.clear()
    now = 5
    assert outcome(policy, names[-1]) == "allowed"
    assert ([len(batch) for batch in mock.reports], reported(mock)) == ([1000, 2], names)


def test_a_malformed_name_is_reported_as_short_valid_text(mock: Mock) -> None:
    outcome(mock.policy(), "\ud800" + "x" * 5000)
    assert reported(mock) == ["?" + "x" * 1999]
