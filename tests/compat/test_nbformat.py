CHECK = """
from nbflow.compat.nbformat import skip_format_checkers

skip_format_checkers()
import jsonschema, nbformat, sys

assert "lark" not in sys.modules, "a grammar was compiled"
assert "iri" not in jsonschema.FormatChecker.checkers
assert nbformat.validator.isvalid(nbformat.v4.new_notebook())
assert not nbformat.validator.isvalid(nbformat.from_dict(nbformat.v4.new_notebook() | {"unknown": 1}))
"""


def test_notebooks_are_validated_without_the_format_checkers(work):
    work.nbflow("-c", CHECK, program="python")


ENGINE = """
import sys
from nbflow.engine.local import import_notebook_engine

import_notebook_engine()
from nbclient.client import output_from_msg

shown = {"header": {"msg_type": "display_data"}, "content": {"data": {"text/plain": "1"}, "metadata": {}}}
assert output_from_msg(shown).data == {"text/plain": "1"}
assert "jsonschema" not in sys.modules
import nbformat

assert not nbformat.validator.isvalid(nbformat.from_dict(nbformat.v4.new_notebook() | {"unknown": 1}))
"""


def test_the_engine_needs_no_validator_and_leaves_nbformat_whole_for_others(work):
    work.nbflow("-c", ENGINE, program="python")
