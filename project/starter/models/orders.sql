-- One row for each order, loaded a day at a time.
MODEL (
  name shop.orders,
  kind INCREMENTAL_BY_TIME_RANGE (
    time_column order_date
  ),
  start '2025-01-01',
  cron '@daily',
  grain order_id,
  audits (
    not_null(columns := (order_id, customer)),
    amounts_are_positive
  )
);

SELECT
  order_id,
  customer,
  amount,
  order_date
FROM shop.raw_orders
WHERE
  order_date BETWEEN @start_date AND @end_date
