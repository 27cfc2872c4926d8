-- Which tickets were live?
FROM tickets WHERE state NOT IN ('PROMOTED', 'DISCARDED', 'EXPIRED') ORDER BY position
