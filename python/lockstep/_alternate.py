"""Trains the parts of a model in turns, as a GAN's discriminator and generator are."""

from collections.abc import Sequence

from torch import nn

from lockstep._fit_types import Callback, End, Start, Step


class Alternate(Callback):
    """Freezes all of `turns` but one in each step, and goes round them. A part may come several times.

    An optimizer leaves a frozen part and its state alone. The turn follows from the step, so it survives a resume.
    """

    def __init__(self, turns: Sequence[nn.Module]) -> None:
        self._turns = list(turns)
        self._trained = {part: [each for each in part.parameters() if each.requires_grad] for part in self._turns}
        every = [id(each) for trained in self._trained.values() for each in trained]
        if not self._turns or not all(self._trained.values()) or len(set(every)) < len(every):
            raise ValueError("Alternate needs parts that each have parameters to train, and share none of them")

    @property
    def part(self) -> nn.Module:
        """Whose turn it is. The loss asks this."""
        return next(part for part, trained in self._trained.items() if trained[0].requires_grad)

    def on_start(self, start: Start) -> None:
        self._take_turn(start.step)

    def on_step(self, step: Step) -> None:
        self._take_turn(step.step)

    def on_end(self, end: End) -> None:
        for trained in self._trained.values():
            for parameter in trained:
                parameter.requires_grad_(True)

    def _take_turn(self, steps_made: int) -> None:
        for part, trained in self._trained.items():
            for parameter in trained:
                parameter.requires_grad_(part is self._turns[steps_made % len(self._turns)])
