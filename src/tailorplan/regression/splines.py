"""SciPy's splines in a saved estimator. Their private state changes between SciPy's releases.

So a spline is written as its knots, coefficients and degree, and built again by a public constructor.
"""

import copyreg
import io
import json
import pickle
import zipfile
from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any

Name = tuple[str, str]  # a module, and a name in it

_PARTS = ("t", "c", "k", "extrapolate", "axis")


class SavedSpline:
    """Stands in for a `BSpline` while one is written or read. Once read, it becomes one."""

    def __init__(self, *parts: Any) -> None:
        self.__setstate__(dict(zip(_PARTS, parts, strict=True)))

    def __setstate__(self, state: Any) -> None:
        from scipy.interpolate import BSpline

        if isinstance(state, tuple):  # SciPy 1.18 keeps another spline inside
            state = _parts(state[0])
        t, c, k, extrapolate, axis = (state.get(name, state.get(f"_{name}")) for name in _PARTS)
        if not 0 <= k < len(t) - k - 1 <= len(c):
            raise ValueError("a spline miscounts its knots")
        self.__class__ = BSpline
        # The checking constructor would refuse the equal knots of a constant feature.
        vars(self).update(vars(BSpline.construct_fast(t, c, k, extrapolate, axis)))


_SPLINE, STAND_IN = ("scipy.interpolate._bsplines", "BSpline"), (__name__, SavedSpline.__name__)
_READ_AS = {
    _SPLINE: STAND_IN,
    (_SPLINE[0], "_BSpline"): STAND_IN,
    ("scipy._lib.array_api_compat.numpy._aliases", "asarray"): ("numpy", "asarray"),  # SciPy 1.17 keeps it
}


def with_stand_ins(estimator: Any, objects: Iterable[Any]) -> Any:
    """The estimator for skops to write: a copy, if there are splines among the `objects` that it holds."""
    from scipy.interpolate import BSpline

    copies = {}
    for spline in (found for found in objects if type(found) is BSpline):
        copies[id(spline)] = object.__new__(SavedSpline)
        vars(copies[id(spline)]).update(_parts(spline))
    return deepcopy(estimator, copies) if copies else estimator


def for_writing(archive: bytes) -> bytes:
    """A skops archive that names no class of ours, since those may move."""
    return _renamed(archive, {STAND_IN: _SPLINE})


def for_reading(archive: bytes) -> bytes:
    """A skops archive whose splines any release of SciPy can build."""
    return _renamed(archive, _READ_AS)


def pickled(estimator: Any) -> bytes:
    from scipy.interpolate import BSpline

    pickler = pickle.Pickler(stream := io.BytesIO())
    pickler.dispatch_table = copyreg.dispatch_table | {BSpline: lambda s: (BSpline, (*_parts(s).values(),))}
    pickler.dump(estimator)
    return stream.getvalue()


def unpickled(data: bytes) -> Any:
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            return super().find_class(*_READ_AS.get((module, name), (module, name)))

    return Unpickler(io.BytesIO(data)).load()


def _parts(spline: Any) -> dict[str, Any]:
    return {name: getattr(spline, name) for name in _PARTS}


def _renamed(archive: bytes, names: Mapping[Name, Name]) -> bytes:
    def rename(node: dict[str, Any]) -> dict[str, Any]:
        name = str(node.get("__module__")), str(node.get("__class__"))
        return (
            node | dict(zip(("__module__", "__class__"), names[name], strict=True)) if name in names else node
        )

    with zipfile.ZipFile(io.BytesIO(archive)) as old, zipfile.ZipFile(stream := io.BytesIO(), "w") as new:
        for member in old.infolist():
            content = old.read(member)
            if member.filename == "schema.json":
                content = json.dumps(json.loads(content, object_hook=rename)).encode()
            new.writestr(member, content)
    return stream.getvalue()
