"""Validation of 3MF packages: trimesh silently skips the objects and extensions that it cannot read."""

import io
import re
import zipfile

from partsight.errors import InputError
from partsight.files.cad.assembly import check_nesting
from partsight.files.input_file import MEGABYTE, InputFile

MAX_UNPACKED_BYTES = 1000 * MEGABYTE
_TAG = re.compile(rb"""<(?:[\w.-]+:)?(model|object|component|item)\s((?:[^>"']|"[^"]*"|'[^']*')*+)>""")
_ATTRIBUTE = re.compile(r"""([\w:.-]+)\s*=\s*(["'])(.*?)\2""", re.DOTALL)
_ITEM_TAG_NAME = re.compile(rb"item(?<=[</:]item)(?=[\s>])")
_COMMENT = re.compile(rb"<!--.*?(?:-->|\Z)", re.DOTALL)
# Namespaces of the extensions that leave each object's triangles as its complete shape.
_SUPPORTED_NAMESPACE = re.compile(r"/3dmanufacturing/(?:core|production|material|trianglesets)/")
_BUILD_ID = ""

type ObjectKey = tuple[str, str]  # The lower-case path of a model part, and an object's id in it.


def normalise_3mf(source: InputFile) -> bytes:
    """Return a package that trimesh loads completely, or raise `InputError`."""
    from trimesh.exchange.threemf import root_model_path

    with zipfile.ZipFile(io.BytesIO(source.data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise InputError(
                f"{source.name} unpacks to more than {MAX_UNPACKED_BYTES // MEGABYTE:,} MB; "
                "export fewer or coarser parts."
            )
        members = {member.lower(): member for member in archive.namelist()}
        relationships = {
            path: io.BytesIO(archive.read(members[path])) for path in {"_rels/.rels"} & {*members}
        }
        paths = [root_model_path(relationships)]
        children: dict[ObjectKey, list[ObjectKey]] = {}
        model_parts: dict[str, bytes] = {}
        has_secondary_build = False
        for path in paths:  # Grows as components refer to further model parts.
            if path.lower() not in members:
                raise InputError(f"{source.name} lacks its object file {path}; export it again.")
            xml = archive.read(members[path.lower()])
            if path != paths[0]:  # Only the root part's build counts, but trimesh instantiates all items.
                xml, item_count = _ITEM_TAG_NAME.subn(b"ignored", xml)
                has_secondary_build |= item_count > 0
            model_parts[path.lower()] = xml
            referenced_paths = _read_object_graph(xml, path.lower(), children, source.name)
            paths += sorted(referenced_paths.difference(paths))
    for path, object_id in (child for group in children.values() for child in group):
        if (path, object_id) not in children:
            raise InputError(f"{source.name} lacks object {object_id} in {path}; export it again.")
    check_nesting(children, source.name)
    if not has_secondary_build:
        return source.data
    with zipfile.ZipFile(package := io.BytesIO(), "w") as archive:
        for path, data in (
            {path: file.getvalue() for path, file in relationships.items()} | model_parts
        ).items():
            archive.writestr(path, data)
    return package.getvalue()


def _read_object_graph(
    xml: bytes, path: str, children: dict[ObjectKey, list[ObjectKey]], name: str
) -> set[str]:
    """Add the objects of the model part at `path` to `children`, and return the paths that they refer to."""
    referenced_paths, parent_id = set(), _BUILD_ID
    for tag, attribute_text in _TAG.findall(_COMMENT.sub(b"", xml)):
        attributes = {key: value for key, _, value in _ATTRIBUTE.findall(attribute_text.decode())}
        if tag == b"model":
            for prefix in attributes.get("requiredextensions", "").split():
                if not _SUPPORTED_NAMESPACE.search(namespace := attributes.get(f"xmlns:{prefix}", prefix)):
                    raise InputError(
                        f"{name} requires the unsupported 3MF extension {namespace}; export a plain mesh."
                    )
        elif tag == b"object":
            parent_id = attributes["id"]
            children[path, parent_id] = []
        else:
            target = next((value for key, value in attributes.items() if key.endswith(":path")), path)
            target = target.strip("/")
            if target.lower() != path:
                if tag == b"item":
                    raise InputError(
                        f"{name} has a build item in another object file, {target}, which is unsupported; "
                        "export it without the 3MF production extension."
                    )
                referenced_paths.add(target)
            parent = (path, _BUILD_ID if tag == b"item" else parent_id)
            children.setdefault(parent, []).append((target.lower(), attributes["objectid"]))
    return referenced_paths
