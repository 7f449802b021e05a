MODEL (name a.m);
SELECT @STAR(a.t, t, [x]), @PIVOT(k, ['a'], agg := 'MAX'), @SAFE_DIV(a, b), @SAFE_ADD(a), @OR(a, NULL),
@GENERATE_SURROGATE_KEY(a), @RESOLVE_TEMPLATE('@{table_name}') FROM (@DATE_SPINE('day', '2025-01-01', '2025-01-02')),
(@UNION('all', a.t, a.u)), (@DEDUPLICATE(a.t, [k], ['d DESC']))
