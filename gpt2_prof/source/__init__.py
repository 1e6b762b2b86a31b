"""The only reader of C++.

`lexer` has what the text alone shows, such as words and includes. `Code` answers questions about a variant's
parsed files, such as its launches and shared arrays. `constants` finds values to set, and `edits` sets them.
"""

from gpt2_prof.source.call_kinds import CallKind, kind_of, plain_name
from gpt2_prof.source.device import SharedArray
from gpt2_prof.source.launches import LaunchSite
from gpt2_prof.source.queries import Code, HostCall

__all__ = ["CallKind", "Code", "HostCall", "LaunchSite", "SharedArray", "kind_of", "plain_name"]
