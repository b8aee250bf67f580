"""Indexes from FAISS-style description strings."""

import re
from typing import NamedTuple

from ..base import checks
from .index import TASHIndex

_GRAMMAR = re.compile(
    r"""(?P<transforms>(?:(?:(?:OPQ\d+_|OPQ|PCAW?R?|Pad)\d+|(?:RR|HR|ITQ)\d*|L2norm),)*)
    (?:IVF(?:(?P<auto>auto)|(?P<nlist>\d+)(?P<unit>[kM]?)(?:_(?P<graph>(?:HNSW|NSG)\d*)|\(.+\))?),)?
    (?:TASH(?P<nbits>\d*)(?:,MIH(?P<nhash>\d+))?
      |PQ(?P<M>\d+)(?:x(?P<bits>\d+))?(?:(?P<np>np)|(?P<fast_scan>fsr?)(?:_(?P<bbs>\d+))?)?)
    (?:,(?P<flat>RFlat)|,Refine\((?P<refine>Flat|SQ(?:\d\w*|[fb][pf]16)|PQ\d\w*)\))?""",
    re.VERBOSE | re.IGNORECASE,
)
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20}
_RERANKS = {"flat": "float32", "sqfp16": "fp16", "sqbf16": "fp16"}  # any coarser store becomes "sq8"
_CHANGES_DISTANCES = ("pcaw", "itq", "l2norm")


class Recipe(NamedTuple):
    """What a description asks for."""

    nbits: int | None
    nlist: int | str | None
    nhash: int | None
    rerank: str | None
    pq: tuple[int, int] | None  # M, and the bits per sub-quantizer
    fast_scan: bool
    id_map: str | None  # "idmap" or "idmap2"
    transforms: list[str]
    quantizer: str  # FAISS's description of the coarse quantizer
    hints: dict[str, int]  # the settings of FAISS's own algorithms that the description implies

    @property
    def needed_transforms(self) -> list[str]:
        """Those that define the distance. The model learns its own rotation and reduction of dimensions."""
        needed = [] if self.rerank else self.transforms  # FAISS refines in the untransformed space
        while needed and not needed[-1].lower().startswith(_CHANGES_DISTANCES):
            needed = needed[:-1]
        return needed

    def created(self, d: int, metric: str | int) -> TASHIndex:
        # Plain PQ scans every code, which one inverted list does with better recall than a Hamming store.
        nlist = 1 if self.pq and self.nlist is None else self.nlist
        return TASHIndex(
            d, self.nbits, nlist=nlist, nhash=self.nhash, metric=metric, rerank=self.rerank or ...
        )


def pq_nbits(M: int, bits: int) -> int:
    """The bits in a PQ code, which FAISS too rounds up to whole bytes."""
    return -(-checks.integer(M, "M") * checks.integer(bits, "the bits per sub-quantizer") // 8) * 8


def parse(description: str) -> Recipe | None:
    """None unless the description has TASH or PQ codes, alone or in inverted lists."""
    if not isinstance(description, str):
        raise TypeError(f"the description must be a string, not {description!r}")
    parts = "".join(description.split()).split(",")
    id_maps = [part for part in parts if part.lower() in ("idmap", "idmap2")]
    match = _GRAMMAR.fullmatch(",".join(part for part in parts if part not in id_maps))
    if match is None:
        return None
    number = {name: int(text) for name, text in match.groupdict("").items() if text.isdecimal()}
    pq = (number["M"], number.get("bits", 8)) if match["M"] else None
    nlist = number["nlist"] * _UNITS[match["unit"].lower()] if match["nlist"] else None
    refine = "flat" if match["flat"] else match["refine"]
    return Recipe(
        pq_nbits(*pq) if pq else number.get("nbits"),
        "auto" if match["auto"] else nlist,
        number.get("nhash"),
        refine and _RERANKS.get(refine.lower(), "sq8"),
        pq,
        bool(match["fast_scan"]),
        id_maps[0].lower() if id_maps else None,
        match["transforms"].split(",")[:-1],
        match["graph"].upper() if match["graph"] else "Flat",
        {
            "do_polysemous_training": not match["np"],
            "by_residual": (match["fast_scan"] or "").lower() != "fs",
            "bbs": number.get("bbs", 32),
        },
    )


def index_factory(d: int, description: str, metric: str | int = "l2") -> TASHIndex:
    """An index from a string such as "TASH256", "TASH64,MIH4" or "IVF1024,TASH256,Refine(SQ8)".

    FAISS's PQ strings give an index with as many code bits.
    """
    recipe = parse(description)
    if recipe is None:
        raise ValueError(
            f"cannot read the description {description!r}: expected [IVF<nlist>,]TASH<nbits>[,MIH<nhash>] "
            "and then perhaps RFlat, Refine(SQ8) or Refine(SQfp16)"
        )
    if recipe.needed_transforms:
        raise ValueError(
            f"{recipe.needed_transforms[-1]} changes distances: apply it to the vectors yourself, "
            'use metric="cosine" for L2norm, or call tash_index.faiss.index_factory'
        )
    return recipe.created(d, metric)
