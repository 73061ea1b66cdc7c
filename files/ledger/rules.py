"""What may be done to the files that a run finds. These functions touch no file."""

import enum
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..stamps import Stamp
from .states import Existing, State


class Action(enum.Enum):
    """What happens to a file that lies where a result is to be written."""

    REPLACE = enum.auto()
    SET_ASIDE = enum.auto()  # it moves to a folder `earlier-N`
    KEEP = enum.auto()  # it is named, and the result is not written
    REFUSE = enum.auto()  # it is somebody else's, so the run stops


def action_for(existing: Existing | None, on_edit: Action) -> Action:
    """The action for one file. `on_edit` is that for a file which may hold a user's work."""
    if existing is None or existing.state in (State.INTACT, State.DAMAGED):
        return Action.REPLACE
    return Action.REFUSE if existing.state == State.FOREIGN else on_edit


class Plan(NamedTuple):
    """What happens to the files of one input, by their suffixes."""

    write: Sequence[str] = ()
    stay: Sequence[str] = ()  # in the manifest's entry, beside those that are written
    remove: Sequence[str] = ()  # before anything is written, since they would contradict it
    edits: Sequence[str] = ()  # kept, and named to the user
    refuse: str | None = None  # somebody else's file is in the way


def plan_results(
    found: Mapping[str, Existing],
    wanted: Sequence[str],
    stamp: Stamp,
    *,
    sidecar: str,
    needs_sidecar: bool,
    was_current: bool,
    replace: bool,
) -> Plan:
    """Bring an input's files up to `stamp`, so that they agree at every moment and no edit is lost.

    The first of `wanted` is the primary result, and the others are derived from it. `was_current`
    says that the manifest's last entry has this stamp.
    """
    primary = wanted[0]
    actions = {suffix: action_for(existing, Action.KEEP) for suffix, existing in found.items()}
    own = [suffix for suffix in found if actions[suffix] == Action.REPLACE]
    edited = [suffix for suffix in found if actions[suffix] == Action.KEEP]
    foreign = [suffix for suffix in found if actions[suffix] == Action.REFUSE]
    intact = [suffix for suffix in own if found[suffix].state == State.INTACT]
    current = [suffix for suffix in intact if found[suffix].stamp == stamp]
    # A sidecar is written with the primary result, and stays with it.
    derived = [suffix for suffix in own if suffix != sidecar]

    is_primary_kept = primary in foreign or (primary in edited and not replace)
    of_the_original = derived if is_primary_kept else []
    if in_the_way := [suffix for suffix in foreign if suffix in wanted]:
        return Plan(remove=of_the_original, refuse=in_the_way[0])

    # An edited file is taken to agree with the primary result that it lay beside.
    is_primary_lost = primary not in intact + edited
    is_primary_unchanged = primary in current or (is_primary_lost and was_current)
    if not (replace or is_primary_unchanged):
        # With the manifest lost, an edit that dropped the stamp looks foreign.
        edits = edited + foreign if primary in own else edited
        if edits:
            return Plan(remove=of_the_original, edits=edits)

    if needs_sidecar and primary in current and sidecar not in current + edited:
        current.remove(primary)
    stay, edits = current, []
    if is_primary_unchanged:
        edits = [] if replace else [suffix for suffix in edited if suffix in wanted]
        stay = current + [suffix for suffix in edited if suffix not in wanted] + edits
    return Plan(
        write=[suffix for suffix in wanted if suffix not in stay],
        stay=stay,
        remove=[suffix for suffix in own + edited if suffix not in stay and suffix != primary],
        edits=edits,
    )


def plan_measurements(
    found: Mapping[str, Existing], wanted: Sequence[str], stamp: Stamp, *, replace: bool
) -> Plan:
    """Bring files up to `stamp` that describe labels which the run does not write.

    None is derived from another, so an edit of one holds up no other.
    """
    actions = {suffix: action_for(existing, Action.KEEP) for suffix, existing in found.items()}
    own = [suffix for suffix in found if actions[suffix] == Action.REPLACE]
    edited = [suffix for suffix in found if actions[suffix] == Action.KEEP]
    current = [s for s in own if found[s].state == State.INTACT and found[s].stamp == stamp]
    outdated = [suffix for suffix in own if suffix not in current]
    if in_the_way := [suffix for suffix in wanted if actions.get(suffix) == Action.REFUSE]:
        return Plan(remove=outdated, refuse=in_the_way[0])

    contested = [suffix for suffix in edited if suffix in wanted or found[suffix].stamp != stamp]
    replaced = contested if replace else []
    stay = current + [suffix for suffix in edited if suffix not in replaced]
    return Plan(
        write=[suffix for suffix in wanted if suffix not in stay],
        stay=stay,
        remove=outdated + replaced,
        edits=[] if replace else contested,
    )
