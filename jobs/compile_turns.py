"""Makes a worker process wait for a kernel that another is compiling, and then load it."""

from collections.abc import Callable
from typing import Any

from numba.core.caching import Cache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher


def compile_in_turns(ask: Callable[[], bool], end_turn: Callable[[], object]) -> None:
    """From now on, this process compiles a kernel that the cache lacks only in its turn.

    `ask` gives True for the turn, or waits until another's has ended and gives False. Numba has no
    hook between a miss and the compilation, so two of its methods are wrapped.
    """
    load, compile_now = Cache.load_overload, Dispatcher.compile
    has_turn = False

    def load_or_take_turn(cache: Any, *key: Any) -> Any:
        nonlocal has_turn
        while (found := load(cache, *key)) is None and not has_turn:
            has_turn = ask()
        return found

    def compile_and_end_turn(dispatcher: Any, signature: Any) -> Any:
        nonlocal has_turn
        with global_compiler_lock:
            had_turn = has_turn  # for the kernel that calls this one
            try:
                return compile_now(dispatcher, signature)
            finally:
                if has_turn and not had_turn:
                    has_turn = False
                    end_turn()

    Cache.load_overload, Dispatcher.compile = load_or_take_turn, compile_and_end_turn
