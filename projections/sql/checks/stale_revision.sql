-- Was each promotion for its run's principal, and of the revision that was current?
SELECT [receipt, plan.command] AS ids, [promotions.position, plan.position] AS positions,
       format('promotion {} is of revision {} for {}, but run {} {}',
              receipt, promotions.revision, promotions.principal, promotions.run,
              coalesce('was at revision ' || plan.revision || ' for ' || plan.principal,
                       'had no plan')) AS message
FROM promotions
ASOF LEFT JOIN log.plan_set AS plan
    ON plan.run = promotions.run AND plan.position < promotions.position
WHERE plan.revision IS DISTINCT FROM promotions.revision OR plan.principal != promotions.principal
