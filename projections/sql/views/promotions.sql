-- Which branch won each revision, on whose decision?
SELECT command AS receipt, run, revision, principal, branch, decision, approval, tickets,
       base_versions, "at", actor, imported, position
FROM log.promotion_receipt
