"""Stripe as a downstream: a hold is a PaymentIntent with manual capture.

It keeps no records of its own. Each object has our id in its metadata, and the ledger gives back
the PaymentIntent's id as `ref`. Stripe forgets an idempotency key after about a day, and its search
lags, so only retrieving and listing show that something is absent.
"""

import logging
import os
import ssl
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpx
import stripe
from msgspec.structs import replace

from ledger.downstream import Busy, Call, Entry, Guarantees, Hold, Refused, short_id
from ledger.errors import BadInput, Unavailable
from ledger.remote.deadlines import http_client, within
from ledger.remote.retry_after import pause_asked
from ledger.remote.urls import is_private

# The `stripe` preset reads this key from the reports.
ID_KEY = "specledger_id"
_DAY_MS = 86_400_000
_CLOCK_SLACK = timedelta(minutes=5)
_KEYS_LAST = timedelta(hours=23)
_RATE_LIMITED_TRIES = 4
_PAUSE_SECONDS_MAX = 2
_PAGE = 100
# The same as Stripe's own client. A downstream's `timeout_ms` shortens it.
_REQUEST_SECONDS = 80
# Ours to set. With another value, the PaymentIntent would not be this hold.
_RESERVED = ("amount", "currency", "capture_method", "confirm")
_HOLD_STATES = {
    "requires_capture": "held",
    "succeeded": "applied",
    "canceled": "released",
    "requires_payment_method": "failed",
}
_REFUND_STATES = {"succeeded": "applied", "failed": "failed", "canceled": "failed"}
# Stripe counts these in hundredths, and ISO 4217 in whole units, or the other way round.
_OTHER_DIGITS = ("ISK", "UGX", "MGA")

type Object = dict[str, Any]

# The client's debug lines quote whole requests and answers, with the card and the client secret.
_IS_OURS = ContextVar("is_ours", default=False)
logging.getLogger("stripe").addFilter(
    lambda line: line.levelno > logging.DEBUG or not _IS_OURS.get()
)


class _Transport(stripe.HTTPClient):
    """Stripe's own transports limit each read, and not a whole request."""

    name = "httpx"

    def __init__(self, url: httpx.URL) -> None:
        super().__init__()
        # httpx's own reading of these variables fails on an IPv6 range in NO_PROXY.
        proxies = {} if proxy_bypass(url.netloc.decode()) else getproxies()
        proxy = proxies.get(url.scheme) or proxies.get("all")
        if proxy is not None and "://" not in proxy:
            proxy = f"http://{proxy}"
        trusted = ssl.create_default_context(cafile=stripe.ca_bundle_path)
        self._client = http_client(verify=trusted, timeout=_REQUEST_SECONDS, proxy=proxy)
        weakref.finalize(self, self._client.close)

    def request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str] | None,
        post_data: Any = None,
        *,
        _usage: list[str] | None = None,
    ) -> tuple[str, int, Mapping[str, str]]:
        try:
            with within(_REQUEST_SECONDS):
                answer = self._client.request(method, url, headers=headers, content=post_data)
        except httpx.HTTPError as error:
            words = f"cannot reach Stripe: {error!r}"
            raise stripe.APIConnectionError(words, should_retry=True) from None  # type: ignore[no-untyped-call]
        # Stripe's client would try again at once, whatever the header says.
        if answer.is_server_error and (pause := pause_asked(answer.headers)):
            raise Busy(pause)
        return answer.text, answer.status_code, answer.headers


class Stripe:
    # A card's authorisation lasts about seven days.
    guarantees = Guarantees(auto_expiry=False, provider_ttl_ms=7 * _DAY_MS)
    needs_whole_ids = True

    def __init__(
        self,
        key_env: str = "STRIPE_SECRET_KEY",
        *,
        account: str | None = None,
        url: str = stripe.DEFAULT_API_BASE,
        list_days: int | None = None,
    ) -> None:
        """`key_env` names the variable with the secret key. `entries` goes back `list_days`."""
        if not (key := os.environ.get(key_env, "").strip()):
            raise BadInput(f"the environment variable {key_env} holds no Stripe key")
        if not is_private(httpx.URL(url)):
            raise BadInput(f"the key would cross the network in clear: use https for {url}")
        self._list_days = list_days
        # One retry recovers most lost answers. The ledger does the rest, asking before it sends.
        self._api: Any = stripe.StripeClient(
            key,
            stripe_account=account,
            base_addresses={"api": url},
            max_network_retries=1,
            http_client=_Transport(httpx.URL(url)),
        ).v1

    def place(self, hold: Hold) -> Entry:
        given = hold.arguments or {}
        if reserved := [name for name in _RESERVED if name in given]:
            raise Refused(f"{reserved[0]} is set by the hold, and not by its arguments")
        if "payment_method" not in given and "confirmation_token" not in given:
            raise Refused("a hold's arguments need a payment_method")
        if hold.unit.upper() in _OTHER_DIGITS:
            raise Refused(f"Stripe's minor unit of {hold.unit} is not that of ISO 4217")
        if datetime.now(UTC) >= hold.expires_at:
            raise Refused("the hold has expired")
        # Other kinds of payment cannot be held, or need a redirect.
        has_kinds = given.keys() & {"automatic_payment_methods", "payment_method_configuration"}
        usual = {} if has_kinds else {"allowed_payment_method_types": ["card"]}
        try:
            made, was_replayed = self._create(hold, {**usual, **given, "confirm": True})
        except stripe.IdempotencyError:
            raise Refused("this id was released, or placed with other arguments") from None
        except (stripe.CardError, stripe.InvalidRequestError) as error:
            raise _definite(error) from None
        # A repeat gets the first answer, which a release may have overtaken.
        entry = _hold_entry(self._intent(made["id"]) if was_replayed else made, hold.id)
        if entry.state not in ("held", "pending"):
            raise Refused(f"the hold is {entry.state}")
        return entry

    def look_up(self, id: str, ref: str | None = None, hold: Hold | None = None) -> Entry | None:
        if (intent := self._find(ref, hold)) is None:
            return None
        if id == _our_id(intent):
            return _hold_entry(intent, id)
        if "/undo/" in id:
            return self._refund_of(intent["id"], id)
        return _capture_entry(intent, id)

    def release(self, id: str, ref: str | None = None, hold: Hold | None = None) -> Entry:
        if (intent := self._own(ref, id)) is not None:
            return self._cancel(intent, id)
        if hold is None:
            raise Unavailable(f"Stripe cannot find {id} without its ref or its terms")
        # Using up the key stops a `place` that is still on its way, and shows whether one came.
        try:
            blank, _ = self._create(hold, {})
        except (stripe.IdempotencyError, stripe.InvalidRequestError) as error:
            if error.http_status != 400:
                raise
            found = list(islice(self._listed(hold), 1))
        else:
            found = [self._intent(blank["id"])]
            if datetime.now(UTC) - (hold.issued_at or hold.expires_at) > _KEYS_LAST:
                found += self._listed(hold)
        ended = [self._cancel(intent, id) for intent in {i["id"]: i for i in found}.values()]
        return min(ended, key=lambda e: e.state == "released", default=Entry(id, "released"))

    def apply(self, call: Call) -> Entry:
        if call.hold is None or call.amount is None:
            raise Refused("Stripe only captures holds")
        if call.ref is None:
            raise Refused("the ledger has no ref for the hold: send record_placement after place")
        if (intent := self._own(call.ref, call.hold)) is None:
            raise Refused(f"{call.ref} is not hold {call.hold}")
        # Once its key is forgotten, a repeat would be refused for the very reason that it worked.
        if (entry := _capture_entry(intent, call.id)) is not None:
            return entry
        capture = {"amount_to_capture": call.amount, **(call.arguments or {})}
        amount = capture["amount_to_capture"]
        if type(amount) is not int or not 0 < amount <= call.amount:
            raise Refused(f"amount_to_capture is 1 to {call.amount}")
        try:
            taken = _send(self._api.payment_intents.capture, call.ref, capture, _once(call.id))
        except (stripe.CardError, stripe.InvalidRequestError) as error:
            # Another sender may have come in between.
            if (entry := _capture_entry(self._intent(call.ref), call.id)) is not None:
                return entry
            raise _definite(error) from None
        return _capture_entry(taken.to_dict(), call.id) or Entry(call.id, "pending", ref=call.ref)

    def undo(self, call: Call) -> Entry:
        if call.ref is None or call.amount is None:
            raise Refused("Stripe only refunds holds that it has named")
        if self._own(call.ref, (call.undoes or "").rpartition("/")[2]) is None:
            raise Refused(f"{call.ref} is not the payment of {call.undoes}")
        # Once its key is forgotten, a repeat would refund again.
        if (entry := self._refund_of(call.ref, call.id)) is not None:
            return entry
        refund = {"payment_intent": call.ref, "amount": call.amount, "metadata": {ID_KEY: call.id}}
        try:
            return _refund_entry(_send(self._api.refunds.create, refund, _once(call.id)).to_dict())
        except (stripe.CardError, stripe.InvalidRequestError) as error:
            raise _definite(error) from None

    def entries(self) -> Iterator[Entry]:
        """A capture is listed under its hold's id, since it has none of its own."""
        days = self._list_days
        window = {} if days is None else {"created": {"gte": int(time.time()) - days * 86_400}}
        for intent in _all(self._api.payment_intents.list, window):
            if (id := _our_id(intent)) is not None:
                entry = _hold_entry(intent, id)
                yield replace(entry, state="released") if entry.state == "failed" else entry
        yield from map(_refund_entry, filter(_our_id, _all(self._api.refunds.list, window)))

    def _create(self, hold: Hold, more: Object) -> tuple[Object, bool]:
        """The PaymentIntent, and whether that is an earlier request's answer again."""
        terms = {
            **more,
            **{"amount": hold.amount, "currency": hold.unit.lower(), "capture_method": "manual"},
            "metadata": {**more.get("metadata", {}), ID_KEY: hold.id},
        }
        made = _send(self._api.payment_intents.create, terms, _once(hold.id))
        return made.to_dict(), "Idempotent-Replayed" in made.last_response.headers

    def _intent(self, ref: str) -> Object:
        found: Object = _send(self._api.payment_intents.retrieve, ref).to_dict()
        return found

    def _own(self, ref: str | None, hold: str) -> Object | None:
        """The ledger takes an agent's word for a ref, and it may be someone else's payment."""
        intent = None if ref is None else self._intent(ref)
        return intent if intent is not None and _our_id(intent) == hold else None

    def _find(self, ref: str | None, hold: Hold | None) -> Object | None:
        if hold is None:
            raise Unavailable("Stripe cannot find a hold without its terms")
        if (intent := self._own(ref, hold.id)) is not None:
            return intent
        return min(self._listed(hold), key=lambda i: i["status"] == "canceled", default=None)

    def _listed(self, hold: Hold) -> Iterator[Object]:
        created = {"lte": int((hold.expires_at + _CLOCK_SLACK).timestamp())}
        if hold.issued_at is not None:
            created["gte"] = int((hold.issued_at - _CLOCK_SLACK).timestamp())
        intents = _all(self._api.payment_intents.list, {"created": created})
        return (intent for intent in intents if _our_id(intent) == hold.id)

    def _cancel(self, intent: Object, id: str) -> Entry:
        if intent["status"] not in ("canceled", "succeeded"):
            try:
                intent = _send(self._api.payment_intents.cancel, intent["id"]).to_dict()
            except stripe.InvalidRequestError:
                intent = self._intent(intent["id"])  # It has changed meanwhile.
        return _hold_entry(intent, id)

    def _refund_of(self, intent: str, id: str) -> Entry | None:
        refunds = _all(self._api.refunds.list, {"payment_intent": intent})
        return next((_refund_entry(refund) for refund in refunds if _our_id(refund) == id), None)


def _send(request: Callable[..., Any], *arguments: object) -> Any:
    """Stripe did nothing with a request that it rate-limited, so that can be sent again."""
    tries_left = _RATE_LIMITED_TRIES
    while True:
        tries_left -= 1
        ours = _IS_OURS.set(True)
        try:
            return request(*arguments)
        except stripe.RateLimitError as error:
            seconds = pause_asked(error.headers or {}) or 1
            if seconds > _PAUSE_SECONDS_MAX or not tries_left:
                raise Busy(seconds) from None
            time.sleep(seconds)
        finally:
            _IS_OURS.reset(ours)


def _all(request: Callable[..., Any], filters: Object) -> Iterator[Object]:
    after: Object = {}
    while True:
        page = _send(request, {**filters, "limit": _PAGE, **after}).to_dict()
        yield from page["data"]
        if not (page["has_more"] and page["data"]):
            return
        after = {"starting_after": page["data"][-1]["id"]}


def _once(id: str) -> Object:
    return {"idempotency_key": f"specledger-{short_id(id)}"}


def _definite(error: stripe.StripeError) -> Exception:
    """A 404 may mean the wrong account's key, and a 409 that the same request is still running."""
    words = f"{error.code or 'invalid request'}: {error.user_message}"
    is_definite = error.http_status in (400, 402) and error.code != "lock_timeout"
    left = error.error and error.error.to_dict().get("payment_intent")
    return Refused(words, ref=left["id"] if left else None) if is_definite else Unavailable(words)


def _our_id(found: Object) -> str | None:
    id: str | None = (found.get("metadata") or {}).get(ID_KEY)
    return id


def _hold_entry(intent: Object, id: str) -> Entry:
    state: Any = _HOLD_STATES.get(intent["status"], "pending")
    action = None
    if intent["status"] == "requires_action":
        action = {name: intent[name] for name in ("client_secret", "next_action")}
    amount = intent["amount_received" if state == "applied" else "amount"]
    return Entry(id, state, amount, intent["currency"].upper(), intent["id"], action=action)


def _capture_entry(intent: Object, id: str) -> Entry | None:
    return _hold_entry(intent, id) if intent["status"] in ("succeeded", "processing") else None


def _refund_entry(refund: Object) -> Entry:
    state: Any = _REFUND_STATES.get(refund["status"], "pending")
    at = datetime.fromtimestamp(refund["created"], UTC)
    unit = refund["currency"].upper()
    return Entry(_our_id(refund) or refund["id"], state, refund["amount"], unit, refund["id"], at)
