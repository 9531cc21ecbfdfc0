"""Finds the ways in which Winograd's method can take a contraction."""

from collections.abc import Iterator
from itertools import product

from ....contraction.notation import Index
from ..boxes import volume
from ..methods import Method
from ..routines.tiles import Form
from .axes import axes, is_modest
from .form import Roles, Winograd

FEWEST_FILTERS = 16  # enough lanes for their summed magnitudes to be steady
_MOST_AXES = 3  # that are transformed
_MOST_TAPS = 64  # that the products still sum over, or keep
_FEWEST_TERMS = 32  # that a register must be allowed to add


def forms(method: Method) -> Iterator[Winograd]:
    if not (roles := _roles(method)):
        return
    windows = method.problem.windows
    choices = [
        [
            *(
                axes(window, roles.pixel(window), roles.tap(window))
                if window in windows[-_MOST_AXES:]
                else ()
            ),
            *[None] * (window.divisor == 1),  # it may stay as it is
        ]
        for window in windows
    ]
    for chosen in product(*choices):
        form = Winograd(roles, [axis for axis in chosen if axis])
        taps = volume(form.taps)
        if form.axes and taps <= _MOST_TAPS and form.most_terms >= max(taps, _FEWEST_TERMS):
            yield form


def _roles(method: Method) -> Roles | None:
    problem, (batch, rows, columns) = method.problem, method.groups
    image, partner = problem.operands
    is_plain = method.form is Form.OUTER and not method.clips and not method.left_lane
    has_filters = len(columns) == 1 and method.lane.extent >= FEWEST_FILTERS
    has_windows = image.windows and not partner.windows and all(map(is_modest, image.windows))
    if not (is_plain and has_filters and has_windows):
        return None
    kept, reduced = [window.kept for window in image.windows], [window.reduced for window in image.windows]
    keeps_taps = volume(kept) < volume(reduced)
    others = [index for index in rows if index not in kept], [i for i in problem.depth if i not in reduced]
    images, channels = reversed(others) if keeps_taps else others
    # Each operand must have just the indices that an image, and a filter or a gradient, have.
    is_image = set(image.strides) == {*batch, *channels, *images} and set(kept) <= set(rows)
    is_partner = set(partner.strides) - set(problem.depth) == {*batch, method.lane}
    has_depth = all(index in partner.strides for index in problem.depth if index.extent > 1)
    if not (is_image and is_partner and has_depth and len(channels) <= 1):
        return None
    return Roles(method, keeps_taps, channels[0] if channels else Index(1), images)
