import pytest

from axlr.core.templates import Template, TemplateError

VARIABLES = ["name", "model.id"]


def test_values_are_put_in_as_text_and_never_evaluated():
    template = Template("{% if model.id %}\n{{ model.id.upper() }}: {{ name.strip() }}\n{% endif %}\n", VARIABLES)
    assert template.render(name=" <b>{{ 1 + 1 }}", model={"id": "m"}) == "M: <b>{{ 1 + 1 }}"


def test_a_file_saved_on_windows_renders_the_same():
    assert Template("\ufeffa\r\n{{ name }}\r\n", VARIABLES).render(name="b") == "a\nb"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{% if name %}{{ nmae }}{% endif %}", r"unknown variable nmae \(known: model.id, name\)"),
        ("{% if name %}{{ model.key }}{% endif %}", "unknown variable model.key"),
        ("a\n{{ name", "line 2"),
        ("{{ name | shout }}", "No filter named 'shout'"),
        ("{% include 'other' %}", "cannot include"),
    ],
)
def test_a_faulty_template_is_refused_before_it_is_used(text, cause):
    with pytest.raises(TemplateError, match=cause):
        Template(text, VARIABLES)


def test_a_missing_value_is_an_error_and_not_empty_text():
    with pytest.raises(TemplateError, match="'name' is undefined"):
        Template("{{ name }}", VARIABLES).render()
