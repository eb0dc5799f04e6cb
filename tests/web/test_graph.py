from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from nbflow.driver.runs import new_run
from nbflow.model.tasks import Kind, Status, StepTask
from nbflow.project.folder import Project
from nbflow.store import Store
from nbflow.web.graph import lay_out
from nbflow.web.report import render_report


def task(id, name, upstream, parent="flow", kind=Kind.FUNCTION):
    return StepTask(id, "run", parent, kind, name, Status.SUCCEEDED, upstream=tuple(upstream))


@given(st.lists(st.sets(st.integers(0, 11)), min_size=1, max_size=12), st.randoms())
def test_every_task_stands_right_of_what_it_waited_for(waits, random):
    tasks = [task(str(n), str(n), [str(m) for m in upstream if m < n]) for n, upstream in enumerate(waits)]
    random.shuffle(tasks)
    graph = lay_out(tasks)
    left = {box.task.name: box.x for box in graph.boxes}
    assert all(left[name] + graph.box[0] < left[task.name] for task in tasks for name in task.upstream)
    assert len(graph.edges) == sum(len(task.upstream) for task in tasks)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.lists(st.sampled_from("abcz"))), min_size=1, max_size=12))
def test_boxes_never_overlap_even_with_shared_or_unknown_names(named):
    graph = lay_out([task(str(index), *pair) for index, pair in enumerate(named)])
    for index, box in enumerate(graph.boxes):
        assert 0 <= box.x <= graph.width - graph.box[0] and 0 <= box.y <= graph.height - graph.box[1]
        assert all(box.x != other.x or abs(box.y - other.y) > graph.box[1] for other in graph.boxes[:index])


@given(st.text("ab_.", min_size=1, max_size=32))
def test_a_name_is_wrapped_and_not_cut(name):
    (box,) = lay_out([task("id", name + "_eu_west_1", ())]).boxes
    assert "".join(box.name) == name + "_eu_west_1"


def test_a_flow_is_drawn_in_its_runs_report(tmp_path):
    with Store(project := Project(tmp_path), create=True) as store:
        store.runs.add(run := replace(new_run(project, tmp_path / "flow.py", {}), id="run"))
        for record in (
            task("run", "flow.py", (), None, Kind.FLOW),
            task("a", "a", (), "run"),
            task("b", "b", "a", "run"),
        ):
            store.tasks.put(record)
        report = render_report(store, run)
    assert report.count('class="edge"') == 1 and "b: succeeded, after a" in report
