MODEL (name @{r}.m, blueprints ((r := a)), kind INCREMENTAL_BY_TIME_RANGE (time_column (d, '%Y%m%d'), lookback 2),
cron '*/5 1-3 * * *', cron_tz 'UTC', start '3 days ago', columns (d INT, s STRUCT<a INT>), partitioned_by month(d),
physical_properties (a = 1), grains (d), audits (own(x := 1), not_null(columns := d)));
SELECT d, s FROM a.p WHERE d BETWEEN @start_date - INTERVAL 1 DAY AND @end_date;
AUDIT (name own, defaults (x = 2)); SELECT * FROM @this_model WHERE d > @x
