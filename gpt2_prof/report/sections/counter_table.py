"""A variant's main kernel before and after, in a few of Nsight Compute's own readings."""

from collections.abc import Sequence

from gpt2_prof.core.metrics import Metric
from gpt2_prof.ops import OP_OF_PART
from gpt2_prof.report.blocks import Table
from gpt2_prof.report.charts.times import exhibit_name
from gpt2_prof.techniques import readings
from gpt2_prof.techniques.effects import fell, rose, where
from gpt2_prof.techniques.technique import CountedPair


def counter_table(pair: CountedPair, metrics: Sequence[Metric], is_main_kernel: bool = False) -> Table | None:
    """Return the metrics that both sides have. The PDF leaves out a table whose columns are the same."""
    old, before, new, after = pair
    shown = [m for m in dict.fromkeys(metrics) if m.of(before) is not None and m.of(after) is not None]
    if old.tensor != new.tensor and readings.TENSOR_PIPE not in shown:  # alone, it compares unlike things
        shown = [metric for metric in shown if metric is not readings.FP32_PIPE]
    if not shown:
        return None
    is_scaled = before.scaled or after.scaled
    if before.ms and after.ms and not is_scaled:  # a few launches with cold caches overstate a call's time
        shown.insert(0, readings.DURATION)
    is_sum = any(
        part.pieces or part.main_launches > (part.calls or part.main_launches) for part in (old, new)
    )
    launches = ", scaled up from some launches" if is_scaled else ", over all its launches" if is_sum else ""
    caption = f"{'The main kernel in one' if is_main_kernel else 'One'} call of {where(new)}{launches}."
    op = OP_OF_PART[new.name].name if new.name in OP_OF_PART else "the result"
    caption += f" In {new.variant}, {op} is wrong." if new.wrong else ""
    rows = [[metric.label, metric.cell(before), metric.cell(after)] for metric in shown]
    header = ["Nsight Compute", old.variant, new.variant]
    differs = any(
        fell(m.of(before), m.of(after), 1.01) or rose(m.of(before), m.of(after), 1.01) for m in shown
    )
    name = exhibit_name("counters", new.variant)
    return Table(name, caption, header, rows, "lrr", narrow=True, in_pdf=differs)
