import json

import pytest
from export_samples import TraceWriter, pass_calls, raw_page

from gpt2_prof.analysis.loading import load_results
from gpt2_prof.compare.merging import merged_run
from gpt2_prof.core import InputError, Shape
from gpt2_prof.runs.importer import import_run
from gpt2_prof.toolchain.discovery import find_tool
from gpt2_prof.workspace.config import Config
from gpt2_prof.workspace.project import Project

SHAPE = Shape(4, 64)


def test_imports_merge_if_their_baselines_and_shapes_agree(tmp_path):
    def imported(shape=SHAPE, **ns):
        for variant in ns:
            (tmp_path / variant).unlink(missing_ok=True)
            with TraceWriter(tmp_path / variant) as trace:
                for kernel in (kernel for _, kernels in pass_calls() for kernel in kernels):
                    trace.kernel(kernel, ns[variant])
        return import_run(tmp_path / "runs", {name: [tmp_path / name] for name in ns}, shape, None, find_tool)

    def merged(*runs):
        with merged_run(runs, [], Project(tmp_path, Config(), tmp_path)) as run:
            return load_results(run)

    ana = imported(baseline=8000, req_0=4000)
    results = merged(ana, imported(baseline=8000, req_1=2000))
    assert results.ranking(SHAPE) == ["req_1", "req_0", "baseline"]
    assert "Imports hold no sources" in " ".join(results.manifest.notes)
    with pytest.raises(InputError, match="off by 50%"):
        merged(ana, imported(baseline=12000, req_1=2000))
    with pytest.raises(InputError, match="differ in shape"):
        merged(ana, imported(None, req_1=2000))


def test_an_import_that_does_not_name_its_gpu_says_so_in_any_format_and_is_not_merged(tmp_path):
    (tmp_path / "page").write_text(raw_page([("gelu_kernel()", [], 1760)]))
    named, unnamed = (
        import_run(tmp_path / "runs", {"baseline": [tmp_path / "page"]}, SHAPE, gpu, find_tool)
        for gpu in ("A40", None)
    )
    assert (named.load().gpu.unnamed, unnamed.load().gpu.unnamed) == (False, True)
    stored = json.loads(unnamed.manifest_file.read_text())
    del stored["gpu"]["unnamed"]
    unnamed.manifest_file.write_text(json.dumps(stored | {"format": 2}))
    with (
        pytest.raises(InputError, match="does not name its GPU"),
        merged_run([named, unnamed], [], Project(tmp_path, Config(), tmp_path)),
    ):
        pass
