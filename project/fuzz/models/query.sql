MODEL (name a.m, kind SCD_TYPE_2_BY_COLUMN (unique_key k, columns [v]), dialect postgres);
WITH c AS (SELECT * EXCEPT (x) FROM a.t QUALIFY rank() OVER (ORDER BY k) = 1)
SELECT k, sum(a - b) FILTER (WHERE s ~* 'a') / -2::numeric + l[1] * EXTRACT(dow FROM d) AS v FROM c GROUP BY k -- v
