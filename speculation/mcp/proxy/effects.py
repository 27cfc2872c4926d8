"""Which messages can make a guess stale. One that is not known here is taken to."""

from collections.abc import Iterator

from speculation.mcp.messages import CANCELLED, Message, as_list, as_object

_HARMLESS_FROM_THE_CLIENT = {
    "completion/complete", "ping", "prompts/get", "prompts/list", "resources/list",
    "resources/read", "resources/subscribe", "resources/templates/list", "resources/unsubscribe",
    "server/discover", "subscriptions/listen", "tasks/get", "tasks/list", "tasks/result",
    "tools/list", "notifications/initialized", "notifications/progress", CANCELLED,
}  # fmt: skip
_HARMLESS_FROM_THE_SERVER = {
    "notifications/message", "notifications/progress", "notifications/prompts/list_changed",
    "notifications/subscriptions/acknowledged", CANCELLED,
}  # fmt: skip
_TASK_ENDINGS = ("completed", "failed", "cancelled")


def may_write(from_client: Message) -> bool:
    if from_client.answered_id is not None:
        return from_client.fields.get("result") != {}  # Such as new roots, but not a pong.
    return from_client.method not in _HARMLESS_FROM_THE_CLIENT


def tells_of_change(from_server: Message) -> bool:
    return from_server.request_id is None and from_server.method not in _HARMLESS_FROM_THE_SERVER


def tasks_in(from_server: Message, request: Message | None) -> Iterator[tuple[str, bool]]:
    """Each task that the message tells of, and whether it is still running."""
    tasks: list[object]
    if request is None:
        is_of_tasks = (from_server.method or "").startswith("notifications/tasks")
        tasks = [from_server.params] if is_of_tasks else []
    elif request.method == "tasks/result":
        tasks = [request.params | {"status": "completed"}] if from_server.result else []
    else:
        result = from_server.result
        tasks = [result, result.get("task"), *as_list(result.get("tasks"))]
    for task in map(as_object, tasks):
        if isinstance(id := task.get("taskId"), str):
            yield id, task.get("status") not in _TASK_ENDINGS
