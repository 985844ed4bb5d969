"""Text for a model, rendered from a Jinja2 template that may use only the variables declared for it.

Templates run in Jinja2's sandbox, so one cannot reach Python through the values that it is given.
"""

from collections.abc import Collection

import jinja2
from jinja2 import meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment


class TemplateError(ValueError):
    """The message says what is wrong with the template."""


class Template:
    """`variables` are plain names, or `name.key` for each key of a mapping.

    They are checked here, in every branch, so that a misspelling stops start-up and not some later turn.
    """

    def __init__(self, text: str, variables: Collection[str] = ()) -> None:
        environment = ImmutableSandboxedEnvironment(
            undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        try:
            tree = environment.parse(text.removeprefix("\ufeff"))
            unknown = _unknown_variables(tree, variables)
            self._template = environment.from_string(tree)
        except jinja2.TemplateSyntaxError as error:
            raise TemplateError(f"line {error.lineno}: {error.message}") from None
        self._template.globals = dict(self._template.globals)  # each render copies them, slowly from a ChainMap
        if unknown:
            known = ", ".join(sorted(variables)) or "none"
            raise TemplateError(f"unknown variable {', '.join(sorted(unknown))} (known: {known})")
        if list(meta.find_referenced_templates(tree)):
            raise TemplateError("a template cannot include, import or extend another")

    def render(self, **values: object) -> str:
        """Values stay text: they are neither escaped nor evaluated. White space around the whole is dropped."""
        try:
            return self._template.render(values).strip()
        except Exception as error:
            raise TemplateError(str(error)) from error


def _unknown_variables(tree: nodes.Template, variables: Collection[str]) -> set[str]:
    roots = {name.partition(".")[0] for name in variables}
    unknown = meta.find_undeclared_variables(tree) - roots
    methods = {id(call.node) for call in tree.find_all(nodes.Call)}
    for access in tree.find_all(nodes.Getattr):
        if isinstance(access.node, nodes.Name) and access.node.name in roots and id(access) not in methods:
            unknown.add(f"{access.node.name}.{access.attr}")
    return unknown.difference(variables)
