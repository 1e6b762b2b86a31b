"""A variant's main kernel before and after, in a few of Nsight Compute's own readings."""

from collections.abc import Sequence

from gpt2_prof.core.metrics import Metric
from gpt2_prof.report.blocks import Table
from gpt2_prof.report.charts.times import exhibit_name
from gpt2_prof.techniques import readings
from gpt2_prof.techniques.effects import where
from gpt2_prof.techniques.technique import CountedPair


def counter_table(pair: CountedPair, metrics: Sequence[Metric]) -> Table | None:
    """Return the metrics that both sides have. A kernel whose result is wrong gets no duration."""
    old, before, new, after = pair
    shown = [m for m in metrics if m.of(before) is not None and m.of(after) is not None]
    if not shown:
        return None
    if not new.wrong and before.ms and after.ms:
        shown.insert(0, readings.DURATION)
    is_sum = any(
        part.pieces or part.main_launches > (part.calls or part.main_launches) for part in (old, new)
    )
    caption = f"One call of {where(new)}{', over all its launches' if is_sum else ''}."
    rows = [[metric.label, metric.cell(before), metric.cell(after)] for metric in shown]
    header = ["Nsight Compute", old.variant, new.variant]
    return Table(exhibit_name("counters", new.variant), caption, header, rows, "lrr", narrow=True)
