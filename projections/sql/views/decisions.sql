-- Who chose which branch, with what approval, and which promotion carried the choice out?
SELECT decided.command AS decision, decided.run, decided.revision, decided.principal,
       decided.branch, decided.approval, promotions.receipt AS promotion, decided."at",
       decided.actor, decided.imported, decided.position
FROM log.branch_decided AS decided
LEFT JOIN promotions ON promotions.decision = decided.command
