"""Windows by Winograd's method: transforms around fewer products, which the direct tiles compute.

It serves two forms. In a convolution, or its input's gradient, the taps are reduced. In the filter's gradient
they are kept, and the pixels are reduced. Results that the last transform doubts are computed again directly.
"""

from . import estimates, outputs, taps
from .estimates import likeliest
from .form import Winograd

__all__ = ["Winograd", "estimates", "likeliest", "outputs", "taps"]
