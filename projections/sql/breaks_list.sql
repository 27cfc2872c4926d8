-- Which breaks are there, and how old are they? An acceptance that has run out leaves one open.
SELECT * REPLACE (if(state = 'accepted' AND accepted_until <= $now, 'open', state) AS state),
       date_diff('second', first_seen_at, coalesce(closed_at, $now))::BIGINT AS age_seconds
FROM breaks
WHERE ($source::VARCHAR IS NULL OR source = $source) AND ($closed_too OR state != 'closed')
ORDER BY first_seen_at, key
