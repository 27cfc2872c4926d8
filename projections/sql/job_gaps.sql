-- Which runs of a job stood in for missed times, and which was its last?
SELECT job, cron, zone, scheduled_at, finished_at, missed,
       position = max(position) OVER (PARTITION BY job) AS is_last,
       greatest(getvariable('since')::TIMESTAMPTZ, '1900-01-01') AS since,
       getvariable('close')::TIMESTAMPTZ AS close
FROM job_runs QUALIFY missed > 0 OR is_last
