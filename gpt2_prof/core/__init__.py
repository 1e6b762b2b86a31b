"""What every layer shares. It imports nothing else of ours, and offers its commonest names here."""

from gpt2_prof.core.caveats import Caveat, Topic
from gpt2_prof.core.errors import CheckFailed, Gpt2profError, InputError
from gpt2_prof.core.model import ModelConfig
from gpt2_prof.core.peers import PEER_MODES, Peer, PeerMode
from gpt2_prof.core.precision import Limits, Precision
from gpt2_prof.core.shapes import Dims, Shape, Size
from gpt2_prof.core.timing import BUDGET_S, Speedup, Timing
from gpt2_prof.core.variant import BASELINE, MODEL, Variant
from gpt2_prof.core.work import FLOAT, Ceilings, Work
