"""localstripe on loopback, with what it lacks of Stripe's behaviour, and with faults to order.

It has no idempotency keys, no `amount_received`, no filter by time and no refund that fails. It
lets a cancelled PaymentIntent be captured, and a charge be refunded beyond what it took.
"""

import asyncio
import json
import random
import threading
import time

from aiohttp import web
from localstripe import resources, server
from localstripe.errors import UserError
from localstripe.resources import Charge, PaymentIntent, Refund, store

KEY = "sk_test_specledger"
VISA = {"payment_method": "pm_card_visa"}
DECLINED = {"payment_method": "pm_card_chargeCustomerFail"}


def _mend():
    # It would write all of its objects to /tmp at every change, and scan them for each answer.
    resources.Store.dump_to_disk = lambda _: None
    del Charge.refunds, Charge.amount_refunded, Charge.refunded, PaymentIntent.charges
    PaymentIntent.amount_received = property(lambda intent: getattr(intent, "_received", 0))
    create = PaymentIntent._api_create  # It knows that parameter only by its former name.
    PaymentIntent._api_create = lambda allowed_payment_method_types=None, **data: create(**data)
    for kind in (PaymentIntent, Refund):
        kind._api_list_all = _newest_first(kind._api_list_all)


def _newest_first(list_all):
    def listed(url, created=None, **filters):
        found = list_all(url, **filters)
        since, until = (int((created or {}).get(end, usual)) for end, usual in _ALWAYS.items())
        kept = [each for each in found._list if since <= each.created <= until]
        found._list = sorted(kept, key=lambda each: each.created)[::-1]
        return found

    return listed


_ALWAYS = {"gte": 0, "lte": 2**40}
_mend()


def _error(status, **error):
    return web.json_response({"error": error}, status=status)


class LocalStripe:
    def __init__(self):
        store.clear()
        self.answers = {}
        self.requests = []
        # The shares of requests that are rate-limited, and whose answers are lost.
        self.limited = self.lost = 0
        # What a test puts here happens to the next requests, one each: "limited" or "lost".
        self.planned = []
        self.new_refund_status = lambda: "succeeded"
        self._random = random.Random(1)
        self._loop = asyncio.new_event_loop()
        app = web.Application(
            middlewares=[self._faults, self._keys, *server.app.middlewares, self._money]
        )
        for route in server.app.router.routes():
            app.router.add_route(route.method, route.resource.canonical, _awaited(route))
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        self._loop.run_until_complete(self._runner.setup())
        self._loop.run_until_complete(web.TCPSite(self._runner, "127.0.0.1", 0).start())
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def stop(self):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    def all(self, kind):
        return [each for each in list(store.values()) if type(each) is kind]

    def statuses(self):
        return sorted(intent.status for intent in self.all(PaymentIntent))

    def net(self):
        """What it took, less what it gave back."""
        refunded = sum(each.amount for each in self.all(Refund) if each.status != "failed")
        return sum(intent.amount_received for intent in self.all(PaymentIntent)) - refunded

    def card(self, number):
        card = {"number": number, "exp_month": 12, "exp_year": 2099, "cvc": "123"}
        return {"payment_method": resources.PaymentMethod(type="card", card=card).id}

    @web.middleware
    async def _faults(self, request, handler):
        self.requests.append((time.monotonic(), request.method, request.path))
        dice = self._random.random()
        fault = "limited" if dice < self.limited else "lost" if dice > 1 - self.lost else None
        fault = self.planned.pop(0) if self.planned else fault
        if fault == "limited":
            answer = _error(429, type="invalid_request_error", code="rate_limit")
            answer.headers["Retry-After"] = "1"
            return answer
        answer = await handler(request)
        if fault == "lost" and request.transport is not None:
            request.transport.abort()
        return answer

    @web.middleware
    async def _keys(self, request, handler):
        if request.method != "POST" or not (key := request.headers.get("Idempotency-Key")):
            return await handler(request)
        asked = request.path, await request.read()
        if key not in self.answers:
            answer = await handler(request)
            if answer.status in (200, 402):  # A request that fails validation leaves its key free.
                self.answers[key] = asked, answer.status, answer.text
            return answer
        first, status, text = self.answers[key]
        if first != asked:
            return _error(400, type="idempotency_error", message="The key has other parameters.")
        return web.json_response(text=text, status=status, headers={"Idempotent-Replayed": "true"})

    @web.middleware
    async def _money(self, request, handler):
        form = await request.post()
        if request.path.endswith("/capture"):
            intent = PaymentIntent._api_retrieve(request.match_info["id"])
            if intent.status != "requires_capture":
                raise UserError(400, "Not capturable", {"code": "payment_intent_unexpected_state"})
            await handler(request)
            intent._received = int(form["amount_to_capture"])
            for rest in self._refunds_of(intent):  # Stripe lets the rest go with no refund.
                del store[f"refund:{rest.id}"]
            return web.json_response(intent._export())
        if (request.method, request.path) == ("POST", "/v1/refunds"):
            intent = PaymentIntent._api_retrieve(form["payment_intent"])
            given = sum(r.amount for r in self._refunds_of(intent) if r.status != "failed")
            if given + int(form["amount"]) > intent.amount_received:
                raise UserError(400, "More than is left", {"code": "amount_too_large"})
            refund = Refund._api_retrieve(json.loads((await handler(request)).text)["id"])
            refund.status = self.new_refund_status()
            return web.json_response(refund._export())
        try:
            return await handler(request)
        except UserError as error:
            if error.code == 402:
                intent = Charge._api_retrieve(error.body["error"]["charge"]).payment_intent
                error.body["error"] |= {"type": "card_error", "payment_intent": {"id": intent}}
            raise

    def _refunds_of(self, intent):
        charge = intent.latest_charge
        return [refund for refund in self.all(Refund) if charge and refund.charge == charge.id]


def _awaited(route):
    async def handle(request):
        answer = route.handler(request)
        return await answer if asyncio.iscoroutine(answer) else answer

    return handle
