"""What a table says of a variant that changes the model's output on purpose."""

from gpt2_prof.analysis.results import Results
from gpt2_prof.core.units import number, percent
from gpt2_prof.runs.records import Perplexity


def change_in(score: Perplexity) -> str:
    """Return the change from the unchanged model's perplexity: `+3.1%`, or `×12.0` once it has doubled."""
    if score.ratio >= 2:
        return f"×{number(score.ratio)}"
    change, sign = abs(score.ratio - 1), "−" if score.ratio < 1 else "+"
    return "±0.0%" if change < 0.0005 else sign + percent(change)


def output_verdict(results: Results, variant: str) -> str | None:
    """Return what stands in place of `passed`, or None for a variant that is held to the reference."""
    record, score = results.manifest.record(variant), results.output_cost(variant)
    if not record.changes_output:
        return None
    if record.unjudged or score is None:
        return "changes output; not judged"
    return f"changes output; perplexity {change_in(score)}"
