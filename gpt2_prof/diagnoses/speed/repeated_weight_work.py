"""Helper kernels that prepare the weights in every call, though those never change."""

from gpt2_prof.diagnoses.speed.helper_kernels import HelperPasses


class RepeatedWeightWork(HelperPasses):
    name = "repeated work on the weights"
    suggestion = (
        "Prepare each weight once and keep the result, or let the product's kernel read the weights as "
        "they are stored."
    )
    is_simple = is_oversight = on_weights = True
