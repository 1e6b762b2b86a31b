"""Helper kernels that prepare the weights in every call, though those never change."""

from gpt2_prof.diagnoses.speed.helper_kernels import HelperPasses


class RepeatedWeightWork(HelperPasses):
    name = "repeated work on the weights"
    suggestion = (
        "Let the product's kernel read the weights as they are stored. Or prepare each weight once, and keep "
        "the results in global memory by the weight's address, as each call is given another weight."
    )
    is_simple = is_oversight = on_weights = True
