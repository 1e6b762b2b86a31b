"""The child process in which torch.utils.cpp_extension writes ./build.ninja, the recipe of a library.

Its argument is the JSON of `load`'s sources and flags. Importing torch takes seconds, or minutes on a shared
disk, so one recipe serves every variant: see compile.py.
"""

import gc
import json
import os
import sys
from pathlib import Path

RECIPE = Path("build.ninja")
SETTINGS = {
    "PYTORCH_NVCC": "false",  # `load` then stops once it has written the recipe
    "CUDA_VISIBLE_DEVICES": "",  # starting a GPU takes time
    "TORCH_EXTENSION_SKIP_NVCC_GEN_DEPENDENCIES": "1",  # nothing is rebuilt in place
    "TORCH_NO_COMPILER_WRAPPER": "1",  # the recipe may outlive a ccache
}


def main() -> None:
    request = json.loads(sys.argv[1])
    os.environ.update(SETTINGS)
    gc.disable()  # a fifth of the import's time
    from torch.utils import cpp_extension

    try:
        cpp_extension.load(**request, build_directory=str(Path.cwd()), is_python_module=False)
    except RuntimeError:
        if not RECIPE.exists():
            raise
    os._exit(0)  # unloading torch takes time too


if __name__ == "__main__":
    main()
