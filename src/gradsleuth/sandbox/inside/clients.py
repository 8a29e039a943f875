"""Holds back the clients that publish from native code, or need more than an empty reply."""

import functools
import inspect
import os
import sys
from collections.abc import Callable
from concurrent.futures import Future
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

import wrapt

from gradsleuth.sandbox.inside import http
from gradsleuth.sandbox.inside.state import Wrapper, argument, hold_back, state, wrap

# Each tracker's entry, and the arguments that switch it off whatever the script asked for.
_SWITCHES = (
    ("Weights & Biases", "wandb", "init", {"mode": "disabled"}),
    ("Comet", "comet_ml", "Experiment.__init__", {"disabled": True}),
    ("Comet", "comet_ml", "start", {"online": False}),
    ("Neptune", "neptune", "Run.__init__", {"mode": "debug"}),
    ("SwanLab", "swanlab", "init", {"mode": "disabled"}),
)
_HUB_UPLOADS = (
    *("create_commit", "upload_file", "upload_folder", "upload_large_folder"),
    "preupload_lfs_files",
)
_AWS_READS = (
    *("Get", "List", "Head", "Describe", "Select", "Scan", "Query", "BatchGet", "Search"),
    *("AssumeRole", "CreateSession", "CreateToken", "Decrypt"),
)
_MLFLOW_READS = ("get_", "search_", "list_")


def _forcing(tracker: str, forced: dict[str, Any]) -> Wrapper:
    def wrapper(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
        if not forced.items() <= kwargs.items() and kwargs.get("mode") != "offline":
            hold_back(f"a run on {tracker}")
        return wrapped(*args, **(kwargs | forced))

    return wrapper


def _skipping(what: str, reply: Any) -> Wrapper:
    def wrapper(*_: Any) -> Any:
        hold_back(what)
        return reply

    return wrapper


def _patch_hub(module: ModuleType) -> None:
    def url_of(api: Any, repository: str, kind: str | None) -> str:
        prefix = "" if kind in (None, "model") else f"{kind}s/"
        return f"{api.endpoint}/{prefix}{'' if '/' in repository else 'held-back/'}{repository}"

    def create_repo(wrapped: Any, api: Any, args: Any, kwargs: Any) -> Any:
        name = argument(args, kwargs, 0, "repo_id")
        hold_back(f"the creation of {name} on the Hugging Face Hub")
        return module.RepoUrl(url_of(api, name, kwargs.get("repo_type")), endpoint=api.endpoint)

    def upload(wrapped: Any, api: Any, args: Any, kwargs: Any) -> Any:
        name = argument(args, kwargs, 0, "repo_id")
        hold_back(f"uploads to {name} on the Hugging Face Hub")
        fields = inspect.signature(module.CommitInfo.__init__).parameters
        commit = module.CommitInfo(
            commit_url=f"{url_of(api, name, kwargs.get('repo_type'))}/commit/{'0' * 40}",
            commit_message=kwargs.get("commit_message") or "",
            commit_description="",
            oid="0" * 40,
            **({"_endpoint": api.endpoint} if "_endpoint" in fields else {}),
        )
        future = Future[Any]()
        future.set_result(commit)
        return future if kwargs.get("run_as_future") else commit

    for name, wrapper in {
        "create_repo": create_repo,
        **dict.fromkeys(_HUB_UPLOADS, upload),
    }.items():
        if hasattr(module.HfApi, name):
            wrapt.wrap_function_wrapper(module.HfApi, name, wrapper)
            # The functions of the module are methods that it bound on import.
            setattr(module, name, getattr(module.api, name))


def _aws_reply(client: Any, args: Any, kwargs: Any) -> dict[str, Any] | None:
    operation = argument(args, kwargs, 0, "operation_name")
    if operation.startswith(_AWS_READS):
        return None
    bucket = argument(args, kwargs, 1, "api_params").get("Bucket")
    service = client.meta.service_model.service_name
    hold_back(f"changes to the bucket {bucket}" if bucket else f"{operation} on AWS {service}")
    part = {"ETag": '"held-back"'}
    metadata = {"HTTPStatusCode": 200, "HTTPHeaders": {}}
    return {**part, "UploadId": "held-back", "CopyPartResult": part, "ResponseMetadata": metadata}


def _aws(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    with http.reading():
        return _aws_reply(client, args, kwargs) or wrapped(*args, **kwargs)


async def _aws_awaited(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    with http.reading():
        return _aws_reply(client, args, kwargs) or await wrapped(*args, **kwargs)


class _LocalFirst:
    """An MLflow store that writes to the shadow, and reads from the server what is not there."""

    def __init__(self, local: Any, remote: Callable[[], Any], host: str) -> None:
        self._local, self._remote, self._host = local, remote, host

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._local, name)
        act = self._read if name.startswith(_MLFLOW_READS) else self._write
        return functools.partial(act, name) if callable(found) and name[0] != "_" else found

    def _read(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        try:
            if (found := getattr(self._local, name)(*args, **kwargs)) or not state.sandbox.sockets:
                return found
        except sys.modules["mlflow.exceptions"].MlflowException:
            if not state.sandbox.sockets:
                raise
        return getattr(self._remote(), name)(*args, **kwargs)

    def _write(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        hold_back(f"logging to MLflow at {self._host}")
        try:
            return getattr(self._local, name)(*args, **kwargs)
        except sys.modules["mlflow.exceptions"].MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
        # It concerns an experiment or a run that only the server has.
        if name.startswith("create_") and "experiment_id" in kwargs:
            return getattr(self._local, name)(*args, **(kwargs | {"experiment_id": "0"}))
        return None


def _mlflow(default_uri: str) -> Wrapper:
    def get_store(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
        uri = (
            argument(args, kwargs, 0, "store_uri") or getattr(sys.modules["mlflow"], default_uri)()
        )
        address = urlsplit(str(uri))
        if address.scheme in ("file", "sqlite") or (
            len(address.scheme) < 2 and not address.path.startswith("databricks")
        ):
            return wrapped(*args, **kwargs)
        os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
        remote = functools.partial(wrapped, *args, **kwargs)
        return _LocalFirst(wrapped(state.path("mlruns")), remote, address.hostname or "Databricks")

    return get_store


def install() -> None:
    for tracker, module, name, forced in _SWITCHES:
        wrap(module, name, _forcing(tracker, forced))
    wrapt.register_post_import_hook(_patch_hub, "huggingface_hub.hf_api")
    wrap("botocore.client", "BaseClient._make_api_call", _aws)
    wrap("aiobotocore.client", "AioBaseClient._make_api_call", _aws_awaited)
    # AWS's native transfers would pass botocore by.
    wrap("boto3.s3.transfer", "_should_use_crt", lambda *_: False)
    for module, name, default_uri in [
        ("_tracking_service", "TrackingStoreRegistry", "get_tracking_uri"),
        ("_model_registry", "ModelRegistryStoreRegistry", "get_registry_uri"),
    ]:
        wrap(f"mlflow.tracking.{module}.registry", f"{name}.get_store", _mlflow(default_uri))
    wrap("smtplib", "SMTP.sendmail", _skipping("e-mail", {}))
    for name in ("storbinary", "storlines"):
        wrap("ftplib", f"FTP.{name}", _skipping("uploads by FTP", "226 Held back"))
