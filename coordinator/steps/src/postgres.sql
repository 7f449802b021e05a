-- Runs `change` on a relation that views depend on: drops them first, and restores them after.
CREATE OR REPLACE FUNCTION pg_temp.mesh_change(relation text, change text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  saved jsonb;
  dependent record;
BEGIN
  WITH RECURSIVE readers (id, depth) AS (
    SELECT to_regclass(relation)::oid, 0
    UNION
    SELECT r.ev_class, depth + 1 FROM readers
    JOIN pg_depend d ON d.refobjid = id AND d.classid = 'pg_rewrite'::regclass
    JOIN pg_rewrite r ON r.oid = d.objid AND r.ev_class <> id AND r.rulename = '_RETURN'
  )
  SELECT jsonb_agg(each_view) INTO saved FROM (
    SELECT depth, c.relname AS short_name, c.oid::regclass::text AS name, pg_get_viewdef(c.oid) AS query,
      CASE c.relkind WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'VIEW' END AS kind,
      coalesce(' WITH (' || array_to_string(c.reloptions, ', ') || ')', '') AS options,
      (SELECT string_agg(format('NULL::%s AS %I', format_type(atttypid, atttypmod), attname), ', ' ORDER BY attnum)
        FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0) AS nulls,
      concat_ws('; ',
        format('ALTER TABLE %s OWNER TO %s', c.oid::regclass, c.relowner::regrole),
        (SELECT string_agg(format('GRANT %s ON %s TO %s', privilege_type, c.oid::regclass,
          CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END), '; ') FROM aclexplode(c.relacl)),
        (SELECT string_agg(pg_get_indexdef(indexrelid), '; ') FROM pg_index WHERE indrelid = c.oid),
        (SELECT string_agg(format('COMMENT ON %s %s IS %L', upper(o.type), o.identity, description), '; ')
          FROM pg_description, pg_identify_object(classoid, objoid, objsubid) o
          WHERE objoid = c.oid AND classoid = 'pg_class'::regclass AND objsubid = 0)
      ) AS rest
    FROM (SELECT id, max(depth) AS depth FROM readers GROUP BY id) deepest JOIN pg_class c ON c.oid = id
  ) each_view;

  FOR dependent IN SELECT * FROM jsonb_to_recordset(saved) AS v (depth int, name text, kind text)
    WHERE depth > 0 ORDER BY depth DESC
  LOOP
    EXECUTE format('DROP %s %s', dependent.kind, dependent.name);
  END LOOP;
  EXECUTE change;

  FOR dependent IN SELECT * FROM jsonb_to_recordset(saved)
    AS v (depth int, short_name text, name text, query text, kind text, options text, nulls text, rest text)
    ORDER BY depth
  LOOP
    CONTINUE WHEN dependent.depth = 0 AND dependent.query IS NULL;
    BEGIN
      IF dependent.depth > 0 THEN
        EXECUTE format('CREATE %s %s%s AS %s', dependent.kind, dependent.name, dependent.options, dependent.query);
      END IF;
    EXCEPTION WHEN syntax_error_or_access_rule_violation THEN
      IF dependent.query ~ '^\s*SELECT [^()]*\sFROM [^\s()]+;$' AND dependent.query !~ '\s(AS|DISTINCT|FROM\s.*\sFROM)\s' THEN
        -- It only shows another relation, as an environment's view does, and goes on showing it.
        EXECUTE format('CREATE %s %s%s AS SELECT * FROM %s', dependent.kind, dependent.name, dependent.options,
          substring(dependent.query FROM '([^\s()]+);$'));
      ELSIF dependent.short_name ~ '__[0-9a-f]+(__dev)?$' THEN
        -- An old version of a VIEW model. As on other engines, it fails when it is read.
        EXECUTE format('CREATE VIEW %s AS SELECT %s WHERE (%L || repeat(''.'', random()::int * 0))::bool',
          dependent.name, dependent.nulls, dependent.name || ' reads a column that has changed');
      ELSE
        RAISE 'the view % would no longer work after a change to %: %', dependent.name, relation, SQLERRM
          USING HINT = 'drop or change that view first';
      END IF;
    END;
    EXECUTE dependent.rest;
  END LOOP;
END $$;

CREATE OR REPLACE FUNCTION pg_temp.mesh_replace_view(name text, kind text, query text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  old_kind text := (SELECT CASE relkind WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'VIEW' END FROM pg_class WHERE oid = to_regclass(name));
BEGIN
  IF kind = 'VIEW' AND old_kind IS DISTINCT FROM 'MATERIALIZED VIEW' THEN
    BEGIN
      EXECUTE format('CREATE OR REPLACE VIEW %s AS %s', name, query);
      RETURN;
    EXCEPTION WHEN invalid_table_definition THEN
      -- Its columns have changed, which OR REPLACE cannot do.
    END;
  END IF;
  PERFORM pg_temp.mesh_change(name, concat('DROP ' || old_kind || ' ' || name || '; ', format('CREATE %s %s AS %s', kind, name, query)));
END $$;
