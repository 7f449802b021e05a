/* Made-up orders, 100 to 299 a day. In a real project this would read a source table. */
MODEL (
  name shop.orders,
  kind INCREMENTAL_BY_TIME_RANGE (time_column order_date, batch_size 7),
  end '2025-12-31',
  grain order_id,
  audits (not_null(columns := (order_id, customer_id)), unique_values(columns := (order_id)))
);

SELECT
  (day * 1000 + n)::BIGINT AS order_id,
  ((day * 31 + n * n) % 900)::INT AS customer_id,
  ((day + n * 3) % 7)::INT AS product_id,
  (1 + n % 3)::INT AS quantity,
  (DATE '2025-01-01' + day::INT)::DATE AS order_date
FROM generate_series(@start_date - DATE '2025-01-01', @end_date - DATE '2025-01-01') AS days(day)
CROSS JOIN generate_series(1, 299) AS numbers(n)
WHERE n <= 100 + day * 37 % 200
