"""Identify groups: the images of one vehicle, which are not independent samples."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray


def compute_group_ids(rows: pd.DataFrame, *, sort: bool = True) -> NDArray[np.int64]:
    """Return an id from 0 for each row, equal for rows with the same `source` and `group`.

    Ids follow the sorted keys or, if `sort` is False, the order of first appearance.
    """
    return rows.groupby(["source", "group"], sort=sort).ngroup().to_numpy()
