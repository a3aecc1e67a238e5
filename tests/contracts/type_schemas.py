"""Describes msgspec types by their encoded keys and tags, without Python names."""

from collections import defaultdict

from msgspec import inspect


def describe_type(root_type):
    """Map each key path of the encoded `root_type` to its types or literal values.

    In a path, `[]` is an array item, `*` a mapping key, `?` an optional key and `<type=TAG>` a
    member of a tagged union.
    """
    types_by_path, open_types = defaultdict(set), []

    def visit_type(type_info, path):
        match type_info:
            case inspect.Metadata():
                visit_type(type_info.type, path)
            case inspect.UnionType():
                for member in type_info.types:
                    visit_type(member, path)
            case inspect.StructType() if type_info.cls in open_types:
                types_by_path[path].add("recursive object")
            case inspect.StructType() | inspect.DataclassType() | inspect.NamedTupleType():
                is_array = getattr(
                    type_info, "array_like", isinstance(type_info, inspect.NamedTupleType)
                )
                types_by_path[path].add("array" if is_array else "object")
                if getattr(type_info, "tag", None) is not None:
                    path += f"<{type_info.tag_field}={type_info.tag}>"
                    types_by_path[path].add("object")
                open_types.append(type_info.cls)
                for index, field in enumerate(type_info.fields):
                    key = f"[{index}]" if is_array else f".{field.encode_name}"
                    visit_type(field.type, f"{path}{key}{'' if field.required else '?'}")
                open_types.pop()
            case inspect.TupleType():
                for index, item_type in enumerate(type_info.item_types):
                    visit_type(item_type, f"{path}[{index}]")
            case inspect.CollectionType():
                visit_type(type_info.item_type, f"{path}[]")
            case inspect.DictType():
                visit_type(type_info.value_type, f"{path}.*")
            case inspect.LiteralType():
                types_by_path[path].update(map(repr, type_info.values))
            case inspect.EnumType():
                types_by_path[path].update(repr(member.value) for member in type_info.cls)
            case inspect.CustomType():
                types_by_path[path].add("custom")  # an array reference, or a path
            case _:
                types_by_path[path].add(type(type_info).__name__.removesuffix("Type").lower())

    visit_type(inspect.type_info(root_type), "")
    return {
        path.removeprefix("."): " | ".join(sorted(types))
        for path, types in types_by_path.items()
        if path
    }
