"""The policies that a seed's operator publishes: mostly sound, and sometimes just short of it."""

from random import Random

from assurance.simulation.ops import HOLD_FLAGS, rollout_share
from assurance.simulation.records import Json, World

TTL_MS_MAX = 60_000

_CLASSES = {
    "read": ("PURE_READ", "test"),
    "build": ("ISOLATED_COMPUTE", "contract"),
    "quote": ("DRY_RUN_VERIFIED", "interception"),
    "seat": ("BOUNDED_HOLD", "contract"),
    "room": ("BOUNDED_HOLD", "contract"),
}


def first_policy(random: Random, prefix: str, run: str) -> list[Json]:
    return [_entry(random, prefix, name, run) for name in _CLASSES]


def _entry(random: Random, prefix: str, name: str, run: str) -> Json:
    tool_class, kind = _CLASSES[name]
    digest = f"{prefix}{name}@1"
    share = rollout_share(run, digest)
    entry: Json = {
        "tool": prefix + name,
        "digest": digest,
        "class": "FORBIDDEN" if random.random() < 0.03 else tool_class,
        "traffic": random.choices((100, share + 1, share, 0), (20, 4, 1, 0.3))[0],
        "max_ttl_ms": TTL_MS_MAX,
        "evidence": [{"kind": kind, "ref": "report"}],
        "needs_approval": random.random() < 0.2,
    }
    if random.random() < 0.5:
        entry["commits_with"] = f"{prefix}{name}.commit"
    if tool_class == "BOUNDED_HOLD":
        limits = {
            unit: {"max_amount": 10, "max_outstanding": random.choice((12, 20, 60))}
            for unit in ("EUR", "USD")
        }
        entry["hold"] = dict.fromkeys(HOLD_FLAGS, True) | {"limits": limits}
        if random.random() < 0.3:
            kept = {"provider_ttl_ms": random.choice((1, 30_000)), "auto_expiry": False}
            entry["hold"] |= kept
    if random.random() < 0.3:
        entry["second_person_above"] = {"EUR": random.choice((0, 2, 5))}
    return entry


def next_policy(random: Random, world: World, first: list[Json], reports: list[str]) -> list[Json]:
    tools = [dict(tool) for tool in (world.tools.values() if random.random() < 0.3 else first)]
    random.shuffle(tools)
    if reports and random.random() < 0.8:
        for tool in tools:
            tool["reinstate"] = random.choices((reports[:], reports[:-1]), (12, 1))[0]
    tool, other = tools[0], tools[-1]
    match random.randrange(10):
        case 0:
            kind = random.choice(("annotation", "test", "contract", "interception"))
            tool["evidence"] = [{"kind": kind, "ref": "report"}]
        case 1 if "hold" in tool:
            tool["hold"] = tool["hold"] | {random.choice(HOLD_FLAGS): False}
        case 2 if "hold" in tool:
            del tool["hold"]
        case 3:
            tool["digest"] += "+"
        case 4:
            tool["tool"], other["tool"] = other["tool"], tool["tool"]
        case 5:
            tool |= {"class": "FORBIDDEN", "evidence": []}
        case 6 if len(tools) > 1:
            tools.remove(tool)
    return tools
