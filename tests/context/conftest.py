import pytest

from tests.support.model import WIRES

WINDOW = 8000


@pytest.fixture(scope="module")
def small(deploy_for_module, model):
    """A server whose models, one for each wire and named after it, have a small window. Reads need no approval."""
    models = [
        {"id": wire, "provider": wire, "provider_model_id": wire, "context_window_tokens": WINDOW} for wire in WIRES
    ]
    return deploy_for_module(
        providers=[model.provider(wire, wire) for wire in WIRES],
        models=models,
        tools={"permissions": {"local_read": {"allow": True}}},
    )
