"""The problems that a run can show, with one file for each kind. docs/development.md shows how to add one."""
