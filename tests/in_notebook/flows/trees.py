from tests.workspace import walk


def named(tree):
    return {task["name"]: task for task in walk(tree)}


def statuses(tree):
    return {task["name"]: task["status"] for task in tree["children"]}
