"""Files from the Hugging Face hub."""

import errno
from pathlib import Path

from tellapart.errors import ModelError

# A branch can be changed to hold other weights. Other repositories are read at `main`.
PINNED_REVISIONS = {
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "timm/convnext_tiny.fb_in22k": "342f2588bb2ea79d793d0712c9be16ec6ae0149a",
    "timm/efficientnet_b0.ra_in1k": "1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a",
    "timm/mobilenetv2_100.ra_in1k": "5afa12513b048c79b9147a5d210e9bdc50035481",
    "timm/mobilenetv3_large_100.ra_in1k": "96f46a1c52932f27492dff66c72378eb99b443a7",
    "timm/mobilenetv3_small_100.lamb_in1k": "76b303ec28c466e9df37f4745dfb7aef20ab87ae",
    "timm/mobilenetv4_conv_small.e2400_r224_in1k": "331fb803779522b685cf942e15f914fb6741c1eb",
}

_STORAGE_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS}


def get_revision(repository: str) -> str:
    """Return the pinned commit of `repository`, or "main" if it has none."""
    return PINNED_REVISIONS.get(repository, "main")


def download_hub_file(repository: str, filename: str, alternative: str = "") -> Path:
    """Return the cached copy of a file, after downloading it if there is none.

    A cached copy is used without a request to the hub, which takes long on a poor connection.
    A failure raises ModelError with its cause, followed by `alternative`: a sentence that
    says how to proceed without the download.
    """
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    # The library has already read its environment if the caller imported it before Tellapart.
    constants.HF_HUB_DISABLE_TELEMETRY = True
    revision = get_revision(repository)
    try:
        cached = try_to_load_from_cache(repository, filename, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        return Path(hf_hub_download(repository, filename, revision=revision))
    except Exception as error:  # the hub's client and its HTTP library share no base class
        cause = _describe_failure(error, constants.HF_HUB_CACHE)
        message = f"Cannot download {filename} of {repository}: {cause} {alternative}"
        raise ModelError(message.rstrip()) from error


def _describe_failure(error: BaseException, cache_directory: str) -> str:
    """Classify a download failure as an invalid name, a cache, an HTTP or a network error."""
    from huggingface_hub import errors

    if isinstance(error, errors.HFValidationError):
        return "that is not a valid repository name."
    if isinstance(error, errors.LocalEntryNotFoundError):
        error = error.__cause__ or error  # it wraps most failures of the metadata request
    if isinstance(error, OSError) and (error.filename or error.errno in _STORAGE_ERRNOS):
        return (
            f"cannot write to the cache directory {cache_directory} ({error.strerror}). "
            "Set HF_HUB_CACHE to a writable directory with free space."
        )
    if isinstance(error, errors.GatedRepoError):
        return "the repository is gated. Request access on the hub, and set HF_TOKEN."
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        if status == 404 or isinstance(error, errors.RepositoryNotFoundError):
            return f"the hub has no such public repository or file (HTTP {status})."
        return f"the hub responded with HTTP {status}."
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "it is not cached, and HF_HUB_OFFLINE selects offline mode. Unset it once."
    detail = str(error).partition("\n")[0]
    return (
        f"the transfer failed ({type(error).__name__}: {detail}). If you are offline, connect once."
    )
