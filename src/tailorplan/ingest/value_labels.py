"""Notice a labelled code that is read as a number, though it lies far off its scale."""

import numpy as np

from tailorplan.data.column import Column


def refuse_stray_codes(column: Column, numbers: np.ndarray) -> None:
    """A code such as 99 on a scale of 0 to 10 may be a value or a reason why there is none.

    It is off the scale if the empty stretch before it is as long as the whole of the rest.
    """
    if not column.coded:
        return
    values = np.unique(numbers[~np.isnan(numbers)])
    labelled = np.isin(values, list(column.coded.values()))
    for way in (1, -1):
        ordered, at_end = (way * values)[::way], np.logical_and.accumulate(labelled[::-way])[::-1]
        stray = at_end[3:] & (np.diff(ordered)[2:] >= (ordered - ordered[:1])[2:-1])
        if stray.any():
            code = way * ordered[3 + stray.argmax()]
            column.fail(
                row := int((numbers == code).argmax()),
                f"the code {code:g}, labelled {column.shown(row)}, lies far from the other values. If it "
                "means that the value is unknown, declare it as missing in the file, or empty those cells. "
                "If it is a value, remove its label.",
            )
