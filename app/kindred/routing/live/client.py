"""Sets `trafficDistribution` by server-side apply, so that Kindred changes only what it owns."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

from kindred.kube.client import ApiError, Client
from kindred.kube.watch import pages
from kindred.model.graph import FIELD_MANAGER, Service
from kindred.sources.kubernetes.decode.kinds import decode

_AT_ONCE = 8
_TIMEOUT = 3.0


def apply(client: Client, values: Mapping[Service, str]) -> dict[Service, ApiError]:
    """Returns the failures. An empty value takes Kindred's own back, and leaves anyone else's."""

    def one(service: Service) -> ApiError | None:
        namespace, value = service.key.partition("/")[0], values[service]
        body = {
            "apiVersion": "v1",
            "kind": "Service",
            # The UID keeps this from creating a Service that has just been deleted.
            "metadata": {"namespace": namespace, "name": service.name, "uid": service.uid},
            # Even an empty `spec` would keep Kindred among the Service's field managers.
            **({"spec": {"trafficDistribution": value}} if value else {}),
        }
        # Never forced: a value that someone else has set meanwhile is a conflict.
        path = f"/api/v1/namespaces/{quote(namespace)}/services/{quote(service.name)}"
        try:
            reply = client.request(
                "PATCH",
                f"{path}?fieldManager={FIELD_MANAGER}",
                body,
                content_type="application/apply-patch+yaml",
                timeout=_TIMEOUT,
            )
        except ApiError as error:
            return error
        if value and decode("Service", reply).value.service.distribution != value:
            return ApiError(f"the API server did not keep {value}", status=422)
        return None

    with ThreadPoolExecutor(_AT_ONCE, thread_name_prefix="routing") as pool:
        errors = zip(values, pool.map(one, values), strict=True)
        return {service: error for service, error in errors if error}


def routed_services(client: Client) -> Iterator[Service]:
    """Those that have a `trafficDistribution`, whoever set it. Raises ApiError."""
    for page in pages(client, "/api/v1/services"):
        services = (decode("Service", raw).value.service for raw in page.items)
        yield from (service for service in services if service.distribution)
