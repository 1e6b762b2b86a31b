"""The clock for single ops: CUDA events around one call, with a cold L2 and none of the host's time."""

from weakref import WeakKeyDictionary

import torch

from gpt2_prof.core.library import Action

SHORTEST_SPIN, LONGEST_SPIN = 1 << 17, 1 << 23  # GPU cycles: about 0.07 to 5 ms


class ColdClock:
    def __init__(self) -> None:
        l2_bytes = torch.cuda.get_device_properties(0).L2_cache_size
        self.filler = torch.rand(max(l2_bytes, 1 << 24), device="cuda")  # four times L2
        self.start, self.end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        self.spins: WeakKeyDictionary[Action, int] = WeakKeyDictionary()

    def __call__(self, action: Action) -> float:
        spin = self.spins.get(action, SHORTEST_SPIN)
        action.prepare()
        self.filler.sum()  # reading leaves no dirty lines for the call to write back
        torch.cuda._sleep(spin)  # type: ignore[no-untyped-call]
        self.start.record()
        action.run()
        self.end.record()
        # If the GPU is already past the first event, it may have waited for the host. Spin longer, then.
        host_was_late = self.start.query()  # type: ignore[no-untyped-call]
        self.end.synchronize()
        if host_was_late and spin < LONGEST_SPIN:  # a call that synchronizes is late after any spin
            self.spins[action] = 2 * spin
            return self(action)
        return float(self.start.elapsed_time(self.end))
