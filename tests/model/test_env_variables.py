from nbflow.model.env_variables import named_by


def test_a_variable_is_named_whole_or_by_its_start_or_end():
    variables = ["LAKE", "LAKE_2", "SHOP_KEY", "EU_URL", "_", "__CF", "HOME"]
    assert named_by({"LAKE", "SHOP_", "_URL", "__", "ME", ""}, variables) == ["LAKE", "SHOP_KEY", "EU_URL"]
