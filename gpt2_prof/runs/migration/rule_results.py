"""The rules' results of formats 1 and 2."""

from gpt2_prof.core.records import Upgrade

UPGRADES: dict[type, Upgrade] = {}
