"""List what the manual and `--help` offer to users, as one line of text for each fact.

`python -m tests.released.interface >tests/released/VERSION/interface.txt` pins a release. A later sidecar must still
print every one of those lines.
"""

import argparse
import contextlib
import json
import sys
from unittest import mock

import msgspec
import yaml

from sidecar import cli
from sidecar.core import settings
from sidecar.core.findings.remedies import REMEDIES
from sidecar.report.diagnosis.advice.table import CODES
from tests.support.command import REPOSITORY

CHART = REPOSITORY / "helm/gpu-sidecar"


class _Captured(Exception):
    pass


def parser_of(command):
    """Find the parser with which a command reads its arguments."""
    real = argparse.ArgumentParser.parse_known_args

    def capture(parser, *arguments, **options):
        if parser.prog == "sidecar":
            return real(parser, *arguments, **options)
        raise _Captured(parser)

    with (
        mock.patch.object(argparse.ArgumentParser, "parse_known_args", capture),
        mock.patch.object(argparse.ArgumentParser, "parse_intermixed_args", capture),
        contextlib.redirect_stdout(None),
    ):
        try:
            cli.main([command])
        except _Captured as captured:
            return captured.args[0]
    raise AssertionError(f"{command} parses no arguments")


def arguments_of(parser, path):
    yield f"command {path}"
    positions = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        if action.option_strings and action.help == argparse.SUPPRESS:
            continue
        takes = (
            "nothing" if action.nargs == 0 else "values" if isinstance(action, argparse._AppendAction) else "a value"
        )
        for name in action.option_strings or [f"argument {positions.index(action) + 1}"]:
            if isinstance(action, argparse._SubParsersAction):
                for word, inner in action.choices.items():
                    yield from arguments_of(inner, f"{path} {word}")
            else:
                yield f"command {path}: {name} takes {takes}"
                yield from (f"command {path}: {name} accepts {choice}" for choice in action.choices or ())


def setting_facts():
    defaults = settings.load({}, None, "/dev/null", {})
    fields = {field.encode_name: field.name for field in msgspec.structs.fields(defaults)}
    for key in settings.KEYS.values():
        yield f"setting {key.name}: {key.flag}, {key.variable}, default {getattr(defaults, fields[key.name])!r}"
        yield from (f"setting {key.name}: accepts {choice}" for choice in key.choices)
    yield from (f"variable {name}" for name in settings.OTHER_VARIABLES)


def schema_facts(node, path, definitions):
    """List each key of a JSON Schema, with each type and each listed value that it may have."""
    node = definitions[node["$ref"].rpartition("/")[2]] if "$ref" in node else node
    for option in (*node.get("anyOf", ()), *node.get("oneOf", ())):
        yield from schema_facts(option, path, definitions)
    kinds = node.get("type", [])
    yield from (f"{path}: {kind}" for kind in ([kinds] if isinstance(kinds, str) else kinds))
    yield from (f"{path}: {json.dumps(value)}" for value in node.get("enum", ()))
    if path.endswith("limits[].code"):  # The schema leaves these open, so that a new cause needs no change there.
        yield from (f"{path}: {json.dumps(code)}" for code in CODES)
    for name, inner in node.get("properties", {}).items():
        yield from schema_facts(inner, f"{path}.{name}", definitions)
    for key, suffix in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(node.get(key), dict):
            yield from schema_facts(node[key], path + suffix, definitions)


def facts():
    found = [line for name in cli.COMMANDS for line in arguments_of(parser_of(name), name)]
    found += setting_facts()
    found += (f"finding {code}" for code in REMEDIES)
    # Other tests check that both schemas are current.
    for title, path in (("summary", REPOSITORY / "docs/summary.schema.json"), ("chart", CHART / "values.schema.json")):
        schema = json.loads(path.read_text())
        found += schema_facts(schema, title, schema.get("$defs", {}))
    found += (f"chart profile {name}" for name in yaml.safe_load((CHART / "values.yaml").read_text())["profiles"])
    return sorted(set(found))


if __name__ == "__main__":
    sys.stdout.writelines(f"{line}\n" for line in facts())
