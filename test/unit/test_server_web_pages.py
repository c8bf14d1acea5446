"""What browsers send for a web page, and which pages get an answer."""

import pytest
from support.serving import CHAT, ScriptedModel, asking, error_of, serving

from vyrec.server.settings import Settings
from vyrec.server.web_pages import uninvited_page

INVITED = "https://chat.example"
PREFLIGHT = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization, content-type"}
ALLOWS = "access-control-allow-origin"


@pytest.fixture(scope="module")
def served():
    with serving(ScriptedModel()) as served:
        yield served


@pytest.mark.parametrize("origin", [INVITED, "null", "", "http://localhost:3000", "http://127.0.0.1"])
def test_no_page_is_invited_by_default(served, origin):
    steps = served.model.steps
    simple = served.fetch(CHAT, asking(), headers={"Origin": origin, "Content-Type": "text/plain"})
    for response in (simple, served.fetch(CHAT, method="OPTIONS", headers={"Origin": origin, **PREFLIGHT})):
        assert "--cors-origin" in error_of(response, 403)["message"] and ALLOWS not in response.headers
    assert served.model.steps == steps


@pytest.mark.parametrize("host", ["rebound.example:8000", "localhost.example", "127.0.0.1.example", "a@localhost", "a"])
def test_a_name_that_may_have_been_rebound_is_refused(served, host):
    for headers in ({"Host": host}, {"Host": host, "Origin": f"http://{host}"}):
        assert "--allow-host" in error_of(served.fetch("/v1/models", headers=headers), 403)["message"]


@pytest.mark.parametrize(
    "host", ["LocalHost:9", "localhost.", "a.localhost", "[::1]:8000", "127.0.0.1", "host.docker.internal:1"]
)
def test_the_machines_own_names_are_served(served, host):
    assert served.fetch(CHAT, asking(), headers={"Host": host}).status == 200


def test_other_machines_may_use_any_name_but_their_pages_are_not_invited():
    def objection(*headers):
        return uninvited_page(
            Settings(), {"server": ("192.0.2.1", 80), "headers": [(b"host", b"llm.example"), *headers]}
        )

    assert objection() is None
    assert objection((b"origin", b"http://llm.example")).code == "origin_not_allowed"


def test_an_invited_page_and_an_allowed_name():
    with serving(ScriptedModel(), cors_origins=(INVITED,), hosts=("llm.example",)) as served:
        for body, status in ((asking(), 200), (asking() | {"stream": True}, 200), ({}, 400)):
            response = served.fetch(CHAT, body, headers={"Origin": INVITED, "Host": "llm.example:443"})
            assert (response.status, response.headers[ALLOWS]) == (status, INVITED)
        error_of(served.fetch(CHAT, asking(), headers={"Origin": f"{INVITED}.org"}), 403)


def test_with_a_key_that_alone_decides_and_a_preflight_needs_none():
    with serving(ScriptedModel(), api_key="secret", cors_origins=(INVITED,)) as served:
        preflight = served.fetch(CHAT, method="OPTIONS", headers={"Origin": INVITED, **PREFLIGHT})
        assert (preflight.status, preflight.headers["access-control-allow-headers"]) == (
            200,
            "authorization, content-type",
        )
        keyless = served.fetch(CHAT, asking(), headers={"Origin": INVITED})
        assert (keyless.status, keyless.headers[ALLOWS]) == (401, INVITED)
        proxied = served.fetch(
            CHAT, asking(), headers={"Origin": "https://a.example", "Host": "a.example", "x-api-key": "secret"}
        )
        assert proxied.status == 200 and ALLOWS not in proxied.headers
