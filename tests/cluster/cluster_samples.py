from stand_in import TINY

from gpt2_prof.runs.folder import RunFolder, now
from gpt2_prof.runs.manifest import PREPARE_STEPS, STEPS, Manifest, Settings, Step, VariantRecord


def prepared_run(home, checkpoint):
    """A run of two variants as the login node leaves it, without the builds."""
    run = RunFolder.create(home / "gpt2prof-runs")
    steps = {step: Step(state="passed" if step in PREPARE_STEPS else "pending") for step in STEPS}
    settings = Settings(shapes=["2x16"], checkpoint=str(checkpoint), model=TINY, arch="sm_86", budget_s=0.1)
    variants = [VariantRecord(name=name, steps=steps) for name in ("baseline", "req_0")]
    run.save(Manifest(tool_version="0", created=now(), settings=settings, variants=variants))
    return run
