"""What a table says of a variant that changes the model's output on purpose."""

from gpt2_prof.analysis.results import Results
from gpt2_prof.core.units import number, percent
from gpt2_prof.runs.records import Perplexity


def change_in(score: Perplexity) -> str:
    """Against the unchanged model: `+3.1%`, or `×12.0` once it has doubled."""
    if score.ratio >= 2:
        return f"×{number(score.ratio)}"
    return "±0.0%" if abs(score.ratio - 1) < 0.0005 else "+−"[score.ratio < 1] + percent(abs(score.ratio - 1))


def output_verdict(results: Results, variant: str) -> str | None:
    """It takes the place of `passed`. None for a variant that is held to the reference."""
    record, score = results.manifest.record(variant), results.output_cost(variant)
    if not record.changes_output:
        return None
    if record.unjudged or score is None:
        return "changes output; not judged"
    return f"changes output; perplexity {change_in(score)}"
