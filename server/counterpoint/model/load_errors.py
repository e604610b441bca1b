"""Says in one line why a model cannot be loaded."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    RevisionNotFoundError,
)

from counterpoint.errors import StartupError, first_line


@contextmanager
def explained(name: str) -> Iterator[None]:
    try:
        yield
    except StartupError:
        raise
    except Exception as error:
        raise StartupError(f"Cannot load the model '{name}': {_cause(name, error)}") from error


def _cause(name: str, error: BaseException) -> str:
    chain = [error]
    while cause := chain[-1].__cause__ or chain[-1].__context__:
        chain.append(cause)
    if any("fine-grained token" in str(each) for each in chain):
        return "HF_TOKEN is a fine-grained token that may not read it. Allow that in the token's settings on the hub."
    if any(isinstance(each, GatedRepoError) for each in chain):
        return f"it is gated. Ask for access at https://huggingface.co/{name}, then set HF_TOKEN."
    if any(isinstance(each, RevisionNotFoundError) for each in chain):
        return "it has no such branch, tag or commit as --revision names."
    statuses = {each.response.status_code for each in chain if isinstance(each, HfHubHTTPError)}
    if statuses & {401, 403, 404} or any(isinstance(each, HFValidationError) for each in chain):
        return "there is no such folder, or model on the hub. Check the spelling; a private model needs HF_TOKEN."
    if any(isinstance(each, LocalEntryNotFoundError) for each in chain):
        return "it is not cached, and the Hugging Face hub cannot be reached."
    if "trust_remote_code" in str(error):
        return "it comes with Python code, which runs only with --trust-remote-code."
    if Path(name).is_dir() and not Path(name, "config.json").exists():
        return "the folder has no config.json."
    return first_line(error)
