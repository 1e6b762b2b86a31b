"""Where a command was started: the settings and the runs that belong to that place."""

from dataclasses import dataclass, replace
from pathlib import Path

from gpt2_prof.core.files import typed_path
from gpt2_prof.workspace.config import CONFIG_NAME, Config, load_config


def missing_parts(folder: Path) -> list[str]:
    found = {"gpt2.cuh": (folder / "gpt2.cuh").is_file(), "kernels/": (folder / "kernels").is_dir()}
    return [part for part in found if not found[part]]


def is_workspace(folder: Path) -> bool:
    return not missing_parts(folder)


@dataclass(frozen=True)
class Project:
    home: Path  # the nearest workspace or gpt2prof.toml at or above the working directory, else that
    config: Config
    config_dir: Path
    start: Path | None = None  # the working directory

    @classmethod
    def here(cls, workspace: Path | None = None) -> "Project":
        """Return the project around the working directory.

        A workspace named by flag brings its own settings, but runs stay where the command is typed.
        """
        start = Path.cwd()
        homes = (f for f in (start, *start.parents) if is_workspace(f) or (f / CONFIG_NAME).is_file())
        home = next(homes, start)
        config_dir = workspace.resolve() if workspace and (workspace / CONFIG_NAME).is_file() else home
        return cls(home, load_config(config_dir / CONFIG_NAME), config_dir, start)

    def at_milestone(self, milestone: int | None) -> "Project":
        """Return the project with `--milestone`, if it was given, in place of the setting."""
        chosen = {"milestone": milestone or self.config.milestone}
        return replace(self, config=self.config.model_copy(update=chosen))

    def path(self, setting: str) -> Path:
        """A path from the settings file, which is relative to that file."""
        return self.config_dir / typed_path(setting)

    @property
    def runs_dir(self) -> Path:
        config = self.config if self.config_dir == self.home else load_config(self.home / CONFIG_NAME)
        return self.home / typed_path(config.runs)
