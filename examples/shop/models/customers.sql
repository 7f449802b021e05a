/* Each customer's latest order. */
MODEL (
  name shop.customers,
  kind INCREMENTAL_BY_UNIQUE_KEY (unique_key customer_id, batch_size 31),
  end '2025-12-31',
  grain customer_id
);

SELECT
  customer_id,
  MAX(order_date) AS last_order_date
FROM shop.orders
WHERE order_date BETWEEN @start_date AND @end_date
GROUP BY customer_id
