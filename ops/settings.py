"""All settings: `patmd.toml`, then `PATMD_` variables."""

import difflib
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any, Literal, get_origin

from pydantic import BaseModel, Field, SecretStr, ValidationError
from pydantic.fields import FieldInfo
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    SettingsConfigDict,
    SettingsError,
    TomlConfigSettingsSource,
)

from detector.errors import UsageError, describe_invalid
from detector.media.settings import MediaSettings
from detector.settings import (
    AuditSettings,
    CheckSettings,
    EncoderSettings,
    GuidanceSettings,
    LearningSettings,
    LedgerSettings,
    MethodSettings,
    MilvusSettings,
    ModelSettings,
    Names,
    QuickSettings,
    RerankSettings,
    SearchSettings,
    Section,
    ThresholdSettings,
    is_toml_path,
    read_toml,
    split_names,
)
from ops.http.settings import HttpSettings
from stream.formats.settings import InputSettings, ReviewInputSettings
from stream.settings import KafkaSettings, WebhookSettings, WorkerSettings

DEFAULT_FILE = Path("patmd.toml")

# Kubernetes sets variables like these in every pod, for each service whose name starts with patmd.
_NOT_SETTINGS = re.compile(r"PATMD_(CONFIG|((?!.*__).*_)?(SERVICE_(HOST|PORT.*)|PORT(_\d+_(TCP|UDP).*)?))")


class LogSettings(Section):
    level: Literal["debug", "info", "warning", "error"] = "info"
    """The least severe level that is written."""
    format: Literal["auto", "json", "text"] = "auto"
    """`auto` is JSON for `patmd run` when standard error isn't a terminal, and otherwise text."""


class Settings(Section):
    data_dir: Path = Path("patmd-data")
    """Holds the embedded store, index, answer cache and broker."""
    database_url: SecretStr | None = None
    """`postgresql://USER:PASSWORD@HOST/DATABASE` or `sqlite:///FILE`. Unset means SQLite under `data_dir`."""
    policies: Names = Field(default=["hateful"], min_length=1)
    """Built-in policies' names, and paths of your own `.toml` files."""
    shadow: Names = []
    """Policies that are judged, stored and taught, but publish nothing and make no cards but audits."""
    judge: ModelSettings = ModelSettings()
    teacher: ModelSettings = ModelSettings()
    quick: QuickSettings = QuickSettings()
    encoders: EncoderSettings = EncoderSettings()
    rerank: RerankSettings = RerankSettings()
    method: MethodSettings = MethodSettings()
    thresholds: ThresholdSettings = ThresholdSettings()
    audit: AuditSettings = AuditSettings()
    learning: LearningSettings = LearningSettings()
    checks: CheckSettings = CheckSettings()
    guidance: GuidanceSettings = GuidanceSettings()
    media: MediaSettings = MediaSettings()
    milvus: MilvusSettings = MilvusSettings()
    search: SearchSettings = SearchSettings()
    ledger: LedgerSettings = LedgerSettings()
    kafka: KafkaSettings = KafkaSettings()
    webhook: WebhookSettings = WebhookSettings()
    worker: WorkerSettings = WorkerSettings()
    input: InputSettings = InputSettings()
    reviews: ReviewInputSettings = ReviewInputSettings()
    http: HttpSettings = HttpSettings()
    log: LogSettings = LogSettings()

    def teacher_in_effect(self) -> ModelSettings:
        """The judge's settings under the teacher's. Another server inherits nothing, least of all the key."""
        return self._over_judge(self.teacher)

    def quick_in_effect(self) -> ModelSettings:
        """The quick look's model, which inherits from the judge's as the teacher does."""
        own = self.quick.model_dump(include=ModelSettings.model_fields.keys() & self.quick.model_fields_set)
        return self._over_judge(ModelSettings(**own))

    def _over_judge(self, own: ModelSettings) -> ModelSettings:
        if own.url not in (None, self.judge.url):
            return own
        return self.judge.model_copy(update={name: getattr(own, name) for name in own.model_fields_set})


class _Schema(Settings, BaseSettings):
    """Tells pydantic-settings' sources what to look for. `Settings` itself reads nothing when it is made."""

    model_config = SettingsConfigDict(
        env_prefix="PATMD_", env_nested_delimiter="__", env_ignore_empty=True, defer_build=True
    )


class _File(TomlConfigSettingsSource):
    def _read_files(self, files: Any, *_: Any, **__: Any) -> dict[str, Any]:
        # The library's own would refuse a byte-order mark, and pass over a missing file or a pipe without a word.
        try:
            table = read_toml(files)
        except ValueError as error:
            raise UsageError(f"can't read the settings file {files}: {error}") from None
        _check_keys(table, f"in {files}")
        return {key: _anchored(value, files.parent, key) for key, value in table.items()}


class _Variables(EnvSettingsSource):
    def decode_complex_value(self, field_name: str, field: FieldInfo, value: Any) -> Any:
        return json.loads(value) if value.lstrip().startswith(("[", "{")) else split_names(value)


def load(file: Path | None = None, assignments: Sequence[str] = (), environment_last: bool = True) -> Settings:
    """`assignments` are `KEY=VALUE` strings that override the rest. Raises UsageError."""
    chosen = file or os.environ.get("PATMD_CONFIG")
    from_file = _File(_Schema, Path(chosen or DEFAULT_FILE))() if chosen or DEFAULT_FILE.exists() else {}
    layers = [from_file, _environment()] if environment_last else [_environment(), from_file]
    return _validated(*layers, *map(_assignment, assignments))


def resolve(given: Settings | str | Path | None, overrides: dict[str, Any]) -> Settings:
    """The settings themselves or their file, with some of them overridden. Raises UsageError."""
    base = given if isinstance(given, Settings) else load(Path(given) if given else None)
    _check_keys(overrides, "in the arguments")
    return _validated(base.model_dump(exclude_unset=True), overrides) if overrides else base


def fields(model: type[BaseModel] = Settings, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every setting, by its dotted key."""
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from fields(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name, field


def _environment() -> dict[str, Any]:
    for name, value in os.environ.items():
        if name.upper().startswith("PATMD_") and value and not _NOT_SETTINGS.fullmatch(name):
            _check_known(name[len("PATMD_") :].lower().replace("__", "."), f"from {name}")
    try:
        return _Variables(_Schema)()
    except SettingsError as error:
        raise UsageError(f"a PATMD_ variable isn't valid JSON: {error}") from None


def _assignment(text: str) -> dict[str, Any]:
    key, equals, spelling = (part.strip() for part in text.partition("="))
    if not equals:
        raise UsageError(f"--set {text}: write KEY=VALUE, as in --set method.top_k=4")
    _check_known(key, "in --set")
    value: Any = spelling
    with suppress(ValueError):
        value = json.loads(spelling)
    for name in reversed(key.split(".")):
        value = {name: value}
    return dict(value)


def _validated(*layers: dict[str, Any]) -> Settings:
    """Each layer overrides those before it."""
    try:
        return Settings.model_validate(reduce(_merge, layers))
    except ValidationError as error:
        raise UsageError(f"wrong setting {describe_invalid(error)}") from None


def _anchored(value: Any, folder: Path, key: str) -> Any:
    """Makes the file's paths relative to the file, wherever the command runs."""
    if isinstance(value, dict) and not _is_free_table(key):
        return {name: _anchored(each, folder, f"{key}.{name}") for name, each in value.items()}
    if key in ("policies", "shadow") and isinstance(names := split_names(value), list):
        return [_anchored(name, folder, "policy") for name in names]
    is_path = key.endswith(("_dir", "_file")) or (key in ("policy", "quick.format") and is_toml_path(str(value)))
    return str(folder / Path(value).expanduser()) if is_path and isinstance(value, str) else value


def _check_keys(table: dict[str, Any], where: str, prefix: str = "") -> None:
    for name, value in table.items():
        if isinstance(value, dict) and value:
            _check_keys(value, where, f"{prefix}{name}.")
        else:
            _check_known(prefix + name, where)


def _check_known(key: str, where: str) -> None:
    known = [name for name, _ in fields()]
    if _is_free_table(key) or any(f"{name}.".startswith(f"{key}.") for name in known):
        return
    same_leaf = [name for name in known if name.endswith(f".{key}")]
    nearest = (same_leaf or difflib.get_close_matches(key, known, n=1, cutoff=0))[0]
    variable = f" (PATMD_{nearest.upper().replace('.', '__')})" if where.startswith("from") else ""
    raise UsageError(f"unknown setting {key!r} {where}: the nearest known one is {nearest!r}{variable}")


def _is_free_table(key: str) -> bool:
    """Whether the key is, or lies in, a table whose names the user chooses."""
    return any(get_origin(field.annotation) is dict and f"{key}.".startswith(f"{name}.") for name, field in fields())


def _merge(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    both = {name for name in base.keys() & over.keys() if isinstance(base[name], dict) and isinstance(over[name], dict)}
    return base | over | {name: _merge(base[name], over[name]) for name in both}
