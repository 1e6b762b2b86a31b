"""A map of a team's CUDA source, so that a warning or a report can name the file and line."""

from gpt2_prof.source.call_kinds import CallKind, kind_of, plain_name
from gpt2_prof.source.device import SharedArray
from gpt2_prof.source.launches import LaunchSite
from gpt2_prof.source.queries import Code, HostCall

__all__ = ["CallKind", "Code", "HostCall", "LaunchSite", "SharedArray", "kind_of", "plain_name"]
