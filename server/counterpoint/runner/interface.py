"""What the engine needs of a runner."""

from typing import Protocol

from torch import Tensor

from counterpoint.protocol.step import Step
from counterpoint.steering.predictions import OutputLayer


class Runner(Protocol):
    output_layer: OutputLayer

    def run(self, step: Step, previous_samples: Tensor | None) -> Tensor:
        """The last hidden state of each of the step's rows. It is valid until the next run."""

    def touch_next_page(self, untouched: range) -> bool:
        """Have the system back one of the next untouched pages, so that no step waits for that. Says if one was due."""
