import pytest

from urusilla_core.chat.profiles import model_family, profile


@pytest.mark.parametrize(
    ("model", "least_tokens", "needs_marks"),
    [
        ("claude-sonnet-4-5-20250929", 1024, True),
        ("anthropic/claude-haiku-4.5", 4096, True),
        ("us.anthropic.claude-opus-4-7-v1:0", 2048, True),
        ("claude-opus-5", 512, True),
        ("gpt-4o-2024-08-06", 1024, False),
        ("gemini-2.5-pro", 2048, False),
    ],
)
def test_a_models_cache_is_known_under_any_of_its_names(model, least_tokens, needs_marks):
    cache = profile(model).cache
    assert (cache.least_tokens, cache.needs_marks) == (least_tokens, needs_marks)


@pytest.mark.parametrize(
    ("model", "reasons", "refuses_tools", "smaller"),
    [
        ("gpt-4o", False, False, "gpt-4o-mini"),
        ("openai/gpt-5-2025-08-07", True, False, "gpt-5-mini"),
        ("gpt-5.4", True, True, "gpt-5.4-mini"),
        ("my-deployment", False, False, None),
    ],
)
def test_what_a_model_needs(model, reasons, refuses_tools, smaller):
    found = profile(model)
    assert (found.reasons, found.refuses_tools_with_reasoning) == (reasons, refuses_tools)
    assert found.smaller == smaller


def test_a_family_has_no_gateway_and_no_date():
    assert model_family("openai/gpt-5-2025-08-07") == "gpt-5"
