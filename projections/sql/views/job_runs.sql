-- When did each scheduled job run, how did it end, and how many times had it missed?
SELECT job, cron, zone, scheduled_at, started_at, "at" AS finished_at, missed, exit_status, actor,
       position
FROM log.job_ran
