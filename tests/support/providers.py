"""A shop's payments, and each provider's file of the movements that they caused."""

import csv
import io
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import count
from typing import NamedTuple
from zoneinfo import ZoneInfo

import scenario as s
from ledger.home import Home
from reconciliation.reconcile import Reconciler
from world import write_settings

DIGITS = {"EUR": 2, "JPY": 0, "KWD": 3}
MONEY_OUT = ("refund", "capture_reversal", "chargeback", "fee", "payout")
LIMIT = {"max_amount": 10**9, "max_outstanding": 10**12}
TERMS = {**s.TERMS, "limits": dict.fromkeys(DIGITS, LIMIT)}
TOOLS = [s.tool(name, "BOUNDED_HOLD", hold=TERMS) for name in ("pay", "seat")]


def march(day, clock="10:00"):
    return datetime.fromisoformat(f"2026-03-{day:02}T{clock}Z")


class Movement(NamedTuple):
    at: datetime
    kind: str
    # Without a sign.
    amount: int
    unit: str
    order: str
    # The provider's own names for the payment, and for this movement.
    payment: str
    ref: str

    @property
    def major(self):
        return Decimal(self.amount).scaleb(-DIGITS[self.unit])

    @property
    def is_out(self):
        return self.kind in MONEY_OUT


class Shop(s.Scenario):
    """Write its history in the order of time, and before the first reconciliation."""

    def __init__(self, home, preset="stripe", **statement):
        super().__init__(home, now=march(1, "00:00") - timedelta(days=30))
        self.given(s.policy(*TOOLS))
        self.preset, self.movements, self._numbers = preset, [], count(1)
        (home / "inbox").mkdir()
        settings = {"preset": preset, "files": "inbox/*", **statement}
        settings = {name: value for name, value in settings.items() if value is not None}
        write_settings(home, "downstreams.psp", tools=["pay"], statement=settings)

    def hold(self, order, at, amount, unit="EUR", tool="pay"):
        self.clock.now = at
        issue = s.hold(order, run=order, amount=amount, unit=unit, tool_digest=f"#{tool}")
        self.given(s.plan(run=order), s.ready(issue))

    def book(self, order, at, amount, unit="EUR", taken=None, tool="pay"):
        """In the ledger alone."""
        self.hold(order, at, amount, unit, tool)
        self.given(
            s.decide(f"d-{order}", run=order),
            s.promote(order, id=f"p-{order}", run=order, decision=f"d-{order}"),
            s.record(f"p-{order}/{order}", "applied", ref=f"pi_{order}", amount=taken),
        )

    def lose(self, order, at, amount, tool="pay"):
        self.hold(order, at, amount, tool=tool)
        self.given({**s.confirm(order), "ref": f"pi_{order}"})

    def undo(self, order, at, amount):
        self.clock.now = at
        undo = self.given(s.compensate(f"p-{order}/{order}", amount=amount))["effect"]
        self.given(s.record(undo, "applied", ref=(ref := f"re_{next(self._numbers)}")))
        return ref

    def move(self, kind, order, at, amount, unit="EUR", ref=None):
        """At the provider alone."""
        ref = ref or f"{kind[:2]}_{next(self._numbers)}"
        self.movements.append(Movement(at, kind, amount, unit, order, order and f"pi_{order}", ref))

    def pay(self, order, at, amount, unit="EUR"):
        self.book(order, at, amount, unit)
        self.move("charge", order, at + timedelta(seconds=2), amount, unit)

    def refund(self, order, at, amount, unit="EUR"):
        ref = self.undo(order, at, amount)
        self.move("refund", order, at + timedelta(seconds=2), amount, unit, ref)
        return ref

    def deliver(self, first, last=None, name=None):
        """Put the file for these days of March into the inbox."""
        since, until = march(first, "00:00"), march((last or first) + 1, "00:00")
        rows = sorted(each for each in self.movements if since <= each.at < until)
        suffix = "xml" if self.preset == "camt053" else "csv"
        path = self.home / "inbox" / f"{name or f'march-{first}'}.{suffix}"
        path.write_text(WRITERS[self.preset](rows, since, until))
        return path

    def reconcile(self, file=None, *, fix=False, **options):
        reconciler = Reconciler(Home(self.home), "psp", file and str(file), **options)
        return reconciler.run(reconciler.terms(grace=timedelta(minutes=5)), fix=fix)


def kinds_and_ids(report):
    return sorted((found["kind"], found["id"]) for found in report.breaks)


def _csv(rows):
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue()


def stripe(rows, since, until):
    """It has no id of ours: only the references that the ledger recorded tie it to the orders."""
    words = {
        "refund_failed": "refund_failure",
        "capture_reversal": "partial_capture_reversal",
        "chargeback": "dispute",
        "chargeback_won": "dispute_reversal",
    }
    header = "balance_transaction_id,created_utc,currency,gross,reporting_category,source_id"
    return _csv(
        [[*header.split(","), "payment_intent_id"]]
        + [
            [
                *(f"txn_{m.kind}_{m.ref}", f"{m.at:%Y-%m-%d %H:%M:%S}", m.unit.lower()),
                *(-m.major if m.is_out else m.major, words.get(m.kind, m.kind), m.ref, m.payment),
            ]
            for m in rows
        ]
    )


def adyen(rows, since, until):
    words = {
        **{"charge": "Settled", "refund": "Refunded", "refund_failed": "RefundedReversed"},
        **{"chargeback": "Chargeback", "chargeback_won": "ChargebackReversed"},
        **{"fee": "Fee", "payout": "MerchantPayout"},
    }
    header = (
        "Psp Reference,Merchant Reference,Creation Date,TimeZone,Type,Modification Reference,"
        "Gross Currency,Gross Debit (GC),Gross Credit (GC),Net Currency,Net Debit (NC),"
        "Net Credit (NC)"
    )
    lines = [header.split(",")]
    for m in rows:
        local = m.at.astimezone(ZoneInfo("Europe/Amsterdam"))
        money = [m.unit, *([m.major, ""] if m.is_out else ["", m.major])]
        named = [m.payment, m.order, f"{local:%Y-%m-%d %H:%M:%S}", local.tzname()]
        lines.append([*named, words[m.kind], m.ref, *(money if m.order else [""] * 3), *money])
    return _csv(lines)


def paypal(rows, since, until):
    codes = {
        **{"charge": "T0006", "refund": "T1107", "chargeback": "T1201"},
        **{"chargeback_won": "T1202", "fee": "T0106", "payout": "T0400"},
    }
    header = (
        "CH,Transaction ID,Invoice ID,PayPal Reference ID,PayPal Reference ID Type,"
        "Transaction Event Code,Transaction Completion Date,Transaction  Debit or Credit,"
        "Gross Transaction Amount,Gross Transaction Currency"
    )

    def time(moment):
        return f"{moment.astimezone(ZoneInfo('America/Phoenix')):%Y/%m/%d %H:%M:%S %z}"

    body = [
        [
            *("SB", m.ref, m.order, m.payment, "TXN" * bool(m.order), codes[m.kind], time(m.at)),
            *("DR" if m.is_out else "CR", int(m.major * 100), m.unit),
        ]
        for m in rows
    ]
    return _csv(
        [
            *(["RH", time(until), "A", "SHOP", 11], ["FH", 1]),
            *(["SH", time(since), time(until - timedelta(seconds=1)), "SHOP"], header.split(",")),
            *body,
            *([footer, len(body)] for footer in ("SC", "RC", "FF")),
        ]
    )


def camt053(rows, since, until):
    def entry(m):
        is_return = m.kind in ("chargeback", "refund_failed")
        code = "CHRG" if m.kind == "fee" else "RRTN" if is_return else "ESCT"
        return f"""<Ntry><Amt Ccy="{m.unit}">{m.major}</Amt>
          <CdtDbtInd>{"DBIT" if m.is_out else "CRDT"}</CdtDbtInd><Sts>BOOK</Sts>
          <BookgDt><Dt>{m.at.astimezone(UTC):%Y-%m-%d}</Dt></BookgDt>
          <AcctSvcrRef>{m.ref}</AcctSvcrRef>
          <BkTxCd><Domn><Cd>PMNT</Cd><Fmly><Cd>{"ICDT" if m.is_out else "RCDT"}</Cd>
            <SubFmlyCd>{code}</SubFmlyCd></Fmly></Domn></BkTxCd>
          <NtryDtls><TxDtls><Refs><EndToEndId>{m.order or "NOTPROVIDED"}</EndToEndId></Refs>
          </TxDtls></NtryDtls></Ntry>"""

    end = until - timedelta(seconds=1)
    return f"""<Document xmlns="urn:iso:std:iso:20022:tech:xsd:camt.053.001.02"><BkToCstmrStmt>
      <Stmt><Id>{since:%j}</Id>
        <FrToDt><FrDtTm>{since.isoformat()}</FrDtTm><ToDtTm>{end.isoformat()}</ToDtTm></FrToDt>
        <Acct><Id><IBAN>NL00BANK0000000000</IBAN></Id></Acct>{"".join(map(entry, rows))}
      </Stmt></BkToCstmrStmt></Document>"""


WRITERS = {"stripe": stripe, "adyen": adyen, "paypal": paypal, "camt053": camt053}
