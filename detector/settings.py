"""The settings of the detector's parts. Nothing heavy is imported here."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationInfo,
    field_validator,
)


def split_names(value: object) -> object:
    return [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value


def _web_address(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise ValueError("must start with http:// or https://, as in http://localhost:8000/v1")
    return url.rstrip("/")


Names = Annotated[list[str], BeforeValidator(split_names)]
"""A list, or one string with commas."""


Share = Annotated[float, Field(ge=0, le=1)]


WebAddress = Annotated[str, AfterValidator(_web_address)]


def is_toml_path(choice: str) -> bool:
    """Whether a policy or format is named by its file, and so is no built-in one."""
    return choice.lower().endswith(".toml")


def read_toml(path: Path) -> dict[str, Any]:
    """TOML is UTF-8, before which Windows may put a byte-order mark. Raises ValueError with the cause."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ValueError(error.strerror) from None
    except UnicodeDecodeError:
        raise ValueError("it isn't UTF-8, as TOML must be, so save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"it isn't valid TOML: {error}") from None


class Section(BaseModel):
    """One table of `patmd.toml`. Each field's docstring is its entry in docs/settings.md."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )

    @field_validator("*", mode="before")
    @classmethod
    def _choices_in_any_case(cls, value: object, info: ValidationInfo) -> object:
        return _as_listed(value, cls.model_fields[str(info.field_name)].annotation)


class ModelSettings(Section):
    url: WebAddress | None = None
    """A vLLM or OpenAI-compatible server, ending in `/v1`. Unset means in process."""
    model: str | None = None
    """Unset means the one that the server lists or, in process, the built-in judge, SmolLM3-3B."""
    api_key: SecretStr | None = None
    """Sent as a bearer token."""
    concurrency: int = Field(default=16, ge=1)
    """Requests at once from each worker; in process, the batch size."""
    timeout_seconds: float = Field(default=300, gt=0)
    """For one request to a server."""
    extra_body: dict[str, Any] = {}
    """Added to each request, such as `{chat_template_kwargs = {enable_thinking = false}}` for a thinking model."""
    check_truncation: bool = True
    """Spends a few requests on finding out whether the server drops the front of a long prompt. False trusts it."""
    pictures: bool = True
    """False for a server's model that reads text only: a picture is then an unseen part. In process, such a model is
    given a picture's words and a description, unless this is false."""

    @property
    def posts_at_once(self) -> int:
        """For work in bulk. Posts spend part of their time on other steps, so it takes more to keep the model full."""
        return 2 * self.concurrency

    @field_validator("extra_body")
    @classmethod
    def _has_numbers(cls, body: dict[str, Any]) -> dict[str, Any]:
        for name in ("max_tokens", "max_completion_tokens", "frequency_penalty"):
            if not isinstance(body.get(name), int | float | None):
                raise ValueError(f"{name} must be a number")
        return body


class QuickSettings(ModelSettings):
    format: str | None = None
    """`labels` (JSON), `entailment` (a zero-shot classifier in process), `yes-no`, `llama-guard`, `qwen3guard`, or the
    path of your own `.toml` format. Unset means `labels` or, for a judge in process, its own first token."""
    lose: float | None = Field(default=None, gt=0, lt=0.5)
    """The share of the whole method's flags that the shortcuts may lose, such as 0.02. Workers then fit a cut and a
    screen on the judge's own verdicts. Unset, a model server judges every post."""
    below: Share | None = None
    """A post that scores under this, and under 0.5, is allowed at once. It outranks `lose` and a calibration's
    cut, and 0 turns the step off."""


class EncoderSettings(Section):
    image: str = "google/siglip2-base-patch16-224"
    """A sentence-transformers model for pictures. After a change, run `patmd kb reindex`."""
    text: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    """A sentence-transformers model for text and tree nodes. After a change, run `patmd kb reindex`."""
    url: WebAddress | None = None
    """A server with `/v1/embeddings` for those models, ending in `/v1`. Unset means in process."""
    image_url: WebAddress | None = None
    """Another such server for pictures, as vLLM serves one model. Unset means `url`."""
    api_key: SecretStr | None = None
    """Sent to them as a bearer token."""
    full_precision: bool = False
    """Keeps encoders and rerankers from computing in bfloat16, which they do where the hardware has it."""


class RerankerSettings(Section):
    model: str | None = None
    """A cross-encoder. With neither this nor `url`, the score is the cosine."""
    url: WebAddress | None = None
    """A vLLM that serves `/v1/rerank`, ending in `/v1`. Unset means in process."""
    api_key: SecretStr | None = None
    """Sent as a bearer token."""


class RerankSettings(Section):
    image: RerankerSettings = RerankerSettings()
    text: RerankerSettings = RerankerSettings()


class MethodSettings(Section):
    top_n: int = Field(default=10, ge=1, le=1000)
    """N: candidates for each label and modality."""
    top_k: int = Field(default=2, ge=0)
    """K: patterns shown to the judge, at most."""
    alpha: Share = 0.7
    """α: the image score's weight against the text score's."""
    beta: Share = 0.7
    """β: the cosine above which two tree nodes match."""
    gamma: Share = 0.1
    """γ: the bonus for each matched level. At 0, posts get no tree."""
    start_at_subject: bool = False
    """Lets a run of matches start at the subject when the categories differ."""
    exact_rerank: bool = False
    """Shows a text cross-encoder every candidate that could reach the top K, not only those that are likely to."""
    categories: Names = Field(
        default=[
            "Nationality", "Gender", "Religion", "Race", "Animal", "Disability", "Child Exploitation", "Political",
            "None",
        ],
        min_length=1,
    )  # fmt: skip
    """The top level of the harm tree, for policies that list none of their own."""
    max_paths: int = Field(default=3, ge=1, le=3)
    """The most paths in a tree."""
    answer_chars: int = Field(default=400, ge=100)
    """The longest analysis or pattern. A reflection gets half of it, a tree node a quarter."""
    part_chars: int = Field(default=6000, ge=200)
    """A longer text is judged in parts."""
    part_pictures: int = Field(default=4, ge=1)
    """More pictures are judged in parts."""


class ThresholdSettings(Section):
    review: Share | None = None
    """A post with at least this score is labelled harmful. Unset leaves it to the calibration, or else the judge."""
    block: Share | None = None
    """A harmful post with at least this score is blocked. Unset means that only moderators block. As a setting it
    applies to every policy that has none of its own."""


class AuditSettings(Section):
    rate: Share = 0.01
    """About this share of the allowed and blocked posts joins the review queue, so that mistakes can be counted."""
    per_day: int = Field(default=200, ge=0)
    """The most audit cards in a day, under all policies together. It lowers the rate as far as it must."""


class LearningSettings(Section):
    refit_after: int = Field(default=100, ge=0)
    """A worker tries for a better calibration after this many new reviews of a policy. 0 turns that off."""


class CheckSettings(Section):
    cases: int = Field(default=4, ge=0, le=50)
    """A new pattern is tried on this many nearby cases of each label, at two judge calls each. 0 turns checks off."""
    imports: bool = False
    """Checks imported cases' patterns too, not only corrections'."""


class GuidanceSettings(Section):
    draft_after: int = Field(default=25, ge=0)
    """A worker drafts guidance, at most once a day, when a policy has this many new corrections. 0 turns that off."""


class MilvusSettings(Section):
    uri: str | None = None
    """A Milvus server, such as `http://milvus:19530`, or a folder for Milvus Lite. Unset means one under `data_dir`."""
    token: SecretStr | None = None
    """`user:password`, or an API key."""
    max_queries: int = Field(default=128, ge=1, le=16_384)
    """The most query vectors in one search. Zilliz Cloud's Free and Serverless clusters take 10."""
    max_hits: int = Field(default=16_384, ge=1, le=16_384)
    """The most hits that a search asks for. Those clusters give 1,024."""


class SearchSettings(Section):
    days: float = Field(default=7, ge=0, le=366)
    """For how long posts can be searched, and swept by a correction. 0 turns both off."""


class LedgerSettings(Section):
    retention_days: float = Field(default=30, gt=0)
    """How long verdicts and their posts' content are kept, and cached answers. A post that waits for review stays."""


def _as_listed(value: object, kind: object) -> object:
    """A choice, or a table of choices, spelled as its `Literal` spells it."""
    if get_origin(kind) is dict and isinstance(value, dict):
        return {key: _as_listed(each, get_args(kind)[1]) for key, each in value.items()}
    if get_origin(kind) is Literal and isinstance(value, str):
        return {str(choice).casefold(): choice for choice in get_args(kind)}.get(value.strip().casefold(), value)
    return value
