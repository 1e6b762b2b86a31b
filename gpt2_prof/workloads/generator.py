"""A team's model, driven token by token through shims/gpt2prof_driver.h."""

import ctypes
from collections.abc import Sequence
from functools import cached_property, partial

from gpt2_prof.core import Shape
from gpt2_prof.core.library import Action, ModelLibrary, c_ints

PADDING = 4  # the course's program rounds T up to a multiple of this


class Generator:
    """Each step gives the logits at one position, and chooses the next token from them.

    The tokens that are fed in come from `rows`, whatever was chosen, so every variant does the same work.
    """

    def __init__(self, library: ModelLibrary, tokens: Sequence[int], shape: Shape, last: int) -> None:
        """`tokens` holds the shape's B rows. No step will be at a position beyond `last`."""
        self.library, self.last, self.temperature = library, last, 0.0
        self.rows = [list(tokens[row * shape.length : (row + 1) * shape.length]) for row in range(shape.B)]
        self.chosen = c_ints([0] * shape.B)
        self.has_cache, self._resizes, self._positions = (
            library.call(f"gpt2prof_{name}", returns=ctypes.c_int)
            for name in ("has_cache", "resizes", "positions")
        )

    def prompt(self, length: int) -> Action:
        """Return the action that begins new sequences with their first `length` tokens."""
        return self._action(0, length, length - 1) if self.has_cache else self.step(length - 1)

    def step(self, position: int) -> Action:
        if self.has_cache:
            return self._action(position, 1, 0)
        return self._action(0, self.width(position), position)

    def up_to(self, position: int, prompt: int) -> Action:
        """Return the action that gives a position's logits: the prompt of that length, or a step after it."""
        return self.step(position) if position >= prompt else self.prompt(prompt)

    def width(self, position: int) -> int:
        """Return the T with which a variant without a cache computes this position."""
        length = (position if self._resizes else self.last) + 1
        return min(length + -length % PADDING, self._positions)

    def _action(self, position: int, count: int, last: int) -> Action:
        rows = (row[position : position + count] for row in self.rows)
        tokens = c_ints([token for row in rows for token in row + [0] * (count - len(row))])
        arguments = tokens, len(self.rows), count, position, last, self.temperature, self.chosen

        def prepare() -> None:
            self.library.cache_owner = self
            self.library.call("gpt2prof_before_step", position)

        return Action(partial(self.library.call, "gpt2prof_step", *arguments), prepare)

    def do(self, action: Action) -> None:
        action.prepare()
        self.library.wait()
        action.run()
        self.library.wait()

    def _logits_after_step(self, position: int) -> bytes:
        """Take a step, and return enough of its logits to tell two steps apart."""
        self.do(self.step(position))
        values = (ctypes.c_float * min(64, self.library.call("gpt2prof_vocab", returns=ctypes.c_int)))()
        self.library.copy_logits(values, len(values))
        return bytes(values)

    def obeys_position(self, position: int) -> bool:
        """Whether a step gives the same logits twice. A cache that counts its own length does not."""
        return not self.has_cache or self._logits_after_step(position) == self._logits_after_step(position)

    def _fill_before(self, position: int) -> None:
        """Fill the cache up to a position. It ends with a step, since the first one may reallocate."""
        self.do(self.prompt(max(1, position - 1)))
        if position > 1:
            self.do(self.step(position - 1))

    @cached_property
    def _repeatable(self) -> bool:
        if self.last < 2:
            return False
        self.do(self.prompt(self.last - 1))
        return self.obeys_position(self.last - 1)

    def last_step(self) -> Action:
        """Return the step at `last`, which can be repeated. It refills the cache only if it has to."""
        step = self.step(self.last)

        def prepare() -> None:
            if self.has_cache and not (self._repeatable and self.library.cache_owner is self):
                self._fill_before(self.last)
            step.prepare()

        return Action(step.run, prepare)
