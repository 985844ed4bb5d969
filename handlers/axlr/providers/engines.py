"""Frees the memory of local model servers, through their own APIs."""

from axlr.providers.endpoints import Endpoint
from axlr.providers.http import Http
from axlr.providers.types import ProviderError


async def unload(http: Http, endpoint: Endpoint) -> list[str]:
    """The models that were loaded, and no longer are."""
    try:
        return await (_ollama if endpoint.local_engine == "ollama" else _llama_cpp)(http, endpoint)
    except (LookupError, TypeError):
        raise ProviderError(f"it does not answer as {endpoint.local_engine} does") from None


async def _ollama(http: Http, endpoint: Endpoint) -> list[str]:
    listed = await http.json(endpoint, endpoint.root_url("api/ps"), retries=0)
    names = [str(model["name"]) for model in listed["models"] or ()]
    for name in names:
        request = {"model": name, "keep_alive": 0, "stream": False}
        await http.json(endpoint, endpoint.root_url("api/generate"), request, retries=0)
    return names


async def _llama_cpp(http: Http, endpoint: Endpoint) -> list[str]:
    models = (await http.json(endpoint, endpoint.root_url("models"), retries=0))["data"]
    if any("status" not in model for model in models):
        raise ProviderError("llama.cpp unloads models only in router mode: start it with --models-dir, not --model")
    names = [str(model["id"]) for model in models if model["status"]["value"] in ("loaded", "loading", "sleeping")]
    for name in names:
        await http.json(endpoint, endpoint.root_url("models/unload"), {"model": name}, retries=0)
    return names
