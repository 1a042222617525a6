"""A strict pydantic base model whose errors name the file, the key, the value and the fix."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from vmmr.core.errors import VmmrError, suggest_alternative
from vmmr.core.utils.files import read_user_text

MAX_TOML_MEGABYTES = 50


class UnknownKeyError(ValueError):
    """A key that is not a field of the model. `args` holds the key and a hint."""


class StrictModel(BaseModel):
    """An immutable model that rejects unknown keys, type coercion and non-finite numbers.

    Field names are the keys of stored files, so renaming a field changes a file format.
    """

    model_config: ClassVar[ConfigDict] = ConfigDict(
        strict=True, frozen=True, allow_inf_nan=False, validate_default=True
    )

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, values: Any) -> Any:
        if values is None:  # a YAML key without a value
            return {}
        if isinstance(values, dict):
            for key in values:
                if key not in cls.model_fields:
                    raise UnknownKeyError(key, suggest_alternative(str(key), cls.model_fields))
        return values

    @classmethod
    def parse_values(cls, values: Any, source_name: object) -> Self:
        """Validate `values` and return the model.

        Raises `VmmrError` with one line per invalid value, each prefixed with `source_name`.
        """
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            lines = [f"{source_name}: {_format_error(details)}" for details in error.errors()]
            raise VmmrError("\n".join(lines)) from None

    @classmethod
    def read_toml(cls, file: Path) -> Self:
        """Read and validate a TOML file. Raises `VmmrError` if it is missing or invalid."""
        try:
            values = tomllib.loads(read_user_text(file, MAX_TOML_MEGABYTES))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise VmmrError(f"{file} is not valid TOML: {error}.") from None
        return cls.parse_values(values, file)


def validate_format_version(file: Path, version: object, max_version: int) -> None:
    """Raise `VmmrError` if the `version` of `file` is greater than `max_version`.

    Call this before validating the content, because a newer format may have unknown keys.
    """
    if isinstance(version, int) and version > max_version:
        raise VmmrError(
            f"{file} has format {version}, but this release supports formats up to {max_version}. "
            "Upgrade vmmr."
        )


def to_list(value: Any) -> Any:
    """Wrap a string in a list, and return any other value unchanged."""
    return [value] if isinstance(value, str) else value


def to_lower_case(value: Any) -> Any:
    """Convert a string to lower case, and return any other value unchanged."""
    return value.lower() if isinstance(value, str) else value


def _format_error(details: Mapping[str, Any]) -> str:
    """Format one entry of `ValidationError.errors()`."""
    keys = [str(part) for part in details["loc"] if part != "[key]"]
    cause = details.get("ctx", {}).get("error")
    if isinstance(cause, UnknownKeyError):
        unknown_key, hint = cause.args
        return f"unknown key '{'.'.join([*keys, str(unknown_key)])}'. {hint}"
    key_path = ".".join(keys)
    if cause is not None:
        return f"{key_path}: {cause}" if key_path else str(cause)
    if details["type"] == "missing":
        return f"the required key '{key_path}' is missing. Add it."
    requirement = details["msg"]
    if "dictionary" in requirement:  # pydantic's message names an internal class
        requirement = "Input should be a mapping of keys to values"
    return f"{key_path or 'the content'} is {details['input']!r:.80}. {requirement}."
