"""A post's embeddings."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

Modality = Literal["image", "text"]
MODALITIES: tuple[Modality, ...] = get_args(Modality)
Vector = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Vectors:
    """Unit vectors: one for each picture, and one for the text if there is any."""

    image: tuple[Vector, ...] = ()
    text: tuple[Vector, ...] = ()

    def of(self, modality: Modality) -> tuple[Vector, ...]:
        return self.image if modality == "image" else self.text
