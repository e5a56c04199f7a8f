"""Share a group of options between commands, and pass it to each as one argument."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

type Command = Callable[..., None]


def create_option_group(
    argument: str, options: Mapping[str, Any], factory: Callable[..., Any], defaults: object = None
) -> Callable[[Command], Command]:
    """Return a decorator that replaces a command's parameter `argument` with `options`.

    Args:
        options: The annotated type of each option, by name.
        factory: Builds the value of `argument` from the options, passed as keywords.
        defaults: An object whose attributes are the options' defaults. The fallback is None.
    """

    def decorate(command: Command) -> Command:
        @wraps(command)
        def call_with_options(**arguments: Any) -> None:
            value = factory(**{name: arguments.pop(name) for name in options})
            command(**arguments, **{argument: value})

        parameters = [
            parameter
            for parameter in inspect.signature(command).parameters.values()
            if parameter.name != argument
        ]
        option_parameters = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=getattr(defaults, name, None),
                annotation=annotation,
            )
            for name, annotation in options.items()
        ]
        call_with_options.__signature__ = inspect.Signature([*parameters, *option_parameters])  # type: ignore[attr-defined]
        call_with_options.__annotations__ = {
            parameter.name: parameter.annotation for parameter in (*parameters, *option_parameters)
        }
        return call_with_options

    return decorate
