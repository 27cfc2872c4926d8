"""An operator's cancellation of effects. After a restore, the downstream must first be asked."""

from collections.abc import Sequence

from ledger.api import Ledger
from ledger.delivery import outcomes
from ledger.delivery.link import Link
from ledger.errors import Code, Refusal, Unavailable
from ledger.model.ids import new_id
from ledger.model.results import Result, unrecorded
from ledger.reads import lookups
from ledger.settings import load_settings


def cancel(ledger: Ledger, effects: Sequence[str], reason: str, *, asked: bool) -> list[Result]:
    """`asked` is the operator's word that the downstream has none of those in doubt."""
    order = {"op": "record_effect", "outcome": "failed", "ref": f"cancelled: {reason}"}
    links: dict[str, Link] = {}

    def settle_doubt(id: str, refusal: Result) -> Result:
        effect = ledger.look_up(lookups.effect, effect=id)
        if not effect.is_in_doubt:
            advice = ". Resume it, and a worker asks" if effect.state == "withheld" else ""
            return {**refusal, "message": refusal["message"] + advice}
        if not asked:
            settings = load_settings(ledger.home)
            bound = settings.live_downstreams_by_tool()
            if (
                name := next((bound[tool] for tool in effect.tools if tool in bound), None)
            ) is None:
                advice = "ask its downstream, and if that has no such effect, add --asked"
                return {**refusal, "message": f"it may have been sent before the restore: {advice}"}
            if name not in links:
                links[name] = Link.configured(name, settings.downstream(name), ledger.home)
            links[name].wait_turn()
            entry = links[name].look_up(id, effect.call.ref, effect.hold)
            if entry is not None and entry.state != "failed":
                ledger.apply(outcomes.command_for(effect.call, entry, effect.attempts, name))
                message = f"it was sent before the restore, and {name} has it as {entry.state}"
                return {**refusal, "message": message}
        # If a worker has claimed it meanwhile, this is no longer the latest attempt.
        return ledger.apply({**command_for(id), "attempt": effect.attempts})

    def command_for(id: str) -> dict[str, object]:
        return {**order, "id": new_id("record_effect"), "effect": id}

    results = ledger.apply_many(map(command_for, effects))
    for index, (id, result) in enumerate(zip(effects, results, strict=True)):
        try:
            if result.get("code") == Code.CLAIMED:
                results[index] = settle_doubt(id, result)
        except (Unavailable, outcomes.Conflict, Refusal) as error:
            code = Code.UNAVAILABLE if isinstance(error, Unavailable) else Code.CLAIMED
            message = f"it may have been sent before the restore: {error}"
            results[index] = unrecorded(result["id"], code, message)
    return [{**result, "effect": id} for id, result in zip(effects, results, strict=True)]
