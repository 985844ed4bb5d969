"""Writes the Pydantic models of every verb's arguments and result."""

import json
from pathlib import Path

from datamodel_code_generator import DataModelType, InputFileType, LiteralType, PythonVersion
from datamodel_code_generator import generate as generate_models

from codegen.output import PACKAGE, write_python
from codegen.schemas import types_only
from codegen.spec import COMPONENTS, Json, load, reachable

BASE = '''"""What every model of the contract shares."""

from functools import partial
from operator import is_
from typing import Any

from pydantic import BaseModel, ConfigDict

_is_none = partial(is_, None)  # called for each optional field of each dump, so it is no Python function


class Shape(BaseModel):
    """When dumped, an optional field that is None is left out, and a required one is null."""

    model_config = ConfigDict(from_attributes=True, defer_build=True, validate_by_name=True, serialize_by_alias=True)

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        for field in cls.model_fields.values():
            if not field.is_required():
                field.exclude_if = _is_none
'''

DEFERRED = '''"""`models` for annotations, without the cost of importing it until somebody evaluates one."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["models"]

if TYPE_CHECKING:
    from axlr_contract import models
else:

    class _Models:
        def __getattr__(self, name):
            return getattr(import_module("axlr_contract.models"), name)

    models = _Models()
'''


def generate(root: Path) -> None:
    spec = load()
    flat = {name: spec.shape(name) for name in spec.parity["$defs"]}
    named = [name for name, shape in flat.items() if "properties" in shape or name in spec.verbs or name == "Event"]
    shapes = {name: _model(spec.shape(name, named)) for name in named}
    for name in spec.verbs:
        shapes[name] = {"properties": {}, **shapes[name], "description": spec.verbs[name]["description"]}
    roots = [spec.flatten(list(spec.verbs.values()), named), {"$ref": f"{COMPONENTS}ErrorReply"}]
    source = generate_models(
        json.dumps({"openapi": "3.1.0", "paths": {}, "components": {"schemas": reachable(roots, shapes)}}),
        input_file_type=InputFileType.OpenAPI,
        output_model_type=DataModelType.PydanticV2BaseModel,
        target_python_version=PythonVersion.PY_311,
        base_class="axlr_contract.base.Shape",
        custom_file_header='"""The arguments and results of the verbs."""',
        enum_field_as_literal=LiteralType.All,
        use_one_literal_as_default=True,
        use_schema_description=True,
        use_type_alias=True,
        strict_nullable=True,
        disable_future_imports=True,
        formatters=[],
    )
    write_python(root / PACKAGE / "base.py", BASE)
    write_python(root / PACKAGE / "deferred.py", DEFERRED)
    write_python(root / PACKAGE / "models.py", str(source))


def _model(shape: Json) -> Json:
    return dict(types_only(shape, closed=False)) | {key: shape[key] for key in ("description",) if key in shape}
