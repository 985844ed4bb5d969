"""The check that each test's exchanges go through keeps its validators, and must still judge each exchange."""

import httpx2
import pytest
from openapi_core.exceptions import OpenAPIError

from tests.support.conformance import check_exchange


def test_a_wrong_request_or_reply_is_refused_after_a_right_one(api):
    right = api.request("GET", "/v1/sessions", params={"limit": 1})
    wrong_request = httpx2.Request("GET", right.url.copy_set_param("limit", "many"))
    for request, body in ((right.request, right.json() | {"sessions": [7]}), (wrong_request, right.json())):
        with pytest.raises(OpenAPIError):
            check_exchange(httpx2.Response(200, headers=right.headers, json=body, request=request))
    check_exchange(httpx2.Response(200, headers=right.headers, json=right.json(), request=right.request))
