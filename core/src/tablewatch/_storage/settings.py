"""From a table's storage options and the environment to obstore's settings. Options win."""

from __future__ import annotations

import re
from collections.abc import Mapping
from ipaddress import ip_address
from typing import Any

from tablewatch._model.errors import TableError
from tablewatch._storage.sign_in import DEFAULT_REGION, FixedKeys, aws_profile

Settings = dict[str, Any]

# The limit is on silence, not on the whole request: a commit can be hundreds of megabytes.
_TIMEOUTS = {"connect_timeout": "5s", "read_timeout": "30s", "timeout": "1h"}
# obstore takes the HTTP client's settings apart from the store's, and panics if they are mixed.
_OF_THE_CLIENT = re.compile(
    r"(?:azure_|google_)?(allow_\w+|default_(?:content_type|headers)|disable_system_certificates"
    r"|http[12]_\w+|pool_\w+|proxy_\w+|randomize_addresses|root_certificate|user_agent"
    r"|(?:connect_|read_)?timeout)"
)
# Options that are shared with deltalake or boto3 may hold these, which obstore would refuse.
_NOT_OBSTORES = (
    "ec2_metadata_disabled",
    "profile",
    "s3_allow_unsafe_rename",
    "s3_locking_provider",
)
# Of an S3 setting's names, the first that is set counts.
_S3_NAMES = {
    "endpoint": ("endpoint_url_s3", "endpoint_url", "endpoint"),
    "region": ("region", "default_region"),
    "session_token": ("session_token", "token"),
    "profile": ("profile", "profile_name"),
}
_S3_ROLES = (
    "web_identity_token_file",
    "container_credentials_relative_uri",
    "container_credentials_full_uri",
)
_GCS_IDENTITIES = (
    "bearer_token",
    "service_account_key",
    "service_account",
    "service_account_path",
    "application_credentials",
)
# By the ending of an option's name, the kind of Azure credential that it selects.
_AZURE_KINDS = {
    "bearer_token": "(?:^|bearer_|storage_)token",
    "access_key": "(?:account|access|master)_key",
    "workload_identity": "federated_token_file",
    "client_secret": "client_secret",
    "sas_token": "sas_(?:key|token)",
}
_URL = r"(?i)https?://([\w.-]+|\[[0-9a-f:.]+\])(?::(\d+))?(?:/[\w./~%+=@:-]*)?"
_NAMES_A_URL = r"(?:\w+_)?(?:endpoint(?:_url(?:_s3|_sts)?)?|base_url|authority_host)"
# By their names, what else goes into a URL or a header as it is.
_SHAPES = {
    r"region|\w*account_name": (r"[\w.-]+", "a plain name"),
    r"\w*(?:token|content_type)": (r"[ -~]+", "plain text"),
}


def named(settings: Mapping[str, Any]) -> Settings:
    """Under obstore's names, where deltalake's users write AWS_REGION. An empty one is not set."""
    return {
        name.lower().removeprefix("aws_"): value.strip() if isinstance(value, str) else value
        for name, value in settings.items()
        if value is not None and value != ""
    }


def store_arguments(scheme: str, options: Settings, variables: Mapping[str, str]) -> Settings:
    """The arguments of an obstore store. It reads `variables` too, for what these leave out."""
    config: Settings = {}
    client: Settings = dict(_TIMEOUTS)
    for name, value in options.items():
        if match := _OF_THE_CLIENT.fullmatch(name):
            client[match[1]] = value
        else:
            config["endpoint" if name == "endpoint_url" else name] = value
    provider = config.pop("credential_provider", None)
    environment = named(variables)
    if scheme == "s3":
        config, provider = _for_s3(config, environment, provider, variables)
    elif scheme == "gs":
        _check_rank(_GCS_IDENTITIES, config, environment, "google_")
    elif kinds := [
        k for k, end in _AZURE_KINDS.items() if any(re.search(f"{end}$", n) for n in config)
    ]:
        config = _with_default(config, "credential_type", kinds[0])
    config = {name: value for name, value in config.items() if name not in _NOT_OBSTORES}
    _check_shapes(config | client)
    # Whoever names a plain HTTP endpoint means it.
    settings = (environment | config).items()
    if any(
        re.search("endpoint|base_url", n) and str(url).startswith("http:") for n, url in settings
    ):
        client.setdefault("allow_http", "true")
    return {"config": config, "client_options": client, "credential_provider": provider}


def _for_s3(
    options: Settings, environment: Settings, provider: Any, variables: Mapping[str, str]
) -> tuple[Settings, Any]:
    options, environment = _one_name_each(options), _one_name_each(environment)
    settings = environment | options
    keys = {"access_key_id", "secret_access_key"}
    defaults = dict(getattr(provider, "config", None) or {})
    if provider or options.keys() & {*keys, "profile"}:
        settings["skip_signature"] = options.setdefault("skip_signature", "false")
    if provider or str(settings.get("skip_signature")).lower() in ("true", "1", "on", "yes", "y"):
        pass
    elif options.keys() & _S3_ROLES and not options.keys() & keys:
        _check_rank(("access_key_id", *_S3_ROLES), options, environment, "aws_")
    elif options.keys() & keys or (environment.keys() & keys and "profile" not in options):
        # A session token belongs to its secret key, and never goes with that of another source.
        provider = FixedKeys(options if "secret_access_key" in options else settings, settings)
    elif "profile" in options or not environment.keys() & _S3_ROLES:
        provider, defaults = aws_profile(options.get("profile"), settings)

    config = {name: value for name, value in options.items() if name not in _S3_NAMES}
    config["region"] = settings.get("region") or defaults.get("region") or DEFAULT_REGION
    endpoint = settings.get("endpoint") or defaults.get("endpoint")
    if not endpoint and any(name.startswith("AWS_ENDPOINT") for name in variables):
        endpoint = f"https://s3.{config['region']}.amazonaws.com"  # obstore would use an empty one.
    # Of obstore's two names for it, this one outranks the other's variable.
    return config | ({"aws_endpoint_url_s3": endpoint} if endpoint else {}), provider


def _one_name_each(settings: Settings) -> Settings:
    settings = dict(settings)
    for name, spellings in _S3_NAMES.items():
        if values := [settings.pop(each) for each in spellings if each in settings]:
            settings[name] = values[0]
    return settings


def _with_default(config: Settings, name: str, value: str) -> Settings:
    return config if any(each.endswith(name) for each in config) else config | {name: value}


def _check_rank(
    ranked: tuple[str, ...], options: Settings, environment: Settings, prefix: str
) -> None:
    """obstore signs in with the first of these that is set, and a variable cannot be unset here."""
    given, ambient = (
        {name.removeprefix(prefix) for name in each} for each in (options, environment)
    )
    first = next((name for name in ranked if name in given | ambient), "")
    if first not in given and (chosen := given.intersection(ranked)):
        raise TableError(
            f"the variable {(prefix + first).upper()} would override the option {min(chosen)}",
            "Unset that variable.",
        )


def _check_shapes(settings: Settings) -> None:
    """obstore panics on a request that it cannot spell."""
    for name, value in settings.items():
        wrong = [
            what
            for names, (shape, what) in _SHAPES.items()
            if re.fullmatch(names, name) and not re.fullmatch(shape, str(value), re.ASCII)
        ]
        if re.fullmatch(_NAMES_A_URL, name) and not _is_url(str(value)):
            name, wrong = "endpoint", ["an http:// or https:// URL"]
        if wrong:
            raise TableError(
                f"the storage setting {name} is not {wrong[0]}",
                "Correct it in the storage options, or in the environment.",
            )


def _is_url(text: str) -> bool:
    if not (match := re.fullmatch(_URL, text, re.ASCII)):
        return False
    host, port = match.groups("0")
    try:
        if host.startswith("[") or host.rstrip(".").rpartition(".")[2].isdigit():
            ip_address(host.strip("[]"))
    except ValueError:
        return False
    return int(port) < 1 << 16
