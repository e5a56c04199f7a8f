"""The page About this model."""

from tests.console.helpers import ConsoleClient


def test_page_depends_on_the_counselors_arm(api):
    arms = {"plain": {"explain": False, "members": ["k1"]}, "explained": {"members": ["k2"]}}
    api.install(experiment={"unit": "counselor", "arms": arms})
    api.decide(api.assess(counselor="k2"), "high")
    assert "Known risk" in ConsoleClient(api, "counselor:k2").get("/model-guide").text
    hidden = ConsoleClient(api, "counselor:k1").get("/model-guide").text
    assert "not available" in hidden
    assert "Known risk" not in hidden
