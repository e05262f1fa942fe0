"""Runtime type checks for the arguments of the public functions."""

import functools
import inspect
import numbers
import os
import reprlib
import typing
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from keepaway.errors import InputError

# For each annotation, the type that is accepted and its name in messages.
_ACCEPTED_TYPES: dict[Any, tuple[Any, str]] = {
    int: (numbers.Integral, "an integer"),
    float: (numbers.Real, "a number"),
    str: (str, "a string"),
    Path: (os.PathLike, "a path"),
    Mapping: (Mapping, "a dictionary"),
    Iterable: (Iterable, "a list of paths"),
    Callable: (Callable, "a function"),
    type(None): (type(None), "None"),
}


def check_argument_types[**Parameters, Return](
    function: Callable[Parameters, Return],
) -> Callable[Parameters, Return]:
    """Make `function` raise `InputError` for an argument that does not match its annotation.

    Annotations outside `_ACCEPTED_TYPES`, such as `bool` and `Any`, are not checked.
    """
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call_with_checks(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Return:
        for name, argument in signature.bind(*args, **kwargs).arguments.items():
            parameter = signature.parameters[name]
            for value in argument if parameter.kind == parameter.VAR_POSITIONAL else [argument]:
                _check_type(name, value, parameter.annotation)
        return function(*args, **kwargs)

    return call_with_checks


def _check_type(name: str, value: Any, annotation: Any) -> None:
    is_union = typing.get_origin(annotation) in (typing.Union, type(int | str))
    members = typing.get_args(annotation) if is_union else [annotation]
    member_types = [typing.get_origin(member) or member for member in members]
    if not all(member_type in _ACCEPTED_TYPES for member_type in member_types):
        return
    accepted, descriptions = zip(*map(_ACCEPTED_TYPES.get, member_types), strict=True)
    is_valid = isinstance(value, accepted) and not isinstance(value, bool)
    if Iterable in member_types and isinstance(value, list | tuple):
        is_valid = all(isinstance(element, str | os.PathLike) for element in value)
    if not is_valid:
        raise InputError(f"{name}={reprlib.repr(value)} must be {' or '.join(descriptions)}")
