"""The base of every component's settings."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """One table of `patmd.toml`. Each field's docstring is its entry in docs/settings.md."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )
