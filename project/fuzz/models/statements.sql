MODEL (name a.m, kind INCREMENTAL_BY_UNIQUE_KEY (unique_key k, when_matched (WHEN MATCHED THEN UPDATE SET target.v = source.v)));
@IF(@runtime_stage = 'creating', DROP TABLE x);
JINJA_QUERY_BEGIN; SELECT {{ var('k', 1) }} AS k, 1 AS v; JINJA_END;
ON_VIRTUAL_UPDATE_BEGIN; GRANT SELECT ON @this_model TO r; ON_VIRTUAL_UPDATE_END;
