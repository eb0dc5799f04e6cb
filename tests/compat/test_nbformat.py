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
