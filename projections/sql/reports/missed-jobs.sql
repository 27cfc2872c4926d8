-- When was a scheduled job due, and did not run, or could not do its work (a status over 1)?
-- `missed_times` comes from each job's recorded schedule, so it knows only jobs that ran once.
SELECT job, 'missed' AS problem, times, first_due_at, last_due_at, caught_up_at,
       NULL::BIGINT AS exit_status
FROM missed_times
UNION ALL
SELECT job, 'failed', 1, scheduled_at, scheduled_at, NULL, exit_status
FROM job_runs WHERE exit_status > 1 AND in_period(position)
ORDER BY first_due_at, job
