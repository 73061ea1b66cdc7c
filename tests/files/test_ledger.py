"""The ledger's rules, as a table of the states that a run can find."""

import itertools

import pytest

from smalti.files.ledger.rules import Action, Plan, action_for, plan_measurements, plan_results
from smalti.files.ledger.states import Existing, State
from smalti.files.stamps import Stamp

NOW, BEFORE = Stamp("now", "input"), Stamp("before", "input")
STATES = {
    "current": Existing(State.INTACT, NOW, 1, 1),
    "outdated": Existing(State.INTACT, BEFORE, 1, 1),
    "edited": Existing(State.EDITED, NOW, 1, 1),
    "damaged": Existing(State.DAMAGED, None, 1, 1),
    "foreign": Existing(State.FOREIGN, None, 1, 1),
    "absent": None,
}
LABELS, TABLE = "labels", "table"


def plan(labels, table, *, wanted=(LABELS, TABLE), replace=False, was_current=True):
    found = {name: STATES[state] for name, state in [(LABELS, labels), (TABLE, table)]}
    return plan_results(
        {name: existing for name, existing in found.items() if existing},
        wanted,
        NOW,
        sidecar="sidecar",
        needs_sidecar=False,
        was_current=was_current,
        replace=replace,
    )


@pytest.mark.parametrize(
    ("labels", "table", "expected"),
    [
        ("absent", "absent", Plan(write=[LABELS, TABLE])),
        ("current", "current", Plan(stay=[LABELS, TABLE])),
        ("current", "absent", Plan(write=[TABLE], stay=[LABELS])),
        ("current", "damaged", Plan(write=[TABLE], stay=[LABELS], remove=[TABLE])),
        ("current", "edited", Plan(stay=[LABELS, TABLE], edits=[TABLE])),
        ("current", "foreign", Plan(refuse=TABLE)),
        ("outdated", "outdated", Plan(write=[LABELS, TABLE], remove=[TABLE])),
        ("outdated", "edited", Plan(edits=[TABLE])),
        ("damaged", "current", Plan(write=[LABELS], stay=[TABLE])),
        ("damaged", "edited", Plan(write=[LABELS], stay=[TABLE], edits=[TABLE])),
        ("edited", "current", Plan(remove=[TABLE], edits=[LABELS])),
        ("edited", "edited", Plan(edits=[LABELS, TABLE])),
        ("foreign", "current", Plan(remove=[TABLE], refuse=LABELS)),
    ],
)
def test_the_plan_for_labels_and_their_table(labels, table, expected):
    found = plan(labels, table)
    assert found.refuse == expected.refuse
    assert list(map(list, found[:4])) == list(map(list, expected[:4]))


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("was_current", [False, True])
@pytest.mark.parametrize("wanted", [[LABELS], [LABELS, TABLE]])
def test_in_no_state_is_a_user_s_file_lost(wanted, was_current, replace):
    protected = ["foreign"] if replace else ["foreign", "edited"]
    for states in itertools.product(STATES, repeat=2):
        found = plan(*states, wanted=wanted, replace=replace, was_current=was_current)
        for name, state in zip((LABELS, TABLE), states, strict=True):
            assert state not in protected or name not in [*found.write, *found.remove], states
        if not (found.refuse or found.edits):
            assert set(wanted) <= {*found.write, *found.stay}, states


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("wanted", [[], [TABLE]])
def test_measurements_lose_no_user_s_file_and_leave_none_outdated(wanted, replace):
    for state, existing in STATES.items():
        found = plan_measurements(
            {TABLE: existing} if existing else {}, wanted, NOW, replace=replace
        )
        is_kept = state in ("current", "foreign") or (
            state == "edited" and not (replace and wanted)
        )
        assert (TABLE in found.write) == bool(wanted and not is_kept), state
        assert (TABLE in found.remove) == bool(existing and not is_kept), state


@pytest.mark.parametrize("on_edit", [Action.KEEP, Action.SET_ASIDE])
def test_the_action_for_a_file_of_a_capture_a_fit_or_a_mesh(on_edit):
    expected = dict.fromkeys(STATES, Action.REPLACE) | {"edited": on_edit, "foreign": Action.REFUSE}
    assert {name: action_for(state, on_edit) for name, state in STATES.items()} == expected
