"""Starting BentoML's supervisor in this process."""

import os
import socket

from unskew.errors import UnskewError
from unskew_service.settings import ServiceSettings, from_environment
from unskew_service.supervision import state_folder


def launch() -> None:
    """Serve until SIGTERM or Ctrl-C."""
    settings = from_environment(ServiceSettings)
    port = settings.port or 3000
    os.environ["UNSKEW_HOST"] = host = _free_address(settings.host or "127.0.0.1", port)
    os.environ["UNSKEW_PORT"] = str(port)
    # The workers see only the address, and callers may use the name.
    os.environ["UNSKEW_TRUSTED_HOSTS"] = ",".join(settings.trusted_hosts | ({settings.host or host} - {host}))
    # BentoML keeps its workers' metrics in its home and wipes them at start, so two services must not share one.
    with state_folder() as state:
        os.environ["BENTOML_HOME"] = str(state / "bentoml")
        import bentoml

        from unskew_service.bento.app import Unskew

        bentoml.serve(Unskew, host=host, port=port, blocking=True)


def _free_address(host: str, port: int) -> str:
    """Resolve a name, since BentoML takes only addresses, and try the port, since it fails late and at length."""
    try:
        # IPv4 first, which is what most clients try for `localhost`.
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        socket.create_server((str(address[0]), port), family=family).close()
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise UnskewError(f"cannot listen on {host}:{port}: {cause}; choose another --host or --port") from error
    return str(address[0])
