"""Engine and server settings, defined once: as `LLM` arguments, as flags and as COUNTERPOINT_* variables."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from counterpoint.protocol.job import Rule

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
DEFAULT_PORT = 8000


def split_commas(value: Any) -> Any:
    texts = [value] if isinstance(value, str) else value
    return [part.strip() for text in texts for part in text.split(",") if part.strip()]


Names = Annotated[list[str], BeforeValidator(split_commas)]
Switch = Literal["on", "off"]


class ModelSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    model: str = Field(DEFAULT_MODEL, description="A Hugging Face model id, a folder, or a GGUF file.")
    revision: str | None = Field(None, description="The model's branch, tag or commit on the hub.  [default: main]")
    adapter: Names = Field([], description="A LoRA adapter to merge. For several, repeat it as ID_OR_DIR=WEIGHT.")
    dtype: Literal["auto", "bfloat16", "float16", "float32"] = Field(
        "auto", description="Precision of the weights and the KV cache."
    )
    device: str = Field("auto", description="auto, cpu, cuda, or any other torch device.")
    quantize: Literal["none", "int8"] = Field(
        "none", description="Store weights in 8 bits: faster, less exact. CPU only."
    )
    chat_template: Path | None = Field(None, description="A Jinja file to use instead of the model's template.")
    response_template: str | None = Field(
        None, description="How replies are read: a family such as hermes, or a JSON file.  [default: the model's]"
    )
    trust_remote_code: bool = Field(False, description="Run Python code that comes with the model.")
    kv_cache_gib: float | None = Field(None, gt=0, description="Size of the KV cache.  [default: from free memory]")
    cache_dir: Path | None = Field(
        None, description="For what is learned about a model.  [default: ~/.cache/counterpoint]"
    )
    threads: int | None = Field(None, ge=1, description="CPU threads.  [default: the cores this process may use]")


class EngineSettings(ModelSettings):
    kernels: Literal["auto", "reference"] = Field("auto", description="'reference' serves in plain torch, slowly.")
    objectives: Path | None = Field(None, description="A folder of NAME.yaml files that add to the built-in ones.")
    vector: Names = Field(
        ["helpful", "harmless", "humor"], description="The objectives that a list of weights refers to, in order."
    )
    default_preference: str | None = Field(
        None, description="For requests that set none: a preset, or weights such as helpful=0.7,humor=0.3."
    )
    default_rule: Rule = Field(
        "anchored", description="For requests that name none. With 'compiled', what is missing is compiled first."
    )
    guard: Switch = Field("on", description="Where the plain model would decline, a steered request declines too.")
    min_weight: Names = Field([], description="A floor under an objective's share, such as harmless=0.3.")
    allow_inline_objectives: bool = Field(False, description="Let a request bring its own prompt pairs.")
    context_length: int | None = Field(None, ge=2, description="Tokens in a context.  [default: the model's]")
    max_tokens: int = Field(4096, ge=1, description="The most tokens in one reply.")
    step_tokens: int | None = Field(
        None, ge=1, description="Prompt tokens computed in one step while replies stream.  [default: by device]"
    )
    max_contexts: int | None = Field(None, ge=1, description="Contexts that run at once.  [default: by device]")


class CompileSettings(ModelSettings):
    objectives: Path | None = Field(None, description="A folder of NAME.yaml files that add to the built-in ones.")
    queries: str | None = Field(None, description="A file or hub data set to fit on.  [default: 60 general ones]")
    column: str | None = Field(None, description="The column that holds the queries.")
    count: int = Field(128, ge=1, description="The most queries to draw from it.")
    force: bool = Field(False, description="Fit again what is compiled already, as --queries also does.")


class ServerSettings(EngineSettings):
    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(DEFAULT_PORT, ge=0, le=65535, description="The port to listen on; 0 takes a free one.")
    served_name: str | None = Field(None, description="The model's name in requests.  [default: --model]")
    api_key: Names = Field([], repr=False, description="A key that clients must send. Repeat it for several.")
    admin_key: str | None = Field(None, min_length=1, repr=False, description="The key that may change objectives.")
    no_auth: bool = Field(False, description="Allow listening beyond loopback without a key.")
    cors_origin: Names = Field([], description="An origin whose pages may call the server, or '*'.")
    max_queue: int = Field(1024, ge=1, description="Requests that may wait to run.")
    max_requests_per_key: int = Field(256, ge=1, description="Requests that one API key may have in progress.")
    client_timeout: float = Field(
        30, gt=0, description="Seconds that a client may take to send its headers or body, or read nothing."
    )
    keep_alive: int = Field(650, ge=1, description="Seconds that an idle connection stays open.")
    drain_timeout: float = Field(25, ge=0, description="Seconds that running requests get to finish at shutdown.")
    stall_timeout: float = Field(
        120, gt=0, description="Seconds that one step may take before the engine counts as hung."
    )

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_service_link(cls, port: Any) -> Any:
        # Kubernetes sets COUNTERPOINT_PORT=tcp://... in every pod beside a Service named counterpoint.
        return DEFAULT_PORT if str(port).startswith("tcp://") else port

    @field_validator("api_key", mode="before")
    @classmethod
    def _refuse_blank_keys(cls, keys: Any) -> Any:
        # Most likely an unset shell variable, which must not open the server.
        if keys != [] and not split_commas(keys):
            raise ValueError("the key is empty")
        return keys

    @model_validator(mode="after")
    def _keep_keys_apart(self) -> "ServerSettings":
        if self.admin_key in self.api_key:
            raise ValueError("--admin-key must differ from every --api-key")
        return self

    @property
    def name(self) -> str:
        return self.served_name or self.model
