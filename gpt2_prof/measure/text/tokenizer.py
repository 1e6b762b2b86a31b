"""GPT-2's tokenizer. A checkpoint has none of its own."""

from tokenizers import Tokenizer

from gpt2_prof.core import InputError
from gpt2_prof.core.files import typed_path
from gpt2_prof.workloads.weights import download

GPT2, FILE = "openai-community/gpt2", "tokenizer.json"


def load_tokenizer(weights: str) -> Tokenizer:
    """Load the tokenizer in the weights' folder, or else the one that all sizes of GPT-2 share."""
    place = typed_path(weights)
    own = (place if place.is_dir() else place.parent) / FILE
    try:
        path = own if place.exists() and own.is_file() else download(GPT2, [FILE]) / FILE
    except InputError as error:
        raise InputError(
            "can't download the tokenizer from huggingface.co; "
            f"check the network, or put GPT-2's {FILE} beside the weights"
        ) from error
    try:
        return Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises nothing more specific
        raise InputError(f"{path} is damaged ({error}); fetch it again") from error
