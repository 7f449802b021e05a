{# The macros that dbt and its adapters supply. `dbt.x` dispatches to `<adapter>__x`, then `default__x`. #}

{# Names #}

{% macro default__generate_schema_name(custom_schema_name, node) -%}
  {{ target.schema }}{% if custom_schema_name is not none %}_{{ custom_schema_name | trim }}{% endif %}
{%- endmacro %}
{% macro generate_schema_name_for_env(custom_schema_name, node) -%}
  {{ custom_schema_name | trim if target.name == 'prod' and custom_schema_name is not none else target.schema }}
{%- endmacro %}
{% macro default__generate_alias_name(custom_alias_name=none, node=none) %}{{ custom_alias_name or node.name }}{% endmacro %}
{% macro default__generate_database_name(custom_database_name=none, node=none) %}{{ return(custom_database_name or target.database) }}{% endmacro %}
{% macro should_full_refresh() %}{{ return(false) }}{% endmacro %}
{% macro should_store_failures() %}{{ return(false) }}{% endmacro %}
{% macro get_columns_in_relation(relation) %}{{ return(adapter.get_columns_in_relation(relation)) }}{% endmacro %}
{% macro default__get_columns_in_query(select_sql) %}
  {{ return(run_query('select * from (' ~ select_sql ~ '\n) as q limit 0').column_names | list) }}
{% endmacro %}

{# Hooks. Every hook shares its model's transaction, where the engine has them. #}

{% macro before_begin(sql) %}{{ sql }}{% endmacro %}
{% macro in_transaction(sql) %}{{ sql }}{% endmacro %}
{% macro after_commit(sql) %}{{ sql }}{% endmacro %}

{# Generic tests #}

{% macro default__get_where_subquery(relation) %}
  {% set filter = config.get('where') %}
  {{ return('(select * from ' ~ relation ~ ' where ' ~ filter ~ ') dbt_subquery' if filter else relation) }}
{% endmacro %}
{% macro default__test_constraint(model, type, columns, expression) -%}
  {%- set nulls = columns | join(' is null or ') ~ ' is null' -%}
  {%- if type == 'check' -%}
    select * from {{ model }} where not ({{ expression }})
  {%- elif type == 'not_null' -%}
    select * from {{ model }} where {{ nulls }}
  {%- elif type in ['unique', 'primary_key'] -%}
    select {{ columns | join(', ') }} from {{ model }} group by {{ columns | join(', ') }}
    having count(*) > 1 {{ 'and not' if type == 'unique' else 'or' }} ({{ nulls }})
  {%- else -%}
    {{ exceptions.raise_compiler_error('a `' ~ type ~ '` constraint is not supported') }}
  {%- endif -%}
{%- endmacro %}
{% macro default__test_not_null(model, column_name) -%}
  select * from {{ model }} where {{ column_name }} is null
{%- endmacro %}
{% macro default__test_unique(model, column_name) -%}
  select {{ column_name }} as repeated, count(*) as copies from {{ model }}
  where {{ column_name }} is not null group by 1 having count(*) > 1
{%- endmacro %}
{% macro default__test_accepted_values(model, column_name, values, quote=true) -%}
  select {{ column_name }} as unexpected, count(*) as copies from {{ model }}
  where ({{ column_name }}) not in (
    {%- for value in values %}{{ "'" ~ value ~ "'" if quote else value }}{{ '' if loop.last else ', ' }}{% endfor -%}
  ) group by 1
{%- endmacro %}
{% macro default__test_relationships(model, column_name, to, field) -%}
  select child.orphan from (select {{ column_name }} as orphan from {{ model }}) as child
  left join (select {{ field }} as parent_key from {{ to }}) as parent on child.orphan = parent.parent_key
  where child.orphan is not null and parent.parent_key is null
{%- endmacro %}

{# Types #}

{% macro default__type_string() %}{{ {'trino': 'varchar', 'spark': 'string'}.get(target.type, 'TEXT') }}{% endmacro %}
{% macro default__type_timestamp() %}timestamp{% endmacro %}
{% macro default__type_float() %}{{ 'double' if target.type == 'trino' else 'float' }}{% endmacro %}
{% macro default__type_numeric() %}{{ 'decimal' if target.type in ['trino', 'spark'] else 'numeric' }}(28,6){% endmacro %}
{% macro default__type_bigint() %}bigint{% endmacro %}
{% macro default__type_int() %}integer{% endmacro %}
{% macro default__type_boolean() %}boolean{% endmacro %}
{% macro default__cast(field, type) %}cast({{ field }} as {{ type }}){% endmacro %}
{% macro default__safe_cast(field, type) %}{{ 'try_' if target.type in ['duckdb', 'trino'] }}cast({{ field }} as {{ type }}){% endmacro %}
{% macro default__cast_bool_to_text(field) %}cast({{ field }} as {{ dbt.type_string() }}){% endmacro %}

{# Text #}

{% macro default__string_literal(value) %}'{{ value }}'{% endmacro %}
{% macro default__escape_single_quotes(expression) %}{{ expression | replace("'", "\\'" if target.type == 'spark' else "''") }}{% endmacro %}
{% macro default__concat(fields) %}{{ fields | join(' || ') }}{% endmacro %}
{% macro default__length(expression) %}length({{ expression }}){% endmacro %}
{% macro default__position(substring_text, string_text) %}position({{ substring_text }} in {{ string_text }}){% endmacro %}
{% macro default__replace(field, old_chars, new_chars) %}replace({{ field }}, {{ old_chars }}, {{ new_chars }}){% endmacro %}
{% macro default__right(string_text, length_expression) %}right({{ string_text }}, {{ length_expression }}){% endmacro %}
{% macro trino__right(string_text, length_expression) -%}
  substr({{ string_text }}, greatest(length({{ string_text }}) - ({{ length_expression }}), 0) + 1)
{%- endmacro %}
{% macro default__hash(field) %}md5(cast({{ field }} as {{ dbt.type_string() }})){% endmacro %}
{% macro trino__hash(field) %}lower(to_hex(md5(to_utf8(cast({{ field }} as varchar))))){% endmacro %}
{% macro default__split_part(string_text, delimiter_text, part_number) -%}
  split_part({{ string_text }}, {{ delimiter_text }}, {{ part_number }})
{%- endmacro %}
{% macro duckdb__split_part(string_text, delimiter_text, part_number) -%}
  list_extract(string_split({{ string_text }}, {{ delimiter_text }}), {{ part_number }})
{%- endmacro %}
{% macro trino__split_part(string_text, delimiter_text, part_number) -%}
  element_at(split({{ string_text }}, {{ delimiter_text }}), {{ part_number }})
{%- endmacro %}

{# Sets, arrays and aggregates #}

{% macro default__except() %}except{% endmacro %}
{% macro default__intersect() %}intersect{% endmacro %}
{% macro default__equals(expr1, expr2) %}(({{ expr1 }}) is not distinct from ({{ expr2 }})){% endmacro %}
{% macro default__any_value(expression) %}{{ 'min' if target.type in ['postgres', 'trino'] else 'first' }}({{ expression }}){% endmacro %}
{% macro default__bool_or(expression) %}bool_or({{ expression }}){% endmacro %}
{% macro default__array_construct(inputs=[], data_type='integer') -%}
  {%- if target.type == 'spark' %}array({{ inputs | join(', ') }})
  {%- elif inputs or target.type == 'trino' %}array[{{ inputs | join(', ') }}]
  {%- else %}cast(array[] as {{ data_type }}[]){% endif -%}
{%- endmacro %}
{% macro default__array_append(array, new_element) %}array_append({{ array }}, {{ new_element }}){% endmacro %}
{% macro trino__array_append(array, new_element) %}({{ array }} || array[{{ new_element }}]){% endmacro %}
{% macro default__array_concat(array_1, array_2) -%}
  {{ 'concat' if target.type in ['trino', 'spark'] else 'array_cat' }}({{ array_1 }}, {{ array_2 }})
{%- endmacro %}
{% macro default__listagg(measure, delimiter_text="','", order_by_clause=none, limit_num=none) -%}
  {%- set all = 'array_agg(' ~ measure ~ ' ' ~ (order_by_clause or '') ~ ')' -%}
  {%- if target.type == 'spark' and order_by_clause -%}
    {{ exceptions.raise_compiler_error('listagg cannot order its values on Spark') }}
  {%- elif target.type in ['trino', 'spark'] -%}
    array_join({{ 'slice(' ~ all ~ ', 1, ' ~ limit_num ~ ')' if limit_num else all }}, {{ delimiter_text }})
  {%- elif limit_num -%}
    array_to_string(({{ all }})[1:{{ limit_num }}], {{ delimiter_text }})
  {%- else -%}
    string_agg({{ measure }}, {{ delimiter_text }} {{ order_by_clause or '' }})
  {%- endif -%}
{%- endmacro %}

{# Dates #}

{% macro default__current_timestamp() %}{{ 'now()' if target.type in ['duckdb', 'postgres'] else 'current_timestamp' }}{% endmacro %}
{% macro default__current_timestamp_backcompat() %}cast(current_timestamp as timestamp){% endmacro %}
{% macro default__current_timestamp_in_utc_backcompat() %}cast(current_timestamp as timestamp){% endmacro %}
{% macro default__date(year, month, day) %}date '{{ modules.datetime.date(year, month, day) }}'{% endmacro %}
{% macro default__date_trunc(datepart, date) %}date_trunc('{{ datepart }}', {{ date }}){% endmacro %}
{% macro default__last_day(date, datepart) -%}
  cast({{ dbt.dateadd('day', -1, dbt.dateadd(datepart, 1, dbt.date_trunc(datepart, date))) }} as date)
{%- endmacro %}

{% macro default__dateadd(datepart, interval, from_date_or_timestamp) -%}
  {%- set step = '3 months' if datepart | lower == 'quarter' else '1 ' ~ datepart -%}
  ({{ from_date_or_timestamp }} + interval '{{ step }}' * {{ 'cast(' ~ interval ~ ' as bigint)' if target.type == 'duckdb' else '(' ~ interval ~ ')' }})
{%- endmacro %}
{% macro trino__dateadd(datepart, interval, from_date_or_timestamp) -%}
  date_add('{{ datepart }}', {{ interval }}, {{ from_date_or_timestamp }})
{%- endmacro %}
{% macro spark__dateadd(datepart, interval, from_date_or_timestamp) -%}
  timestampadd({{ datepart }}, {{ interval }}, cast({{ from_date_or_timestamp }} as timestamp))
{%- endmacro %}

{# Counts the boundaries between the two times. A week starts on Sunday, and on Trino on Monday. #}
{% macro default__datediff(first_date, second_date, datepart) -%}
  {%- set part = datepart | lower -%}
  {%- set ends = [] -%}
  {%- for time in [first_date, second_date] -%}
    {%- set time = 'cast(' ~ time ~ ' as timestamp)' -%}
    {%- set time = time ~ " + interval '1' day" if part == 'week' and target.type != 'trino' else time -%}
    {%- do ends.append(dbt.date_trunc(part, time)) -%}
  {%- endfor -%}
  {%- set per_year = {'year': 1, 'quarter': 4, 'month': 12}.get(part) -%}
  {%- if target.type == 'spark' -%}
    timestampdiff({{ part }}, {{ ends[0] }}, {{ ends[1] }})
  {%- elif target.type != 'postgres' -%}
    date_diff('{{ part }}', {{ ends[0] }}, {{ ends[1] }})
  {%- elif per_year -%}
    ((date_part('year', {{ ends[1] }}) - date_part('year', {{ ends[0] }})) * {{ per_year }}
    {%- if per_year > 1 %} + date_part('{{ part }}', {{ ends[1] }}) - date_part('{{ part }}', {{ ends[0] }}){% endif %})
  {%- else -%}
    cast(extract(epoch from {{ ends[1] }} - {{ ends[0] }}) / extract(epoch from interval '1 {{ part }}') as {{ 'integer' if part in ['day', 'week'] else 'bigint' }})
  {%- endif -%}
{%- endmacro %}

{% macro default__generate_series(upper_bound) -%}
  {%- if target.type == 'spark' -%}
    select id as generated_number from range(1, {{ upper_bound }} + 1)
  {%- elif target.type == 'trino' -%}
    select sequential_number as generated_number from table(sequence(start => 1, stop => {{ upper_bound }}))
  {%- else -%}
    select generated_number from generate_series(1, {{ upper_bound }}) as numbers (generated_number)
  {%- endif -%}
{%- endmacro %}
{% macro default__get_intervals_between(start_date, end_date, datepart) %}
  {{ return(run_query('select ' ~ dbt.datediff(start_date, end_date, datepart))[0][0] if execute else 1) }}
{% endmacro %}
{% macro default__date_spine(datepart, start_date, end_date) -%}
  select * from (
    select {{ dbt.dateadd(datepart, 'generated_number - 1', start_date) }} as date_{{ datepart }}
    from ({{ dbt.generate_series(dbt.get_intervals_between(start_date, end_date, datepart)) }}) as numbers
  ) as spine
  where date_{{ datepart }} <= {{ end_date }}
{%- endmacro %}
