"""An ISO 20022 bank statement (camt.053) as text rows."""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml.ElementTree import iterparse

from ledger.errors import BadInput
from reconciliation.statements.cells import Row, TextTable
from reconciliation.statements.mapping import StatementMapping
from reconciliation.statements.periods import Period, spanning, stated_period

HEADER = (
    *("Row ID", "Account", "Status", "Booking Date", "Value Date", "Direction", "Amount"),
    *("Currency", "Type", "Bank Code", "EndToEndId", "Creditor Reference", "Text", "TxId"),
    *("InstrId", "MndtId", "Bank Reference"),
)
# Remembered rows are known by these, so they must never change.
_IDENTITY = (
    *("Account", "Status", "Booking Date", "Direction", "Amount", "Currency", "EndToEndId"),
    *("Creditor Reference", "Bank Reference"),
)
# By the subfamily of the bank transaction code.
_TYPES = {
    **dict.fromkeys(("CHRG", "COMM", "COMT", "FEES"), "fee"),
    **dict.fromkeys(("PRDD", "RCDD", "RPCR", "RRTN", "UPCQ", "UPCT", "UPDD"), "return"),
    "INTR": "interest",
}
_AMOUNT = re.compile(r"\+?(\d{1,18}(\.\d{0,9})?|\.\d{1,9})", re.ASCII)

_logger = logging.getLogger("specledger")


def read_camt(path: Path, mapping: StatementMapping) -> TextTable:
    table = TextTable(list(HEADER), counts_by="entry")
    table.rows = _rows(path, mapping, table)
    return table


def _rows(path: Path, mapping: StatementMapping, table: TextTable) -> Iterator[Row]:
    """Each has its entry's number. Sets the table's period."""
    number, moved, seen = 0, Decimal(0), Counter[str]()
    periods = []
    for statement, entry in _entries(path):
        try:
            if entry is None:
                _check_balances(statement, moved)
                periods.append(_period(statement, mapping.zone))
                moved, seen = Decimal(0), Counter()
                continue
            number += 1
            for row in _rows_of(entry, statement):
                if row["Status"] == "BOOK":
                    moved += Decimal(row["Amount"]) * _sign(row["Direction"])
                # Banks repeat their references, so entries that are alike are numbered.
                key = hashlib.sha256("\x1f".join(map(row.__getitem__, _IDENTITY)).encode())
                seen[digest := key.hexdigest()[:24]] += 1
                row["Row ID"] = f"{digest}-{seen[digest]}"
                row["Bank Reference"] = row["Bank Reference"] or row["Row ID"]
                row["Amount"] = row["Amount"].replace(".", mapping.decimal or ".")
                yield number, [row[name] for name in HEADER]
        except (ValueError, OverflowError) as error:
            where = "its balances or period" if entry is None else f"entry {number}"
            raise BadInput(f"{where}: {error}") from None
    if not periods:
        raise BadInput("it is not camt.053: it has no BkToCstmrStmt/Stmt")
    table.period = spanning([period for period in periods if period])


def _entries(path: Path) -> Iterator[tuple[Element, Element | None]]:
    """Each entry with its statement, and then the statement alone. Namespaces are dropped."""
    parents: list[Element] = []
    try:
        with path.open("rb") as file:
            for event, element in iterparse(file, ("start", "end"), forbid_dtd=True):
                if event == "start":
                    element.tag = element.tag.rpartition("}")[2]
                    parents.append(element)
                    continue
                parents.pop()
                place = (parents[-1].tag if parents else "", element.tag)
                if place in (("Stmt", "Ntry"), ("BkToCstmrStmt", "Stmt")):
                    yield (parents[-1], element) if element.tag == "Ntry" else (element, None)
                    parents[-1].remove(element)
    except (ParseError, ValueError, LookupError) as error:
        raise BadInput(f"it cannot be read as camt.053 XML: {error}") from None


def _rows_of(entry: Element, statement: Element) -> list[dict[str, str]]:
    """One for each transaction if they add up to the entry, or else one for the entry."""
    direction, amount = _text(entry, "CdtDbtInd"), entry.find("Amt")
    total = _amount(amount) * _sign(direction)
    assert amount is not None
    if not (status := _text(entry, "Sts/Cd", "Sts/Prtry", "Sts")):
        raise ValueError("it has no status (Sts)")
    shared = {
        "Account": _text(statement, "Acct/Id/IBAN", "Acct/Id/Othr/Id"),
        "Status": status,
        "Booking Date": _text(entry, "BookgDt/DtTm", "BookgDt/Dt", "ValDt/DtTm", "ValDt/Dt"),
        "Value Date": _text(entry, "ValDt/DtTm", "ValDt/Dt"),
        "Currency": amount.get("Ccy", ""),
    }
    details = entry.findall("NtryDtls/TxDtls")
    shares = [_share(each, direction, shared["Currency"]) for each in details]
    parts = [(each, share) for each, share in zip(details, shares, strict=True) if share]
    if not parts or None in shares or sum(share for _, share in parts) != total:
        parts = [(details[0] if len(details) == 1 else Element("TxDtls"), total)]
    return [
        shared
        | _described(each, entry)
        | {
            "Direction": direction if not share else "CRDT" if share > 0 else "DBIT",
            "Amount": f"{abs(share).normalize():f}",
        }
        for each, share in parts
    ]


def _share(details: Element, direction: str, currency: str) -> Decimal | None:
    for amount in (*details.findall("Amt"), *details.findall("AmtDtls/TxAmt/Amt")):
        if amount.get("Ccy") == currency:
            return _amount(amount) * _sign(_text(details, "CdtDbtInd") or direction)
    return None


def _described(details: Element, entry: Element) -> dict[str, str]:
    coded = details if _text(details, "BkTxCd/Domn/Cd") else entry
    code = [_text(coded, f"BkTxCd/Domn/{part}") for part in ("Cd", "Fmly/Cd", "Fmly/SubFmlyCd")]
    is_return = _text(entry, "RvslInd") in ("true", "1") or details.find("RtrInf") is not None
    text = " ".join((each.text or "").strip() for each in details.findall("RmtInf/Ustrd"))
    return {
        "Type": _TYPES.get(code[-1], "return" if is_return else "payment"),
        "Bank Code": " ".join(filter(None, code)),
        "Creditor Reference": _text(details, "RmtInf/Strd/CdtrRefInf/Ref"),
        "Text": text or _text(details, "AddtlTxInf") or _text(entry, "AddtlNtryInf"),
        "Bank Reference": _text(details, "Refs/AcctSvcrRef") or _text(entry, "AcctSvcrRef"),
        **{
            tag: _text(details, f"Refs/{tag}")
            for tag in ("EndToEndId", "TxId", "InstrId", "MndtId")
        },
    }


def _text(element: Element, *paths: str) -> str:
    """The first of these that is given."""
    texts = ((element.findtext(path) or "").strip() for path in paths)
    return next((text for text in texts if text.upper() not in ("", "NOTPROVIDED", "NONREF")), "")


def _amount(element: Element | None) -> Decimal:
    text = "" if element is None else (element.text or "").strip()
    if not _AMOUNT.fullmatch(text):
        raise ValueError(f"the amount {text[:80]!r} is not like 12.34")
    return Decimal(text)


def _sign(direction: str) -> int:
    if direction not in ("CRDT", "DBIT"):
        raise ValueError(f"CdtDbtInd is {direction[:80]!r}, and not CRDT or DBIT")
    return 1 if direction == "CRDT" else -1


def _balances(statement: Element) -> tuple[Element, Element] | None:
    """The opening and the closing one."""
    by_type = {_text(each, "Tp/CdOrPrtry/Cd"): each for each in statement.findall("Bal")}
    opening, closing = by_type.get("PRCD", by_type.get("OPBD")), by_type.get("CLBD")
    return None if opening is None or closing is None else (opening, closing)


def _check_balances(statement: Element, moved: Decimal) -> None:
    if balances := _balances(statement):
        opening, closing = (_amount(b.find("Amt")) * _sign(_text(b, "CdtDbtInd")) for b in balances)
        if opening + moved != closing:
            _logger.warning(
                "the balances of statement %r do not tie, so entries may be missing: it opens at "
                "%s and closes at %s, but its entries come to %s",
                *(_text(statement, "Id")[:80], opening, closing, f"{moved:f}"),
            )


def _period(statement: Element, zone: str | None) -> Period | None:
    start, end = _text(statement, "FrToDt/FrDtTm"), _text(statement, "FrToDt/ToDtTm")
    if start and end and start != end:
        return stated_period(datetime.fromisoformat(start), datetime.fromisoformat(end), zone)
    if not (balances := _balances(statement)):
        return None
    first, last = (date.fromisoformat(_text(b, "Dt/Dt", "Dt/DtTm")[:10]) for b in balances)
    if _text(balances[0], "Tp/CdOrPrtry/Cd") == "PRCD":  # The close of the statement before.
        first = min(first + timedelta(days=1), last)
    return stated_period(datetime.combine(first, time.min), datetime.combine(last, time.max), zone)
