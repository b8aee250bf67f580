"""How much of the old distance a learned form keeps.

A strong form ranks whole kinds well, and puts them in the leading directions, which are all that a short code
holds. But where an item's nearest neighbours know more than the labels do, it costs the first results, and
labels are too sparse to show that. So inverted lists take a cautious blend, and Hamming stores a strong one.
"""

from typing import NamedTuple


class Blend(NamedTuple):
    # For a form from groups
    old: float  # the old distance's weight; the quietening has the rest of 1
    guesses: float
    distrust: float  # the guesses lose this many times the share of wrong answers
    # For a form from the pairs alone, whose own weight is 1
    old_beside_pairs: float
    old_per_axis: float  # more of the old distance, for each axis per label: few labels overfit many axes


FOR_WHOLE_KINDS = Blend(old=0, guesses=1.8, distrust=0, old_beside_pairs=0.5, old_per_axis=0)
FOR_FIRST_RESULTS = Blend(old=0.5, guesses=0.45, distrust=2.5, old_beside_pairs=1, old_per_axis=12)
