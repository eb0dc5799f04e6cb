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


OUTPUTS = """
from nbflow.compat.nbformat import skip_output_validation

skip_output_validation()
import nbformat, pytest

nbformat.v4.new_output("display_data", data={"text/plain": "1"})
assert not nbformat.validator.validators, "the schema was compiled"
with pytest.raises(nbformat.ValidationError):
    nbformat.v4.new_code_cell(unknown=1)
"""


def test_only_outputs_go_without_validation(work):
    work.nbflow("-c", OUTPUTS, program="python")
