"""All contact with Xinference's private names. Xinference may change them in any release, so they are checked first.

The check reads compiled code and imports nothing, so every process reaches the same verdict before its first patch.
"""

from __future__ import annotations

import dis
import inspect
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache, wraps
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ...utils.wire import runs_on_our_engine
from .hook import OFF_SWITCH, run_or_log

TESTED_VERSION = "4.1.0"

# "module:Class.function" -> the names that it must define, take as parameters or set as attributes.
REQUIRED = {
    "xinference.model.audio": "_install BUILTIN_AUDIO_MODELS AUDIO_ENGINES AUDIO_MODEL_DESCRIPTIONS AudioModelFamilyV2",
    "xinference.model.audio.core": "match_audio",
    "xinference.model.audio.core:match_audio": "quantization",
    "xinference.model.audio.core:AudioModelFamilyV2": "to_version_info",
    "xinference.model.audio.engine_family": (
        "SUPPORTED_ENGINES generate_engine_config_by_model_name check_engine_by_model_name_and_engine"
    ),
    "xinference.model.cache_manager": "CacheManager",
    "xinference.model.cache_manager:CacheManager": "cache get_cache_dir get_cache_status",
    "xinference.model.cache_manager:CacheManager.__init__": "_model_family",
    "xinference.model.custom": "RegistryManager",
    "xinference.model.custom:RegistryManager": "get_registry",
    "xinference.model.custom:ModelRegistry": "find_model get_custom_models",
    "xinference.model.custom:ModelRegistry.__init__": "builtin_models",
    "xinference.model.utils": "create_symlink",
    "xinference.core.exceptions": "ModelNotReadyError",
    "xinference.core.rpc_context": "correlate_model_ref",
    "xinference.core.model:ModelActor": "speech get_pid __getattr__",
    "xinference.core.worker:WorkerActor": "get_model_registration",
    "xinference.core.supervisor:SupervisorActor": (
        "_launch_builtin_model _add_model_replica _get_worker_refs_by_ip "
        "describe_model get_model get_instance_info list_models"
    ),
    "xinference.core.supervisor:SupervisorActor.__init__": "_worker_address_to_worker",
    "xinference.core.supervisor:SupervisorActor._launch_builtin_model": (
        "model_name model_type model_engine worker_ip replica_config"
    ),
    "xinference.core.supervisor:SupervisorActor._add_model_replica": "model_uid model_engine replica_config",
    "xinference.api.routers": "register_all_routes",
    "xinference.api.model_request_logging": "get_current_model_request_id",
    "xinference.api.restful_api": "_release_model_stream _request_credential",
    "xinference.api.restful_api:RESTfulAPI": (
        "create_speech is_authenticated _check_model_access _is_ip_allowed _audit_middleware "
        "_get_supervisor_ref _report_error_event _set_trace_model _set_trace_model_type"
    ),
    "xinference.api.restful_api:RESTfulAPI.__init__": "_app _router _auth_service",
    "xinference.api.oauth2.advanced.auth_service:AdvancedAuthService": "__call__ validate_model_access",
    "xoscar.api:IteratorWrapper": "destroy",
    "xoscar.api:IteratorWrapper.__init__": "_gc_destroy",
}

Check = Callable[[Any, Mapping[str, Any]], Awaitable[None]]  # takes the supervisor and a call's arguments by name


@cache
def compatible() -> bool:
    """Whether Xinference has every required name. The log says so if not."""
    log = logging.getLogger(__name__)
    version = getattr(import_module("xinference"), "__version__", "(unknown)")
    missing = [f"{place}.{name}" for place, names in REQUIRED.items() for name in {*names.split()} - _names_in(place)]
    if missing:
        log.error(
            f"xinference-tts-plugin is switched off, because Xinference {version} lacks {', '.join(missing)}. "
            f"Xinference's own models are not affected. Update the plugin, or install Xinference {TESTED_VERSION}."
        )
    elif version != TESTED_VERSION:
        log.warning(
            f"xinference-tts-plugin has not been tested with Xinference {version}, only with {TESTED_VERSION}. "
            f"If anything fails, install that version, or set {OFF_SWITCH}=1 to switch the plugin off."
        )
    return not missing


def source_file(module: str) -> Path:
    package, *parts = module.split(".")
    path = Path(find_spec(package).origin).parent.joinpath(*parts)  # type: ignore[union-attr, arg-type]
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


def _names_in(place: str) -> set[str]:
    module, _, scopes = place.partition(":")
    path = source_file(module)
    code = SourceFileLoader(module, str(path)).get_code(module) if path.exists() else None
    for scope in filter(None, scopes.split(".")):
        code = code and next((part for part in code.co_consts if inspect.iscode(part) and part.co_name == scope), None)
    if code is None:
        return set()
    # A name that is only read, or is only a local variable, does not count.
    defined = {step.argval for step in dis.get_instructions(code) if step.opname in ("STORE_NAME", "STORE_ATTR")}
    return defined.union(inspect.getargs(code).args)


def __getattr__(name: str) -> Any:
    """Other modules reach Xinference's classes and functions as `internals.NAME`, and so only the checked ones."""
    for place, names in REQUIRED.items():
        if ":" not in place and name in names.split():
            return getattr(import_module(place), name)
    raise AttributeError(f"{name!r} is not among the required names of Xinference")


def patch_audio(
    audio: Any,
    register: Callable[[], None],
    adjust_spec: Callable[[Any, str | None], Any],
    downloading: Callable[[Any, Any], AbstractContextManager[None]],
    placeholder: type,
) -> None:
    """`adjust_spec` and `downloading` see only our specs. An engine's class `placeholder` is reported as none."""
    cache_manager = __getattr__("CacheManager")
    install = audio._install
    match_audio = audio.core.match_audio
    download = cache_manager.cache
    find_class = audio.engine_family.check_engine_by_model_name_and_engine

    def install_and_register(*arguments: Any, **options: Any) -> Any:  # runs at start-up and at each catalog refresh
        result = install(*arguments, **options)
        run_or_log(register)
        return result

    @wraps(match_audio)
    def match(*arguments: Any, **options: Any) -> Any:
        if not runs_on_our_engine(spec := match_audio(*arguments, **options)):
            return spec
        return adjust_spec(spec, _by_name(match_audio, arguments, options).get("quantization"))

    @wraps(download)
    def prepare_and_download(manager: Any, *arguments: Any, **options: Any) -> str:
        if not runs_on_our_engine(manager._model_family):
            return download(manager, *arguments, **options)
        with downloading(manager._model_family, manager):
            return download(manager, *arguments, **options)

    @wraps(find_class)
    def find(*arguments: Any, **options: Any) -> Any:
        found = find_class(*arguments, **options)
        return None if found is placeholder else found

    audio._install = install_and_register
    audio.core.match_audio = match
    cache_manager.cache = prepare_and_download
    audio.engine_family.check_engine_by_model_name_and_engine = find


def patch_supervisor(supervisor: Any, check_launch: Check, check_new_replica: Check) -> None:
    def checked(method: Callable[..., Awaitable[Any]], check: Check) -> Callable[..., Awaitable[Any]]:
        @wraps(method)
        async def check_and_call(actor: Any, *arguments: Any, **options: Any) -> Any:
            await check(actor, _by_name(method, (actor, *arguments), options))
            return await method(actor, *arguments, **options)

        return check_and_call

    kind = supervisor.SupervisorActor
    kind._launch_builtin_model = checked(kind._launch_builtin_model, check_launch)
    kind._add_model_replica = checked(kind._add_model_replica, check_new_replica)


def patch_routers(routers: Any, register: Callable[[Api], None]) -> None:
    register_theirs = routers.register_all_routes

    def register_all_routes(api: Any, *arguments: Any, **options: Any) -> Any:  # called once the middleware is in place
        run_or_log(lambda: register(Api(api)))
        return register_theirs(api, *arguments, **options)

    routers.register_all_routes = register_all_routes


def _by_name(function: Callable[..., Any], arguments: Sequence[Any], options: dict[str, Any]) -> dict[str, Any]:
    return dict(zip(inspect.signature(function).parameters, arguments, strict=False)) | options


def workers_at(actor: Any, addresses: str | list[str]) -> list[Any]:
    """A supervisor's workers at these addresses, or all if none is given. An unknown one is a `ValueError`."""
    return actor._get_worker_refs_by_ip(addresses) if addresses else [*actor._worker_address_to_worker.values()]


async def close_stream(replica: Any, stream: Any) -> None:
    """Drop a replica's generator, and free its slot under `request_limits`."""
    stream._gc_destroy = False  # or it would do this again when collected, while blocking the event loop
    try:
        await stream.destroy()
    finally:
        await __getattr__("_release_model_stream")(replica, stream)


class Api:
    """Xinference's `RESTfulAPI`. Nothing here has a default, so a missing name is an error and never a permission."""

    def __init__(self, api: Any) -> None:
        self._api = api
        self.app = api._app
        self.router = api._router
        self.has_auth = api.is_authenticated()
        self.authenticate = api._auth_service
        self.allows_ip = api._is_ip_allowed
        self.audit = api._audit_middleware
        self.supervisor = api._get_supervisor_ref
        self.report_error = api._report_error_event

    def replace_speech_endpoint(self, replace: Callable[[Any], Any]) -> None:
        """Xinference builds its route from this afterwards, so the replacement gets its scopes and request log."""
        self._api.create_speech = replace(self._api.create_speech)

    def check_access(self, caller: Any, uid: str) -> None:
        """Raise a 403 unless the caller may use the model, and name it in the trace and the audit record."""
        self._api._set_trace_model(uid)
        self._api._set_trace_model_type("audio")
        self._api._check_model_access(caller, uid, "audio")

    def may_use(self, caller: Any, uid: str) -> bool:
        """An empty uid stands for every audio model."""
        token = __getattr__("_request_credential")(caller)
        return not self.has_auth or self.authenticate.validate_model_access(token, uid, "audio")
